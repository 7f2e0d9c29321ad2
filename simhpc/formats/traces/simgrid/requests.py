"""Which call completes which request of a SimGrid trace.

A `wait` or a `test` names its request by source, destination and tag. The trace doesn't say whether a test succeeded,
and a `waitall` gives only the length of its array, null requests included. So we look at what later calls ask for.
"""

from collections import defaultdict, deque
from collections.abc import Iterator

import numpy as np

POST_SEND, POST_RECEIVE, WAIT_ONE, TEST, WAIT_ALL = range(5)
NULL = -1  # the row of a request that is complete from the start
ALL = 2**53  # the count of a waitall that gives none

# `row` is the call's operation. The `tag` of a WAIT_ALL is its count.
CALL = np.dtype([(name, np.int32) for name in ("rank", "kind", "row", "source", "destination")] + [("tag", np.int64)])
Key = tuple[int, int, int]  # source, destination and tag
Call = tuple[int, int, Key]  # kind, row and key


class NoSuchRequest(Exception):
    """Its argument is the row of a call that asks for a request which was never posted."""


class RankRequests:
    def __init__(self, calls: list[Call]) -> None:
        self.completions: list[tuple[int, int]] = []  # the rows of a request and of the call that completes it
        self.guesses: list[int] = []  # the rows of each waitall that had to choose among requests
        self._calls = calls
        self._open: dict[Key, deque[int]] = defaultdict(deque)  # requests, as their places among the calls
        self._tests: dict[Key, list[int]] = defaultdict(list)  # the rows of tests that may have succeeded
        self._named: dict[Key, int] = {}  # how many of the open requests later calls will name

        for place, ((kind, row, key), named) in enumerate(zip(calls, _named_later(calls), strict=True)):
            if kind == WAIT_ALL:
                self._wait_all(row, key[2])
                continue
            if kind != TEST and key in self._tests:
                self._end_tests(key)
            self._named[key] = named
            if kind in (POST_SEND, POST_RECEIVE):
                self._open[key].append(place)
            elif key not in self._open:
                raise NoSuchRequest(row)
            elif kind == TEST:
                self._tests[key].append(row)
            else:
                self._complete(key, row)
        for key in list(self._tests):
            self._end_tests(key)

    def left_open(self) -> list[int]:
        """The rows of the requests that no call completes."""
        rows = (self._calls[place][1] for places in self._open.values() for place in places)
        return [row for row in rows if row != NULL]

    def _unnamed(self, key: Key) -> int:
        return len(self._open[key]) - self._named[key]

    def _complete(self, key: Key, row: int) -> None:
        """Of requests that look alike, the oldest is completed first."""
        _, request, _ = self._calls[self._open[key].popleft()]
        if request != NULL:
            self.completions.append((request, row))
        if not self._open[key]:
            del self._open[key]

    def _end_tests(self, key: Key) -> None:
        """As many of the last tests succeeded as there are requests that nothing names again."""
        tests = self._tests.pop(key)
        for row in tests[max(len(tests) - self._unnamed(key), 0) :]:
            self._complete(key, row)

    def _candidates(self) -> Iterator[int]:
        for key, places in self._open.items():
            yield from list(places)[: max(self._unnamed(key), 0)]

    def _wait_all(self, row: int, count: int) -> None:
        if self._tests and count < len(list(self._candidates())):
            for key in list(self._tests):
                self._end_tests(key)
        self._tests.clear()
        chosen = sorted(self._candidates())
        if count < len(chosen):
            # Programs often keep one array for their receives and one for their sends.
            receives, sends = ([at for at in chosen if self._calls[at][0] == own] for own in (POST_RECEIVE, POST_SEND))
            chosen = next((alike for alike in (receives, sends) if len(alike) == count), chosen[:count])
            self.guesses += [row] if count else []
        for place in chosen:
            self._complete(self._calls[place][2], row)


def _named_later(calls: list[Call]) -> list[int]:
    """For each call, how many requests with its key must be open after it, for the waits and tests that follow."""
    needed: dict[Key, int] = {}
    after = []
    for kind, _, key in reversed(calls):
        count = needed.get(key, 0)
        after.append(count)
        if kind == WAIT_ONE or (kind == TEST and not count):
            needed[key] = count + 1
        elif kind in (POST_SEND, POST_RECEIVE) and count:
            needed[key] = count - 1
    return after[::-1]
