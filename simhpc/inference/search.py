"""Tries the grids and the ways to read the calls, for those under which the most follows exact laws."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from simhpc.formats.recording import Site
from simhpc.inference.events import RECEIVES, SENDS, Action, Events
from simhpc.inference.explaining import Explainer
from simhpc.inference.grids import GridRule, grid_rules
from simhpc.inference.structure import Reading, Structure, find_structure
from simhpc.inference.structure.tree import statements_in


def best_explainer(runs: Sequence[Events], actions: Sequence[Action]) -> Explainer:
    """If something stays open, the loops are cut up. Then it is tried without the smallest recordings, on which a
    program may take another path."""
    counts = sorted({run.ranks for run in runs})
    best = _on_best_grid(runs, actions, grid_rules(runs), most_lost=1.0, cut=False)
    for fewest, cut in (0, True), *((ranks, False) for ranks in counts[1:-1][:2]):
        if best[0].lost:
            larger = [run for run in runs if run.ranks >= fewest]
            rules = dict.fromkeys([best[0].structure.rule, *grid_rules(larger)[:2]])
            best = _on_best_grid(larger, actions, rules, most_lost=0.49 * best[0].lost, cut=cut) or best
    for explainer in best:
        explainer.explain_amounts()
        if not explainer.guessed:
            return explainer
    return min(best, key=lambda explainer: explainer.guessed)


def _on_best_grid(
    runs: Sequence[Events], actions: Sequence[Action], rules: Iterable[GridRule], *, most_lost: float, cut: bool
) -> list[Explainer]:
    """Those that leave out the least, the likeliest first."""
    best: list[Explainer] = []
    for rule in rules:
        explainer = _best_reading(runs, actions, Reading(rule, cut), most_lost)
        if explainer.lost <= most_lost:
            best, most_lost = [*(own for own in best if own.lost == explainer.lost), explainer], explainer.lost
        if not explainer.lost and not explainer.guessed:
            explainer.explain_amounts()
            if not explainer.guessed:
                return [explainer]
    return best


def _best_reading(runs: Sequence[Events], actions: Sequence[Action], reading: Reading, most_lost: float) -> Explainer:
    """The sends and receives of loops that follow no rule are read in other ways, which must be clearly better."""

    def explained(reading: Reading, most_lost: float) -> Explainer:
        explainer = Explainer(find_structure(runs, actions, reading))
        explainer.explain_pattern(most_lost)
        return explainer

    def flaws(explainer: Explainer) -> float:
        return explainer.lost + explainer.guessed / 4

    plain = explained(reading, most_lost)
    sites = _irregular_exchanges(plain.structure)
    is_unrolled = sum(own.site in sites for own in plain.structure.statements) > len(sites)
    others = [replace(reading, whole=sites)] if is_unrolled else []
    others += [replace(reading, by_axis=sites)] if sites and reading.rule.axes else []
    others += [replace(reading, by_direction=sites)] if sites and plain.lost else []
    best = min((explained(own, min(most_lost, flaws(plain) / 2)) for own in others), key=flaws, default=plain)
    return best if flaws(best) < flaws(plain) / 2 else plain


def _irregular_exchanges(structure: Structure) -> frozenset[Site]:
    loops = {own.loops[-1] for own in structure.statements if own.loops and (own.failure or own.gaps or own.guesses)}
    return frozenset(own.site for own in statements_in(list(loops)) if own.method in (*SENDS, *RECEIVES))
