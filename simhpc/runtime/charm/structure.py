"""What the sampler must know of a message-driven program: which steps are alike, and whether they hold together."""

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import hot_kernel
from simhpc.program.graph import Edges
from simhpc.program.objects import Program
from simhpc.runtime.sampling.samples import Index, combined

SCALE_CLASSES = 8  # for each doubling of a `scale`; steps are alike if theirs are in the same one
NEGLIGIBLE_SCALE = 0.01  # of the mean; all smaller ones are alike
DRIFT_BAND = 0.01  # steps are alike while no object's load has changed by more than this share
OFTEN = 4  # what happens at least once in so many steps holds the PEs together
MOST_PASSES = 24  # over a step's edges, to follow its chains of messages
EVERY_BIT = np.iinfo(np.uint64).max


def step_kinds(program: Program) -> Index:
    """A number for each step, which is the same for steps that have the same tasks and messages in like amounts."""
    entries, edges = program.entries, program.graph.edges
    masks: list[NDArray] = [entry.when for entry in entries] + [_fires(program, group) for group in edges]
    scales = [entry.over_steps(entry.tasks.scale) for entry in entries if entry.tasks.scale is not None]
    scales += [entries[group.source.index].over_steps(group.scale) for group in edges if group.scale is not None]
    for scale in scales:
        if scale.ndim == 2:
            masks.append(_stretches(scale))
        elif scale.any():
            masks.append(np.floor(SCALE_CLASSES * np.log2(np.maximum(scale / scale.mean(), NEGLIGIBLE_SCALE))))
    kinds = (program.weights > 0).astype(np.int64)
    for mask in {mask.tobytes(): mask for mask in masks}.values():
        kinds = combined(kinds, mask.astype(np.int64))
    return kinds


def _stretches(scales: NDArray[np.float64]) -> Index:
    """A number for each row, which stays the same while every column stays within a narrow band."""
    negligible = NEGLIGIBLE_SCALE * scales.mean(axis=0)
    numbers, number = np.zeros(len(scales), np.int64), 0
    low = high = np.maximum(scales[0], negligible)
    for step, row in enumerate(scales):
        row = np.maximum(row, negligible)
        low, high = np.minimum(low, row), np.maximum(high, row)
        if (high > (1 + DRIFT_BAND) * low).any():
            low, high, number = row, row, number + 1
        numbers[step] = number
    return numbers


def synchronizes(program: Program) -> bool:
    """Whether the steps often pass through something like a barrier, so that no part can keep a pace of its own.

    Call the tasks that an earlier step leads to the heads of a step. All its tasks must follow a head. Some heads then
    get a bit of their own, and within two steps each of those bits must reach every head.
    """
    graph = program.graph
    in_step = [edges for edges, later in zip(graph.edges, program.later, strict=True) if not later]
    within = [edges for edges in in_step if _often(program, edges)]
    onward = [
        edges for edges, later in zip(graph.edges, program.later, strict=True) if later and _often(program, edges)
    ]
    if not onward:
        return False
    heads = np.unique(np.concatenate([edges.target.first + edges.targets for edges in onward]))
    marks = np.zeros(graph.task_count, np.uint64)
    marks[heads] = 1
    if not (_spread(in_step, marks) and all(marks[tasks.span].all() for tasks in graph.tasks if tasks.watched)):
        return False
    marks[:] = 0
    np.bitwise_or.at(marks, heads[np.linspace(0, len(heads) - 1, 64).astype(int)], 1 << np.arange(64, dtype=np.uint64))
    for _ in range(2):
        if not _spread(within, marks):
            return False
        marks, earlier = np.zeros_like(marks), marks
        _pass(onward, earlier, marks)
        if (marks[heads] == EVERY_BIT).all():
            return True
    return False


def may_run_early(program: Program) -> bool:
    """Whether an entry that runs only in some steps has tasks that wait for nothing. An idle PE takes them at once."""
    for entry, incoming in zip(program.entries, program.graph.incoming_edges(), strict=True):
        if entry.when.any() and not entry.when.all():
            waits = np.zeros(len(entry), bool)
            for edges in incoming:
                waits[edges.targets] |= np.count_nonzero(edges.target_instances >= 0) >= entry.when.sum()
            if not waits.all():
                return True
    return False


def free_running_pes(program: Program) -> NDArray[np.bool_]:
    """The PEs with a task of every step that can run far ahead, as no other PE or no other entry holds it back."""
    graph = program.graph
    regular = [edges for edges in graph.edges if _often(program, edges)]
    if not _have_one_pacemaker(program, regular):
        return np.ones(graph.pes, bool)
    held = np.zeros(graph.task_count, np.uint64)
    for edges in regular:
        held[edges.target.span][edges.targets[edges.source.pe[edges.sources] != edges.target.pe[edges.targets]]] = 1
    _spread(regular, held)
    pes = np.zeros(graph.pes, bool)
    for entry in (entry for entry in program.entries if entry.when.all()):
        pes[entry.tasks.pe[held[entry.tasks.span] == 0]] = True
    return pes


def has_events(program: Program) -> bool:
    """Whether some entry runs, but not often throughout: it is rare, or starts late, or stops."""
    return any(entry.when.any() and not _is_often(entry.when) for entry in program.entries)


def sends_one_way(program: Program) -> bool:
    """Whether some PE regularly sends to one that doesn't send back, as in a pipeline, and so can run far ahead."""
    pes, pairs = program.graph.pes, [np.zeros(0, np.int64)]
    for edges in (edges for edges in program.graph.edges if edges.target.watched and _often(program, edges)):
        pairs.append(np.unique(edges.source.pe[edges.sources].astype(np.int64) * pes + edges.target.pe[edges.targets]))
    sender, receiver = np.divmod(every := np.concatenate(pairs), pes)
    return not np.isin(receiver * pes + sender, every).all()


def _have_one_pacemaker(program: Program, regular: list[Edges]) -> bool:
    """Whether some entry leads to all those that run in every step."""
    leads_to = np.eye(len(program.entries), dtype=bool)
    for edges in regular:
        leads_to[edges.source.index, edges.target.index] = True
    for via in range(len(leads_to)):
        leads_to |= leads_to[:, [via]] & leads_to[via]
    return bool(leads_to[:, [entry.when.all() for entry in program.entries]].all(axis=1).any())


def _fires(program: Program, edges: Edges) -> NDArray[np.bool_]:
    return program.entries[edges.source.index].over_steps(edges.target_instances >= 0)


def _often(program: Program, edges: Edges) -> bool:
    return _is_often(_fires(program, edges))


def _is_often(when: NDArray[np.bool_]) -> bool:
    return bool(np.diff(np.flatnonzero(when), prepend=-1, append=len(when) - 1).max() <= OFTEN)


def _spread(groups: list[Edges], marks: NDArray[np.uint64]) -> bool:
    """Pass marks on as far as they go. Returns False if their chains are too long to follow."""
    return any(not _pass(groups, marks, marks) for _ in range(MOST_PASSES))


def _pass(groups: list[Edges], before: NDArray[np.uint64], after: NDArray[np.uint64]) -> bool:
    """Pass marks along these edges. Returns whether any task has got a new one."""
    changes = [
        _mark(before[edges.source.span], after[edges.target.span], edges.sources, edges.targets) for edges in groups
    ]
    return any(changes)


@hot_kernel
def _mark(before: NDArray[np.uint64], after: NDArray[np.uint64], sources: NDArray, targets: NDArray) -> bool:
    changed = False
    for edge in range(len(sources)):
        marks = after[targets[edge]] | before[sources[edge]]
        changed |= marks != after[targets[edge]]
        after[targets[edge]] = marks
    return changed
