"""The calendar gives out events as a binary heap would, however many share an instant."""

import heapq
import random

import pytest

from simhpc.engine.calendar import new_calendar, pop, push, waiting


@pytest.mark.parametrize("delays", [[0, 1000], [0, 1, 7, 64, 10**9], range(5000), [10**6]], ids=str)
@pytest.mark.parametrize("at_first", [3, 700])
def test_events_come_by_time_and_then_by_turn(delays, at_first):
    chance, calendar, expected, now = random.Random(0), new_calendar(at_first + 4), [], 0
    for step in range(1500):
        for _ in range(chance.randrange(1, 3) if step else at_first):
            event = now + chance.choice(delays), chance.randrange(1000)
            push(calendar, *event)
            heapq.heappush(expected, event)
        now, turn = map(int, pop(calendar))
        assert (now, turn) == heapq.heappop(expected)
        if waiting(calendar) + 2 >= len(calendar.heap):
            calendar = new_calendar(2 * len(calendar.heap), calendar)
    assert [pop(calendar) for _ in expected] == sorted(expected)
    assert pop(calendar) == (-1, -1)
