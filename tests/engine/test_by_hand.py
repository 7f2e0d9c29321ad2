"""Small cases whose times are worked out in the comments, on both engines."""

import numpy as np
import pytest
from engine.loops import loop_of, next_instances
from round_machine import US, ring

from simhpc.engine import ENGINES, Options, simulate
from simhpc.engine.deadlock import Deadlock
from simhpc.errors import InputError
from simhpc.program.graph import Graph, Protocol, TaskLoop, Tier

FREE = Protocol()
COSTLY = Protocol(network=(Tier(send=2e-6, receive=3e-6),))
HANDSHAKE = Protocol(network=(Tier(queued=False),), counted=False)


@pytest.fixture(params=ENGINES)
def run(request):
    def simulated(graph, allocation=None):
        return simulate(graph, allocation or ring(), Options(traced=range(graph.pes)), request.param)

    return simulated


def test_ping_pong(run):
    graph, trips = Graph(8), loop_of(10)
    ping, pong = graph.add_tasks("ping", 0, loop=trips), graph.add_tasks("pong", 2, loop=trips)
    done = graph.add_tasks("done", 0, loop=trips)
    graph.add_edges(ping, pong, nbytes=4000, protocol=COSTLY)
    graph.add_edges(pong, done, nbytes=4000, protocol=COSTLY)
    graph.add_edges(done, ping, to=next_instances(trips))
    outcome = run(graph)
    # Each way: 2 to send, 4 on the wire, 1 in the adapters, 2 hops, 3 to receive.
    assert outcome.end == 10 * 2 * 12 * US
    assert outcome.messages == 20


@pytest.mark.parametrize(("second_target", "arrivals"), [(2, [13, 22]), (0, [13, 12])])
def test_two_flows_share_a_link_only_in_one_direction(run, second_target, arrivals):
    graph = Graph(8)
    senders, receivers = graph.add_tasks("send", [0, 1]), graph.add_tasks("receive", [2, second_target])
    graph.add_edges(senders, receivers, nbytes=10_000, protocol=FREE)
    # 0 -> 2 takes 10 + 1 + 2. Then 1 -> 2 waits for that link for 10 before its own 10 + 1 + 1; 1 -> 0 doesn't wait.
    assert list(run(graph).sends.arrival) == [time * US for time in arrivals]


def test_ranks_of_a_node_share_its_injection_port(run):
    graph = Graph(16)
    senders, receivers = graph.add_tasks("send", [0, 1]), graph.add_tasks("receive", [2, 14])
    graph.add_edges(senders, receivers, nbytes=10_000, protocol=FREE)
    outcome = run(graph, ring(16, 2, network__injection_bandwidth="0.5 GB/s"))
    # They leave by different links, but the port takes 20 for each.
    assert list(outcome.sends.arrival) == [22 * US, 42 * US]


def test_copies_into_one_core_take_turns(run):
    graph = Graph(3)
    graph.add_edges(graph.add_tasks("send", [0, 1]), graph.add_tasks("receive", [2, 2]), nbytes=10_000, protocol=FREE)
    assert list(run(graph, ring(3, 4)).sends.arrival) == [5.5 * US, 10.5 * US]


def test_packets_add_their_overhead(run):
    graph = Graph(8)
    graph.add_edges(graph.add_tasks("send", 0), graph.add_tasks("receive", 1), nbytes=1001, protocol=FREE)
    machine = ring(network__packet_payload=500, network__packet_granule=100, network__packet_overhead=300)
    # 1,100 B of payload in 3 packets make 2,000 B.
    assert run(graph, machine).end == (2 + 1 + 1) * US


def test_rendezvous_waits_for_a_late_receiver(run):
    graph = Graph(8)
    send, sent = graph.add_tasks("send", 0), graph.add_tasks("sent", 0)
    post, received = graph.add_tasks("compute, then post", 1, 100e-6), graph.add_tasks("received", 1)
    match, push = graph.add_tasks("match", 1, on_core=False), graph.add_tasks("push", 0, on_core=False)
    graph.add_edges(send, match, protocol=HANDSHAKE)
    graph.add_edges(post, match)
    graph.add_edges(match, push, protocol=HANDSHAKE)
    graph.add_edges(push, received, nbytes=50_000, protocol=FREE)
    graph.add_edges(push, sent, after_send=True)
    outcome = run(graph)
    # The receiver posts at 100, its clearance takes 2, the data leaves in 50 and arrives 2 later.
    assert list(outcome.free[:2]) == [152 * US, 154 * US]
    assert outcome.messages == 1


def test_priority_then_arrival_then_number(run):
    graph = Graph(8)
    blocker = graph.add_tasks("blocker", 0, 100e-6)
    senders = graph.add_tasks("send", [1, 1, 1, 1], 10e-6)
    waiting = graph.add_tasks("waiting", [0] * 6, 1e-6, priority=[5, 5, 1, 7, 5, 5])
    graph.add_edges(senders, waiting, None, [1, 0, 2, 3], protocol=FREE)
    graph.add_edges(blocker, waiting, [0, 0], [5, 4])
    runs = run(graph).runs
    assert [task - waiting.first for task in runs.task if task >= waiting.first] == [2, 1, 0, 4, 5, 3]


def test_a_running_task_is_not_interrupted(run):
    graph = Graph(8)
    graph.add_tasks("long", 0, 100e-6, priority=9)
    urgent = graph.add_tasks("urgent", 0, 1e-6, overhead=2e-6)
    graph.add_edges(graph.add_tasks("send", 1), urgent, protocol=FREE)
    assert run(graph).end == 103 * US


def test_steps_overlap_without_a_barrier(run):
    graph, steps = Graph(8), loop_of(1000)
    stages = graph.add_tasks("stage", [0, 1, 2], [1e-6, 10e-6, 1e-6], loop=steps, watched=True)
    graph.add_edges(stages, stages, to=next_instances(steps))
    graph.add_edges(stages, stages, [0, 1], [1, 2], protocol=FREE)
    outcome = run(graph)
    # The first stage runs 900 steps ahead. Filling takes 1 + 2, the slow stage sets the pace, draining takes 2 + 1.
    assert outcome.free[0] == 1000 * US
    assert list(outcome.watched[0]) == [(3 + 10 * step + 3) * US for step in range(1, 1001)]


def test_nested_loops_and_weights(run):
    graph, outer, inner = Graph(8), TaskLoop(np.array([1.0, 99.0])), TaskLoop(np.repeat([1.0, 99.0], 3))
    head, body = graph.add_tasks("head", 0, 5e-6, loop=outer), graph.add_tasks("body", 1, 1e-6, loop=inner)
    graph.add_edges(head, body, to=[0, 3], protocol=FREE)
    graph.add_edges(body, body, to=[1, 2, -1, 4, 5, -1])
    graph.add_edges(body, head, to=[-1, -1, 1, -1, -1, -1], protocol=FREE)
    outcome = run(graph)
    assert outcome.end == (2 * (5 + 2 + 3) + 2) * US
    assert list(outcome.tally.busy) == [500 * US, 300 * US]


def test_a_deadlock_says_who_waits_for_what(run):
    graph = Graph(8)
    receive, send = graph.add_tasks("MPI_Recv", [3, 5]), graph.add_tasks("MPI_Send", [3, 5])
    graph.add_edges(receive, send)
    graph.add_edges(send, receive, None, [1, 0], protocol=FREE)
    with pytest.raises(Deadlock) as error:
        run(graph)
    assert str(error.value).splitlines() == [
        "deadlock: 2 of 8 PEs can never finish",
        "  PE 3 (MPI_Recv) waits for a message from PE 5 (MPI_Send)",
        "  PE 5 (MPI_Send) waits for the end of PE 5 (MPI_Recv)",
        "  PE 5 (MPI_Recv) waits for a message from PE 3 (MPI_Send)",
        "  PE 3 (MPI_Send) waits for the end of PE 3 (MPI_Recv)",
    ]


def test_a_deadlock_shows_the_start_of_its_cycle_and_not_what_leads_to_it(run):
    graph = Graph(8)
    bystander = graph.add_tasks("bystander", 0)
    receive, send = graph.add_tasks("MPI_Recv", range(8)), graph.add_tasks("MPI_Send", range(8))
    graph.add_edges(send, bystander, [2], [0])
    graph.add_edges(receive, send)
    graph.add_edges(send, receive, None, np.roll(range(8), 1), protocol=FREE)
    with pytest.raises(Deadlock) as error:
        run(graph)
    _, first, *others, last = str(error.value).splitlines()
    assert first == "  PE 2 (MPI_Send) waits for the end of PE 2 (MPI_Recv)"
    assert len(others) == 7 and last == "  ..."


@pytest.mark.parametrize(("days", "refused"), [(35, False), (36, True), (100, True)])
def test_the_clock_stops_at_106_days(run, days, refused):
    graph = Graph(8)
    graph.add_tasks("long", 0, days * 86_400, loop=loop_of(3))
    if refused:
        with pytest.raises(InputError, match="106 days"):
            run(graph)
    else:
        assert run(graph).end == pytest.approx(3 * days * 86_400e12)
