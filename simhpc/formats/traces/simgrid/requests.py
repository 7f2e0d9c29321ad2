"""Which call completes which request of a SimGrid trace.

A `wait` or a `test` names its request by source, destination and tag. The trace doesn't say whether a test succeeded,
and a `waitall` gives only the length of its array, null requests included. So we look at what later calls ask for.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simhpc.compiled import as_int64, hot_kernel, jit_inline, record_type, records

POST_SEND, POST_RECEIVE, WAIT_ONE, TEST, WAIT_ALL = range(5)
NONE = -1
ALL = 2**53  # the count of a waitall that gives none

i32 = np.int32
CALL = record_type(
    count=np.int64,  # of a waitall
    kind=i32,
    rank=i32,
    key=i32,  # a number for its rank, source, destination and tag
    named=i32,  # how many requests with its key must be open after it, for the waits and tests that follow
    following=i32,  # the next request or test with its key
    completed_by=i32,  # of a request, a call or NONE
    guessed=np.bool_,  # of a waitall, whether it had to choose among requests
)
# Each key has a queue of its open requests, and one of the tests that may have succeeded.
KEY = record_type(open=i32, oldest=i32, newest=i32, tests=i32, first_test=i32, last_test=i32, named=i32, seen=i32)


class _Requests(NamedTuple):
    calls: Any
    keys: Any
    pending: NDArray[np.int32]  # the requests of the present rank that may be open, the oldest first
    tested: NDArray[np.int32]  # the keys that may have tests
    chosen: NDArray[np.int32]  # the requests that a waitall may complete


def complete_requests(calls: Any) -> int:
    """The `calls` are in the order of their ranks. Returns the first that names no open request, or NONE."""
    calls.completed_by = NONE
    keys = records(KEY, int(calls.key.max(initial=0)) + 1)
    return _complete_all(_Requests(calls, keys, *np.empty((3, len(calls)), i32)))


@hot_kernel
def _complete_all(requests: _Requests) -> int:
    calls, keys = requests.calls, requests.keys
    _count_named(calls, keys)
    pending = tested = 0
    for place in range(len(calls)):
        call = calls[place]
        key = keys[call.key]
        if call.kind == WAIT_ALL:
            pending, tested = _wait_all(requests, place, pending, tested), 0
        else:
            if call.kind != TEST:
                _end_tests(calls, key)
            key.named = call.named
            if call.kind < WAIT_ONE:
                if key.open:
                    calls[key.newest].following = place
                else:
                    key.oldest = place
                key.newest, key.open = place, key.open + 1
                requests.pending[pending], pending = place, pending + 1
            elif not key.open:
                return place
            elif call.kind == TEST:
                if key.tests:
                    calls[key.last_test].following = place
                else:
                    key.first_test = place
                    requests.tested[tested], tested = call.key, tested + 1
                key.last_test, key.tests = place, key.tests + 1
            else:
                _complete(calls, key, place)
        if place + 1 == len(calls) or calls[place + 1].rank != call.rank:
            for number in requests.tested[:tested]:
                _end_tests(calls, keys[number])
            pending = tested = 0
    return NONE


@jit_inline
def _count_named(calls: Any, keys: Any) -> None:
    for place in range(len(calls) - 1, -1, -1):
        call = calls[place]
        key = keys[call.key]
        call.named = key.named
        if call.kind == WAIT_ONE or (call.kind == TEST and not key.named):
            key.named += 1
        elif call.kind < WAIT_ONE and key.named:
            key.named -= 1


@jit_inline
def _complete(calls: Any, key: Any, place: int) -> None:
    """Of requests that look alike, the oldest is completed first."""
    request = calls[key.oldest]
    request.completed_by, key.oldest, key.open = place, request.following, key.open - 1


@jit_inline
def _end_tests(calls: Any, key: Any) -> None:
    """As many of the last tests succeeded as there are requests that nothing names again."""
    test, unnamed = as_int64(key.first_test), key.open - key.named
    for left in range(key.tests, 0, -1):
        if left <= unnamed:
            _complete(calls, key, test)
        test = as_int64(calls[test].following)
    key.tests = 0


@jit_inline
def _candidates(requests: _Requests, pending: int) -> tuple[int, int]:
    """Choose the open requests that nothing names again. Returns how many are still pending, and how many chosen."""
    calls, keys, kept, chosen = requests.calls, requests.keys, 0, 0
    for place in requests.pending[:pending]:
        if calls[place].completed_by == NONE:
            requests.pending[kept], kept, key = place, kept + 1, keys[calls[place].key]
            key.seen = 1 if place == key.oldest else key.seen + 1
            if key.seen <= key.open - key.named:
                requests.chosen[chosen], chosen = place, chosen + 1
    return kept, chosen


@jit_inline
def _wait_all(requests: _Requests, place: int, pending: int, tested: int) -> int:
    """Returns how many requests are still pending."""
    calls, keys, count = requests.calls, requests.keys, requests.calls[place].count
    pending, chosen = _candidates(requests, pending)
    for number in requests.tested[:tested]:
        if count < chosen:
            _end_tests(calls, keys[number])
        keys[number].tests = 0
    if tested:
        pending, chosen = _candidates(requests, pending)
    only = NONE
    if count < chosen:
        # Programs often keep one array for their receives and one for their sends.
        receives = 0
        for request in requests.chosen[:chosen]:
            receives += as_int64(calls[request].kind == POST_RECEIVE)
        only = POST_RECEIVE if receives == count else POST_SEND if chosen - receives == count else NONE
        calls[place].guessed = count != 0
    for request in requests.chosen[:chosen]:
        if count > 0 and (only == NONE or calls[request].kind == only):
            _complete(calls, keys[calls[request].key], place)
            count -= 1
    return pending
