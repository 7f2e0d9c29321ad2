"""Fitting each kind of measurement in turn. A field that one kind has set is fixed for the next."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from simhpc.case.measured import Compared, MeasuredRun, Timings, compare_runs
from simhpc.errors import check_known
from simhpc.machine.description import Machine
from simhpc.runtime.job import Progress, no_progress
from simhpc.studies.calibrate import fields
from simhpc.studies.calibrate.collectives import fit_collectives, thinned, timer
from simhpc.studies.calibrate.fields import CHOICES, FLOPS, INJECTION, NUMBERS, Stage, free_constants
from simhpc.studies.calibrate.linearised import fit_by_simulation
from simhpc.studies.calibrate.loops import Series
from simhpc.studies.calibrate.messages import fit_messages
from simhpc.studies.calibrate.network import fit_network
from simhpc.studies.calibrate.node import StreamRun, fit_streams, flops_per_cycle
from simhpc.studies.calibrate.result import CalibratedConstant, listed
from simhpc.studies.calibrate.solver import USUAL_NOISE, Array, Estimate, Problem, Values
from simhpc.studies.calibrate.vetting import Findings, as_text
from simhpc.text import number, size
from simhpc.units import quantity_kinds

# An input sets nothing if the best fit misses half of its points by this factor.
MISMATCH = {fields.COLLECTIVES: 2.0}
USUAL_MISMATCH = 1.5
MOST_FROM_RUNS = 3


class Runs(NamedTuple):
    """Measured runs of applications, which stand or fall together."""

    source: str
    runs: Sequence[MeasuredRun]

    @property
    def seconds(self) -> list[float]:
        return [run.seconds for run in self.runs]

    def on(self, machine: Machine) -> list[MeasuredRun]:
        return [replace(run, case=replace(run.case, base_machine=machine)) for run in self.runs]


Input = TypeVar("Input", Series, StreamRun, Runs)


def fit_constants(machine: Machine, keys: Collection[str], series: Sequence[Series]) -> "Fitter":
    """Fit only these keys, to measurements whose placements are known. The result has `machine` and `calibrated`."""
    check_known("key that can be fitted", keys, [*NUMBERS, *CHOICES], "fit_constants")
    companions = {key.replace("send_", "receive_") for key in keys}
    fitter = Fitter(machine, {*machine.values(), *NUMBERS} - {*keys, *companions})
    fitter.benchmarks(series)
    return fitter


class Fitter:
    def __init__(self, machine: Machine, fixed: Iterable[str], progress: Progress = no_progress) -> None:
        self.machine, self.fixed, self._progress = machine, set(fixed), progress
        self.calibrated: list[CalibratedConstant] = []
        self.derived: dict[str, list[str]] = {}  # the keys that have followed fitted ones, with those leaders
        self.unphysical: dict[str, str] = {}  # by key: what it would have to be to match the data
        self.unmatched: dict[str, str] = {}  # by source: why it sets nothing
        self.matched = 0  # inputs
        self.timings: Timings = {}

    def dgemm(self, rates: Mapping[str, float], given: Collection[str]) -> None:
        """`rates` are a core's flops a second, by source. They overrule the guess from lscpu's flags."""
        if not rates or FLOPS in given:
            return
        source, rate = max(rates.items(), key=lambda item: item[1])
        node = self.machine.node
        width = flops_per_cycle(node, rate)
        if width and width <= NUMBERS[FLOPS].high:
            self.matched += 1
            self.calibrated = [constant for constant in self.calibrated if constant.key != FLOPS]
            estimate = Estimate(None, remark="confirmed") if width == node.flops_per_cycle else Estimate(width)
            self._accept({FLOPS: estimate}, [source], ("node.l1.bytes_per_cycle",))
            return
        self.unmatched[source] = f"it reaches {rate / (node.clock * node.flops_per_cycle):.0%} of a core's peak"
        if width:
            self.unphysical[FLOPS] = f"above {as_text(FLOPS, NUMBERS[FLOPS].high)}"

    def streams(self, runs: Sequence[StreamRun]) -> None:
        self._stage(fields.STREAM, runs, lambda kept: fit_streams(self.machine, kept, self.fixed))

    def benchmarks(self, series: Sequence[Series]) -> None:
        earlier: list[Series] = []
        series = [each for each in series if self._is_possible(each)]
        for stage, local in (fields.BETWEEN, False), (fields.WITHIN, True):
            chosen = [each for each in series if each.loop.has_closed_form and each.loop.local == local]
            earlier += self._stage(stage, chosen, lambda kept: fit_messages(self.machine, kept, self.fixed))
        if others := [each for each in series if not each.loop.has_closed_form]:
            seconds_of = timer(self.machine, self._counter("simulating collectives", 20))
            self._stage(
                fields.COLLECTIVES,
                thinned(others),
                lambda kept: fit_collectives(self.machine, kept, self.fixed, earlier, seconds_of),
            )

    def _is_possible(self, series: Series) -> bool:
        """Pairs on many nodes, if they are taken to be on two, seem to send more than a node's memory can copy."""
        loop, node = series.loop, self.machine.node
        if loop.local or not loop.windowed or loop.ranks_per_node == 1:
            return True
        rate = loop.ranks_per_node * np.max(np.divide(series.sizes, series.seconds))
        if rate <= node.sockets * node.memory.bandwidth / 2:
            return True
        self.unmatched[series.source] = f"{size(rate)}/s would leave each node, which is more than its memory can copy"
        return False

    def applications(self, runs: Runs) -> None:
        passed = self._counter(f"simulating {runs.source}", 14)

        @cache
        def simulated(changes: frozenset) -> Array:
            passed()
            compared = compare_runs(runs.on(self.machine.changed(dict(changes), follow=False)), known=self.timings)
            return np.maximum([each.timing.seconds for each in compared], 1e-12)

        def fit(_: Sequence[Runs]) -> Findings:
            def predict(values: Values) -> Array:
                return simulated(frozenset(values.items()))

            problem = Problem(predict, np.array(runs.seconds), least_noise=USUAL_NOISE)
            constants = free_constants(self.machine, fields.numbers_of(fields.RUNS), self.fixed)
            found = fit_by_simulation(
                self.machine, problem, constants, {}, min(MOST_FROM_RUNS, (len(runs.runs) + 1) // 2)
            )
            # Every constant bears on every run, so the others would only stand in for one that was refused.
            return Findings({}, predict({}), found.unphysical) if found.unphysical else found

        self._stage(fields.RUNS, [runs] if runs.runs else [], fit)

    def time_in_mpi(self, runs: Runs) -> None:
        """For profiles whose work has been fitted."""
        passed = self._counter(f"simulating {runs.source}", 14)

        def compared(changes: Values) -> list[Compared]:
            passed()
            return compare_runs(spanning.on(self.machine.changed(changes, follow=False)), known=self.timings)

        spanning = runs._replace(runs=[run for run in runs.runs if run.case.allocation.nodes > 1])
        keys = [key for key in (fields.LINK, "network.latency") if key not in self.fixed]
        if estimates := fit_network(spanning.runs, keys, self.machine.values(), compared):
            self._accept(estimates, [runs.source], fields.UNSEEN.get(fields.RUNS, ()))

    def _stage(self, stage: Stage, inputs: Sequence[Input], fit: Callable[[Sequence[Input]], Findings]) -> list[Input]:
        """Accept what these inputs show, without those that no physical machine matches. Returns the others."""
        kept, unphysical = list(inputs), dict[str, str]()
        while kept:
            self._progress(f"fitting {listed([each.source for each in kept], 2)}", 0)
            found = fit(kept)
            unphysical |= found.unphysical
            predicted = np.split(found.predicted, np.cumsum([len(each.seconds) for each in kept])[:-1])
            errors = [np.log(each.seconds / times) for each, times in zip(kept, predicted, strict=True)]
            misses = [float(np.median(np.abs(error))) for error in errors]
            # A bad input spoils the fit of good ones, so only the worst go at once.
            limit = max(np.log(MISMATCH.get(stage, USUAL_MISMATCH)), 0.7 * max(misses))
            if max(misses) <= limit:
                self._accept(
                    found.estimates, [each.source for each in kept], fields.UNSEEN.get(stage, ()) + found.unseen
                )
                unphysical = found.unphysical
                break
            for each, error, miss in zip(kept, errors, misses, strict=True):
                if miss > limit:
                    how = f"{number(np.exp(miss))} times {'slower' if np.median(error) > 0 else 'faster'}"
                    self.unmatched[each.source] = f"it is about {how} than the best physical fit"
            kept = [each for each, miss in zip(kept, misses, strict=True) if miss <= limit]
        self.unphysical |= unphysical
        self.matched += len(kept)
        return kept

    def _counter(self, what: str, usual_passes: int) -> Callable[[], None]:
        passes = 0

        def passed() -> None:
            nonlocal passes
            passes += 1
            self._progress(what, passes / (passes + usual_passes))

        return passed

    def _accept(self, estimates: dict[str, Estimate], sources: list[str], unseen: tuple[str, ...]) -> None:
        """The fit held all other fields still, so only those that are `unseen` by its inputs follow the fitted ones."""
        old = self.machine.values()
        chosen = {key: estimate.value for key, estimate in estimates.items() if estimate.value is not None}
        for key, rails in fields.with_rails(self.machine, chosen).items() - chosen.items():
            estimates = estimates | {key: Estimate(rails, remark="to divide ports")}
        raised = {key: estimate for key, estimate in estimates.items() if estimate.leader}
        estimates = {key: estimate for key, estimate in estimates.items() if key not in raised}
        new = []
        for key, (estimate, uncertainty, remark, _) in estimates.items():
            value = old.get(key) if estimate is None else _rounded(key, estimate)
            if value is not None:
                new.append(CalibratedConstant(key, value, old.get(key), uncertainty, listed(sources), remark))
        values = {constant.key: constant.value for constant in new}
        followed = self.machine.changed(values)
        if followed.network.injection_bandwidth > old[INJECTION] and "charm." in unseen:
            unseen += (INJECTION,)  # it was not the limit, or the fit would have raised it
        moved = {
            key: value
            for key, value in followed.values().items()
            if key.startswith(unseen) and value != old.get(key) and key not in self.fixed
        }
        derived = {key: followed.provenance.follows[key] for key in moved if key not in values}
        for key, estimate in raised.items():
            moved[key], derived[key] = max(moved.get(key, 0), _rounded(key, estimate.value)), [estimate.leader]
        self.machine = self.machine.changed(moved | values, follow=False)
        self.derived = {key: leaders for key, leaders in self.derived.items() if key not in values} | derived
        self.calibrated += new
        self.fixed |= set(estimates)
        self.unphysical = {key: how for key, how in self.unphysical.items() if key not in estimates}


def _rounded(key: str, value: Any) -> Any:
    """A number to four digits, and a time also to a tenth of a nanosecond."""
    if not isinstance(value, float):
        return value
    if (kind := quantity_kinds(Machine)[key]) == "size":
        return round(value)
    if kind == "time":
        value = round(value, 10)
    return float(f"{value:.4g}")
