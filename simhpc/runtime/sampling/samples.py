"""Which steps of a loop are simulated, and which others each of them stands for."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from simhpc.program.sorting import numbered, occurrences

Index = NDArray[np.int64]


@dataclass(frozen=True)
class Sample:
    """Steps of one *class* are alike, and so are the steps just before them. Each stands for its class alone."""

    weights: NDArray[np.float64]  # how many real steps each stands for
    classes: Index
    # If steps differ: the numbers of those in the sample, and the class of every step of the loop.
    steps: Index | None = None
    class_of_step: Index | None = None

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def omitted(self) -> NDArray[np.float64]:
        """How many steps that are left out each one stands for."""
        return np.maximum(self.weights - 1, 0)


def every_step(count: int) -> Sample:
    return Sample(np.broadcast_to(1.0, count), np.broadcast_to(np.int64(0), count))


def alike_steps(count: int, size: int, period: int = 1, warm_up: int = 1) -> Sample:
    """Of a loop whose steps are all alike. The first steps warm up and the last wind down, and `size` are measured."""
    size = period * math.ceil(size / period)
    first, last = max(math.ceil(size / 2), period, warm_up), math.ceil(size / 4)
    if first + size + last >= count:
        return every_step(count)
    classes = np.repeat([0, 1, 2], [first, size, last])
    return Sample(np.where(classes == 1, (count - first - last) / size, 1.0), classes)


def steps_by_kind(kinds: Index, repeats: NDArray[np.float64], size: int, least: int, memory: int) -> Sample:
    """Of a loop whose steps are of several `kinds`, and count so many `repeats` each.

    A step's class is its kind with those of the `memory` steps before it. The sample has at least `least` steps of
    each class, and shares `size` more out among them. It skips only where that leaves the steps before alike.
    """
    sample = _sample(kinds, repeats, size, least, memory, ends=1)
    # The steps next to the first and the last may still feel the start or the end.
    return (
        _sample(kinds, repeats, size, least, memory, ends=2)
        if sample.omitted[1:-1][:1].any() or sample.omitted[-2:].any()
        else sample
    )


def _sample(kinds: Index, repeats: NDArray[np.float64], size: int, least: int, memory: int, ends: int) -> Sample:
    """So many steps at both `ends` of the loop stand for no others."""
    place = np.arange(len(kinds))
    kinds = np.where((place < ends - 1) | (place >= len(kinds) - ends), kinds.max() + 1 + place, kinds)
    history = _history(kinds, memory)
    class_of_step = combined(history, kinds)
    counts = np.bincount(class_of_step)
    wanted = np.maximum(np.ceil(size * counts / len(kinds)), least)
    wanted[counts.argmax()] = max(wanted[counts.argmax()], 2)  # one class at least must show its scatter
    steps = _covering(history, class_of_step, wanted)
    # A step may also depend on the next. One that is followed by another kind than usual can't stand alone.
    before_skip = steps[:-1][kinds[steps[1:]] != kinds[steps[:-1] + 1]]
    wanted[class_of_step[before_skip]] = np.maximum(wanted[class_of_step[before_skip]], 2)
    return _weighted(_covering(history, class_of_step, wanted), class_of_step, repeats)


def steps_by_neighbours(kinds: Index, repeats: NDArray[np.float64], memory: int) -> Sample:
    """The least sample of a loop in which a step depends only on the `memory` steps before it, and on the next."""
    kinds = np.concatenate([[-1], kinds[1:-1], [-2]])  # the first and the last are like no others
    with_next = combined(kinds, np.roll(kinds, -1))
    history = _history(with_next, memory)
    class_of_step = combined(history, with_next)
    counts = np.bincount(class_of_step)
    wanted = 1.0 + (np.arange(len(counts)) == counts.argmax())  # one class at least must show its scatter
    return _weighted(_covering(history, class_of_step, wanted), class_of_step, repeats)


def _weighted(steps: Index, class_of_step: Index, repeats: NDArray[np.float64]) -> Sample:
    classes = class_of_step[steps]
    return Sample((np.bincount(class_of_step, repeats) / np.bincount(classes))[classes], classes, steps, class_of_step)


def _covering(history: Index, classes: Index, wanted: NDArray[np.float64]) -> Index:
    """A path with the `wanted` number of each class: those on the way to the rare steps, and then the earliest."""
    on_the_way = np.zeros(len(classes), bool)
    on_the_way[_path(history, np.flatnonzero((np.bincount(classes) <= wanted)[classes]))] = True
    missing = wanted - np.bincount(classes, on_the_way)
    return _path(history, np.flatnonzero(on_the_way | (occurrences(2 * classes + on_the_way) < missing[classes])))


def combined(first: NDArray, second: NDArray) -> Index:
    """A number for each distinct pair."""
    first, second = numbered(first)[0], numbered(second)[0]
    return numbered(first * (second.max() + 1) + second)[0]


def _history(kinds: Index, length: int) -> Index:
    """A number for each step, which is the same for steps whose `length` predecessors are of the same kinds."""

    def earlier(values: Index, steps: int) -> Index:
        return np.concatenate([np.full(steps, -1), values])[: len(values)]

    history, covered = earlier(kinds, 1), 1
    while covered < length:
        more = min(covered, length - covered)
        history, covered = combined(history, earlier(history, more)), covered + more
    return numbered(history)[0]


def _path(history: Index, wanted: Index) -> Index:
    """The `wanted` steps, and as few others as join them up. A step may be replaced by one with the same history."""
    count = len(history)
    by_history = np.sort(history * count + np.arange(count))
    path, step = [], 0
    for goal in wanted.tolist():
        while step < goal:
            latest = int(by_history[np.searchsorted(by_history, history[step] * count + goal, "right") - 1] % count)
            if latest == goal:
                break
            path.append(latest)
            step = latest + 1
        path.append(goal)
        step = goal + 1
    return np.array(path)
