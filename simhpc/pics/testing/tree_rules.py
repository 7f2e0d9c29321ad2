"""What a decision tree must do."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product

from simhpc.errors import InputError
from simhpc.pics.diagnosis import Diagnosis, diagnose
from simhpc.pics.metrics import summarize
from simhpc.pics.testing.checks import Checker, CheckResult, Rule
from simhpc.pics.testing.fuzzing import arbitrary_windows
from simhpc.pics.testing.possibility import conflict
from simhpc.pics.testing.runs import FAULTS, Run, runs
from simhpc.pics.tree import ROOT, Condition, FunctionTree, Solution, Tree, Trees, load_trees
from simhpc.pics.walk import Advice
from simhpc.pics.window import Window

EVEN = 1.03  # the most that the busiest PE has of something, over the mean, where no PE is to blame
LEAST_GOOD = 0.8  # the share of work in a run that a tree may call good
WITH_OWN_GAIN = "CPU_Util", "High_Overhead", "High_Idle"  # any other test inherits its parent's
# What would make a fault worse. {grain} is the grain size of all tasks, or of the run's class.
HARMFUL = {
    "overloaded_pe": ["Down LDBFREQUENCY"],
    "long_task": ["UP {grain}"],
    "few_objects": ["UP {grain}"],
    "tiny_tasks": ["Down {grain}"],
    "tiny_messages": ["Down AGGREGATION", "Down MESSAGESIZE"],
    "hot_receiver": ["Down REPLICA"],
    "large_messages": ["Down COMPRESSION"],
    "memory_bound": ["UP NODESIZE"],
}


def check_tree(
    trees: Trees = None,
    *,
    thresholds: Mapping[str, float | str] | None = None,
    examples: int = 200,
    seed: int = 0,
    skip: str | Iterable[str] = (),
    raises: bool = True,
) -> CheckResult:
    """Check a tree in any form that `trees=` takes, or several that are used together; by default ours.

    Each rule, other than those to `skip`, is tried on so many `examples`. A defect raises `CheckFailed` if it `raises`.
    """
    loaded, checker = load_trees(trees, thresholds), Checker(examples, seed, skip, raises)
    subject, faulty = _Subject(loaded), [runs(fault) for fault in FAULTS]
    rules = [
        Rule("answers", [runs(), arbitrary_windows()], subject.fails),
        Rule("reachable", defects=lambda: (text for tree in loaded for text in _unreachable(tree))),
        Rule(
            "consistent",
            faulty,
            subject.contradicts_itself,
            lambda: (text for tree in loaded for text in _contradictions(tree)),
            needs="answers",
        ),
        Rule("healthy", [runs(None)], subject.advises_the_healthy, needs="answers"),
        Rule("harmless", faulty, subject.does_harm, needs="answers"),
        Rule("founded", faulty, subject.blames_without_cause, needs="answers"),
    ]
    if not any(isinstance(tree, FunctionTree) for tree in loaded):
        rules = rules[1:]  # only a function can fail
    return checker.check("The trees" if loaded[1:] else "The tree", rules, subject.coverage)


# What the nodes themselves show


def _paths(tree: Tree) -> dict[str, tuple[Condition, ...]]:
    """For the root and each test, the tests that must hold to get there."""
    paths: dict[str, tuple[Condition, ...]] = {ROOT: ()}
    for node in tree.nodes:
        if isinstance(node, Condition):
            paths[node.name] = (*paths[node.parents[0]], node)
    return paths


def _named(test: Condition) -> str:
    return f"{test.name} ({test})"


def _unreachable(tree: Tree) -> Iterator[str]:
    children, impossible = tree.children(), set()
    for name, path in list(_paths(tree).items())[1:]:
        test = path[-1]
        if test.parents[0] in impossible:
            impossible.add(name)
        elif reasons := conflict(path):
            impossible.add(name)
            above = " and ".join(_named(other) for other in path[:-1] if other in reasons)
            laws = ", and ".join(sorted(reason for reason in reasons if isinstance(reason, str)))
            where, why = f" under {above}" if above else "", f", because {laws}" if laws else ""
            yield f"{_named(test)} can never hold{where}{why}."
        elif name not in children:
            yield f"{name} never counts, because no test or advice is under it."
        elif ignored := test.parents[1:]:
            yield f"{name} is never tested under {' or '.join(ignored)}, because a test has only its first parent."


def _contradictions(tree: Tree) -> Iterator[str]:
    """Opposite advice with the same gain, under one test, under a test and one below it, or from one measure."""

    def source_of_gain(path: Sequence[Condition]) -> str:
        return next((test.name for test in reversed(path) if test.name in WITH_OWN_GAIN), ROOT)

    def measure(test: Condition) -> tuple[str | None, ...]:
        return test.field, test.op, test.other

    paths = _paths(tree)
    for up, above_up, down, above_down in _opposites(tree):
        first, second = sorted((paths[above_up], paths[above_down]), key=len)
        if source_of_gain(first) != source_of_gain(second) or conflict({*first, *second}):
            continue
        if first == second:
            yield f"{above_up} gives both {up} and {down}."
        elif first == second[: len(first)]:
            both = f"{above_up} gives {up} and {above_down} gives {down}"
            yield f"{both}, though one is under the other. The upper one always wins."
        elif measure(first[-1]) == measure(second[-1]):
            tests = f"{_named(paths[above_up][-1])} and {_named(paths[above_down][-1])}"
            yield f"{tests} can hold together, and then give both {up} and {down}."


def _opposites(tree: Tree) -> Iterator[tuple[Solution, str, Solution, str]]:
    """Each pair of advice for more and for less of one effect, and a parent of each."""
    solutions = [node for node in tree.nodes if isinstance(node, Solution) and node.effect != "PERFGOOD"]
    for up, down in product(solutions, solutions):
        if up.effect == down.effect and up.direction > down.direction:
            yield from ((up, one, down, other) for one, other in product(up.parents, down.parents))


# What the trees make of runs


class _Subject:
    """Each method takes an example, and complains if the trees treat it wrongly."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self._trees = trees
        self._held: set[str] = set()  # names of tests
        self._tried: set[str | None] = set()  # faults
        self._advised: set[str | None] = set()

    def fails(self, example: Run | Window) -> str | None:
        try:
            diagnose(example.summary() if isinstance(example, Run) else summarize(example), trees=self._trees)
        except InputError as error:
            run = (
                example if isinstance(example, Run) else "Some of its metrics are 0, or NaN as they were not measured."
            )
            return f"On one run, {str(error).rstrip('.')}. {run}"
        return None

    def contradicts_itself(self, run: Run) -> str | None:
        """The order of two tests may rank them, but it must not be all that decides what is done about the fault."""
        for level in self._diagnosis(run).levels:
            gains = {ROOT: 0.0} | {test.name: gain for test, gain in level.conditions}
            for up, above_up, down, above_down in _opposites(level.tree):
                given = level.advice.get(up.effect)  # unless a higher tree has settled that effect
                matters = above_up == above_down or not _harmful(run).isdisjoint([str(up), str(down)])
                if matters and given and given.gain == gains.get(above_up) == gains.get(above_down):
                    both = (
                        f"{up} and {down}" if above_up == above_down else f"{up} ({above_up}) and {down} ({above_down})"
                    )
                    return f"One run gets both {both}, and only their order decides between them. {run}"
        return None

    def advises_the_healthy(self, run: Run) -> str | None:
        found = self._diagnosis(run)
        for advice in found.solutions:
            return f"A healthy run gets the advice {advice}. {run} {_grounds(advice, found)}"
        return None

    def does_harm(self, run: Run) -> str | None:
        found = self._diagnosis(run)
        for advice in found.solutions:
            if str(advice) in _harmful(run):
                return f"The advice {advice} would make this run worse. {run} {_grounds(advice, found)}"
        if found.good and not found.solutions and found.summary["AVG_UtilizationPercentage"] < LEAST_GOOD:
            return f"A run that loses much of its time is called good (PERFGOOD). {run}"
        return None

    def blames_without_cause(self, run: Run) -> str | None:
        found = self._diagnosis(run)
        metric, unfounded = found.summary, {}
        if metric["MAX_LoadPerPE"] <= EVEN * metric["AVG_LoadPerPE"]:
            unfounded["UP LDBFREQUENCY"] = "all PEs work equally long"
            if metric["MAX_NumMsgRecv"] <= EVEN * metric["AVG_NumMsgRecv"]:
                unfounded["UP REPLICA"] = "no PE works longer or receives more than another"
        if not metric["AVG_NumMsgRecv"]:
            unfounded |= dict.fromkeys(["UP AGGREGATION", "UP COMPRESSION", "UP MESSAGESIZE"], "there are no messages")
        for advice in found.solutions:
            if why := unfounded.get(str(advice)):
                return f"The advice is {advice}, though {why}. {run} {_grounds(advice, found)}"
        return None

    def coverage(self) -> Iterator[str]:
        """What the examples so far did not show."""
        tests = dict.fromkeys(node.name for tree in self._trees for node in tree.nodes if isinstance(node, Condition))
        if unseen := [name for name in tests if name not in self._held]:
            yield f"These tests held in none of the examples, so their advice was not checked: {', '.join(unseen)}."
        if unanswered := [fault for fault in FAULTS if fault in self._tried - self._advised]:
            yield f"These faults got no advice: {', '.join(unanswered)}."

    def _diagnosis(self, run: Run) -> Diagnosis:
        found = diagnose(run.summary(), trees=self._trees)
        self._held.update(finding.name for finding in found.conditions)
        self._tried.add(run.fault)
        if found.solutions:
            self._advised.add(run.fault)
        return found


def _harmful(run: Run) -> set[str]:
    grains = "GRAINSIZE", f"GRAINSIZE_{run.pics_class}"
    return {advice.format(grain=grain) for advice in HARMFUL.get(run.fault or "", []) for grain in grains}


def _grounds(advice: Advice, found: Diagnosis) -> str:
    if finding := found.finding(advice.because[0]):
        return f"It comes from {finding.name}: {finding.text}"
    return "It is under no test." if advice.because[0] == ROOT else f"It comes from {advice.because[0]}."
