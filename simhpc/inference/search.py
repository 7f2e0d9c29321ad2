"""Tries the grids and the ways to read the calls, for those under which the most follows exact laws."""

from collections.abc import Sequence
from dataclasses import replace

from simhpc.formats.recording import Site
from simhpc.inference.events import RECEIVES, SENDS, Action, Events
from simhpc.inference.explaining import Explainer
from simhpc.inference.grids import grid_rules
from simhpc.inference.structure import Reading, Structure, find_structure
from simhpc.inference.structure.tree import statements_in


def best_explainer(runs: Sequence[Events], actions: Sequence[Action]) -> Explainer:
    """If something stays open, the loops are cut up. Then it is tried without the smallest recordings, on which a
    program may take another path."""
    counts = sorted({run.ranks for run in runs})
    best = _on_best_grid(runs, actions, cut=False)
    for fewest, cut in (0, True), *((ranks, False) for ranks in counts[1:-1][:2]):
        if best[0].lost:
            others = _on_best_grid([run for run in runs if run.ranks >= fewest], actions, cut=cut)
            best = others if others[0].lost < best[0].lost / 2 else best
    for explainer in best:
        explainer.explain_amounts()
        if not explainer.guessed:
            return explainer
    return min(best, key=lambda explainer: explainer.guessed)


def _on_best_grid(runs: Sequence[Events], actions: Sequence[Action], *, cut: bool) -> list[Explainer]:
    """Those that leave out the least, the likeliest first."""
    best: list[Explainer] = []
    for rule in grid_rules(runs):
        explainer = _best_reading(runs, actions, Reading(rule, cut))
        if not best or explainer.lost <= best[0].lost:
            best = [*(own for own in best if own.lost == explainer.lost), explainer]
        if not explainer.lost and not explainer.guessed:
            explainer.explain_amounts()
            if not explainer.guessed:
                return [explainer]
    return best


def _best_reading(runs: Sequence[Events], actions: Sequence[Action], reading: Reading) -> Explainer:
    """The sends and receives of loops that follow no rule are read in other ways, which must be clearly better."""

    def explained(reading: Reading) -> Explainer:
        explainer = Explainer(find_structure(runs, actions, reading))
        explainer.explain_pattern()
        return explainer

    def flaws(explainer: Explainer) -> float:
        return explainer.lost + explainer.guessed / 4

    plain = explained(reading)
    sites = _irregular_exchanges(plain.structure)
    is_unrolled = sum(own.site in sites for own in plain.structure.statements) > len(sites)
    others = [replace(reading, whole=sites)] if is_unrolled else []
    others += [replace(reading, by_axis=sites)] if sites and reading.rule.axes else []
    best = min(map(explained, others), key=flaws, default=plain)
    return best if flaws(best) < flaws(plain) / 2 else plain


def _irregular_exchanges(structure: Structure) -> frozenset[Site]:
    loops = {own.loops[-1] for own in structure.statements if own.loops and (own.failure or own.gaps or own.guesses)}
    return frozenset(own.site for own in statements_in(list(loops)) if own.method in (*SENDS, *RECEIVES))
