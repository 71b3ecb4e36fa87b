import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from glnode.sim.events import EventQueue


@given(st.lists(st.integers(0, 5)))
def test_events_run_by_time_and_then_by_order_of_scheduling(times):
    queue, ran = EventQueue(), []
    for position, time in enumerate(times):
        queue.at(time, ran.append, (time, position))
    queue.run()
    assert ran == sorted(zip(times, range(len(times)), strict=True))


def test_a_run_ends_at_its_limit_and_the_next_goes_on_from_there():
    queue, ran = EventQueue(), []
    queue.every(2, lambda: ran.append(queue.now))
    queue.run(until_s=5)
    assert (ran, queue.now) == ([2, 4], 5)
    queue.run(until_s=6)
    assert ran == [2, 4, 6]


def test_stop_leaves_later_events_pending():
    queue = EventQueue()
    queue.at(1, queue.stop)
    queue.at(2, pytest.fail)
    queue.at(math.inf, pytest.fail)
    queue.run(until_s=10)
    assert (queue.now, len(queue)) == (1, 1)


@pytest.mark.parametrize("time", [-1, math.nan])
def test_an_event_in_the_past_is_rejected(time):
    with pytest.raises(ValueError, match="cannot schedule"):
        EventQueue().at(time, print)
