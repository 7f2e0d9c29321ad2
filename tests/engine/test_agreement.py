"""Properties of both engines on random graphs, machines and placements."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from engine.loops import loop_of, next_instances
from hypothesis import given, settings
from hypothesis import strategies as st

from simhpc.engine import Hardware, Options, fast, simulate
from simhpc.machine.allocation import allocate
from simhpc.machine.description import load_machine
from simhpc.machine.routes import route
from simhpc.program.graph import Graph, Protocol, TaskLoop, Tier
from simhpc.program.randomness import Interruptions, Variation

BGQ, TSUBAME = load_machine("bgq"), load_machine("tsubame3")
# Few values, and zero among them, so that ties are common.
times = st.sampled_from([0.0, 1e-6, 2e-6, 3.3e-6, 1e-3])
rates = st.sampled_from([1e8, 1e9, 3.7e9])
tiers = st.builds(
    Tier,
    st.just(np.inf),
    times,
    st.sampled_from([0, 3e-10]),
    times,
    st.just(1e-10),
    st.integers(0, 1),
    st.booleans(),
    gap=times,
    awaited=st.integers(0, 2),
    streamed=st.booleans(),
    fresh=st.booleans(),
    resident=st.booleans(),
    uncached=st.booleans(),
    looped=st.sampled_from([False, False, True]),
    relay_send=times,
    relay_receive=times,
    relay_per_byte=st.sampled_from([0, 2e-10]),
)
tier_lists = st.one_of(st.tuples(tiers), st.tuples(tiers.map(lambda tier: tier._replace(limit=1000)), tiers))
protocols = st.builds(Protocol, tier_lists, tier_lists, tier_lists, same_process=tier_lists)


@st.composite
def allocations(draw):
    changes = {
        "network.latency": draw(times),
        "network.hop_latency": draw(times),
        "network.link_bandwidth": draw(rates),
        "network.injection_bandwidth": draw(rates),
        "shared_memory.latency": draw(times),
        "shared_memory.socket_bandwidth": draw(rates),
        "network.scatter": draw(st.sampled_from([1, 2.5])),
    }
    optional = {
        "network.message_gap": times,
        "network.pio_bandwidth": rates,
        "network.pio_limit": st.sampled_from([500, 20_000]),
        "network.far_socket_latency": times,
        "network.duplex_bandwidth": rates,
        "shared_memory.slice_latency": times,
        "shared_memory.numa_latency": times,
        "shared_memory.socket_latency": times,
        "shared_memory.interconnect_bandwidth": rates,
        "shared_memory.bytes_in_flight": st.just(512),
    }
    changes |= draw(st.fixed_dictionaries({}, optional=optional))
    chiplets = {"node.cores_per_socket": 4, "node.cores_per_slice": 1, "node.numa_regions": 2}
    topology = draw(st.sampled_from(["torus", "fat_tree", "dragonfly"]))
    if topology == "torus":
        table = {"shape": draw(st.lists(st.integers(1, 5), min_size=1, max_size=3))}
    elif topology == "fat_tree":
        table = {
            "nodes": 12,
            "leaf_nodes": 2,
            "leaf_uplinks": draw(st.integers(1, 3)),
            "pod_leaves": 4,
            "pod_uplinks": 2,
        }
    else:
        table = {"nodes": 24, "switch_nodes": 2, "group_switches": draw(st.sampled_from([4, 6])), "global_links": 2}
        table |= {"group_rows": draw(st.integers(1, 2)), "global_latency": draw(times), "local_bandwidth": draw(rates)}
        table |= {
            "column_links": draw(st.integers(1, 3)),
            "global_bandwidth": draw(rates),
            "routing": draw(st.sampled_from(["adaptive", "adaptive", "minimal"])),
        }
    changes |= {f"network.{topology}.{key}": value for key, value in table.items()}
    machine = (
        BGQ.changed(changes)
        if topology == "torus"
        else TSUBAME.changed(changes | chiplets | {"network.topology": topology})
    )
    ppn = draw(st.sampled_from([None, None, 1, 2]))
    per_node = draw(st.integers(1, 4)) * (ppn or 1)
    return allocate(machine, draw(st.integers(1, min(machine.network.nodes * per_node, 24))), per_node, ppn=ppn)


@st.composite
def problems(draw, weighted=True):
    """Edges go to a later group or a later iteration, so there is no deadlock."""
    allocation = draw(allocations())
    rng, graph = np.random.default_rng(draw(st.integers(0, 2**32))), Graph(allocation.pes)
    count = draw(st.integers(1, 6))
    loop = TaskLoop(rng.choice([0.0, 1.0, 2.5], count), rng.integers(2**32, size=count)) if weighted else loop_of(count)
    for number in range(draw(st.integers(1, 5))):
        size = draw(st.integers(1, 30))
        own_variation = Variation(rng.random(size) / 6, rng.integers(4, size=size))
        graph.add_tasks(
            f"group {number}",
            rng.integers(allocation.pes, size=size),
            rng.choice([0, 1e-6, 1e-6, 5e-6, 2e-4], size),
            loop=loop,
            priority=rng.integers(3, size=size),
            overhead=draw(times),
            on_core=draw(st.integers(0, 3)) > 0,
            variations=draw(st.lists(st.sampled_from([Variation(0.3), own_variation]), max_size=2)),
            interruptions=draw(st.sampled_from([None, Interruptions(3e-6, 1e-6)])),
            seed=draw(st.sampled_from([0, 2**62 + number])),
            scale=draw(st.sampled_from([None, rng.random(count), rng.random((count, size))])),
            priority_offset=draw(st.sampled_from([None, np.arange(count)])),
            watched=draw(st.booleans()),
            earliest=draw(st.sampled_from([None, None, rng.choice([0, 1e-6, 3e-4], size)])),
        )
    for _ in range(draw(st.integers(1, 10))):
        source, target = draw(st.sampled_from(graph.tasks)), draw(st.sampled_from(graph.tasks))
        to = np.arange(count) + rng.integers(source.index >= target.index, 3, count) * draw(st.integers(1, 2))
        size, protocol = draw(st.integers(1, 40)), draw(st.one_of(protocols, protocols, st.none()))
        graph.add_edges(
            source,
            target,
            rng.integers(len(source), size=size),
            rng.integers(len(target), size=size),
            nbytes=rng.choice([0, 8, 1000, 1001, 70_000], size),
            protocol=protocol,
            to=np.where(to < count, to, -1) if source.index >= target.index or draw(st.booleans()) else None,
            scale=draw(st.sampled_from([None, rng.random(count) * 2])),
            after_send=draw(st.booleans()),
        )
    return graph, allocation


def traced(problem, engine="fast", seed=0):
    return simulate(*problem, Options(seed, traced=range(problem[0].pes)), engine)


def as_bytes(outcome):
    arrays = outcome.free, outcome.tally, outcome.completed, outcome.runs, outcome.sends, *outcome.watched.values()
    arrays += (outcome.resources,)
    return outcome.end, outcome.messages, [np.asarray(array).tobytes() for array in arrays]


def logged(problem, engine):
    parts = []
    simulate(*problem, Options(observer=lambda *rows: parts.append([own.tolist() for own in rows])), engine)
    return [[row for part in rows for row in part] for rows in zip(*parts, strict=True)]


@settings(max_examples=60)
@given(problems())
def test_the_engines_give_an_observer_the_same_log(problem):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fast, "LOG_ROWS", 7)
        endings, deliveries = logged(problem, "fast")
    assert [endings, deliveries] == logged(problem, "simpy")
    assert len(endings) == problem[0].instances


@settings(max_examples=150)
@given(problems(), st.integers(0, 2**32))
def test_the_engines_agree_exactly(problem, seed):
    assert as_bytes(traced(problem, "fast", seed)) == as_bytes(traced(problem, "simpy", seed))


def test_the_engines_agree_where_much_happens_at_one_instant():
    """A PE of the fast engine chooses ahead of time, and must think again just as long as the reference could."""
    rng = np.random.default_rng(0)
    instants = [0.0, 0.0, 1e-6, 2e-6]
    allocation = allocate(BGQ.changed({"shared_memory.latency": 0.0}), 4)
    for _ in range(150):
        graph, loop = Graph(4), loop_of(2)
        for number in range(6):
            pe, seconds, priority = rng.integers(4, size=4), rng.choice(instants, 4), rng.integers(-1, 2, size=4)
            graph.add_tasks(f"group {number}", pe, seconds, loop=loop, priority=priority, on_core=rng.random() < 0.8)
        for _ in range(9):
            source, target = (graph.tasks[index] for index in np.sort(rng.choice(6, 2, replace=False)))
            tier = (Tier(send=rng.choice(instants), receive=rng.choice(instants), queued=False),)
            protocol = Protocol(tier, tier, tier) if rng.random() < 0.5 else None
            graph.add_edges(source, target, *rng.integers(4, size=(2, 4)), protocol=protocol)
        assert as_bytes(traced((graph, allocation), "fast")) == as_bytes(traced((graph, allocation), "simpy"))


def test_the_engines_agree_where_the_queues_must_split_and_grow():
    rng, allocation = np.random.default_rng(0), allocate(BGQ, 512)
    graph, loop = Graph(512), loop_of(6)
    source = graph.add_tasks("source", np.arange(512), 1e-6, loop=loop)
    middle = graph.add_tasks("middle", rng.integers(512, size=1500), 10 ** rng.uniform(-9, 0, 1500), loop=loop)
    sink = graph.add_tasks("sink", rng.integers(512, size=1500), 1e-3, loop=loop, on_core=False)
    graph.add_edges(source, source, to=next_instances(loop))
    graph.add_edges(source, middle, rng.integers(512, size=1500), nbytes=100, protocol=Protocol())
    graph.add_edges(source, sink, rng.integers(512, size=1500))
    graph.add_edges(middle, sink, nbytes=5000, protocol=Protocol())
    assert as_bytes(traced((graph, allocation), "fast")) == as_bytes(traced((graph, allocation), "simpy"))


@given(problems(weighted=False))
def test_busy_idle_and_overhead_add_up_to_the_wall_time(problem):
    outcome, graph = traced(problem), problem[0]
    pe, tally = np.concatenate([group.pe for group in graph.tasks]), outcome.tally
    busy, overhead = np.bincount(pe, tally.busy, graph.pes), np.bincount(pe, tally.received + tally.sent, graph.pes)
    idle = np.bincount(pe, tally.waited, graph.pes) + outcome.end - outcome.free
    assert np.array_equal(busy + idle + overhead, np.full(graph.pes, outcome.end))
    assert min(tally[name].min() for name in tally.dtype.names) >= 0
    for number in range(graph.pes):
        runs = outcome.runs[pe[outcome.runs.task] == number]
        assert np.all(runs.start[1:] >= runs.free[:-1])


@given(problems())
def test_every_message_arrives_once_and_no_sooner_than_its_route_allows(problem):
    outcome, (graph, allocation) = traced(problem), problem
    expected = Counter()
    for edges in filter(lambda edges: edges.protocol, graph.edges):
        firings = enumerate(range(edges.source.loop.count) if edges.to is None else edges.to)
        ends = list(zip(edges.source.first + edges.sources, edges.target.first + edges.targets, strict=True))
        expected.update((source, k, target, to) for k, to in firings if to >= 0 for source, target in ends)
    assert Counter(row[:4] for row in outcome.sends.tolist()) == expected

    pe, hardware = np.concatenate([group.pe for group in graph.tasks]), Hardware.of(allocation)
    starts = {(run.task, run.instance): run.start for run in outcome.runs}
    remote_tiers = [tier for edges in graph.edges if edges.protocol for tier in edges.protocol.network]
    arrives_whole = all(tier.queued and not tier.streamed for tier in remote_tiers)
    every_tier = [
        tier for edges in graph.edges if edges.protocol for tiers in edges.protocol.by_distance for tier in tiers
    ]
    copying = max((tier.send_per_byte for tier in every_tier if tier.streamed), default=0)
    links = np.empty(allocation.topology.longest_route, np.int64)
    for message in outcome.sends[:100]:
        source, target = pe[message.source], pe[message.target]
        least = min(hardware.local_latency[0], hardware.latency) * (source != target)
        if allocation.node_of[source] != allocation.node_of[target]:
            adapters = int(allocation.adapter_of[source]), int(allocation.adapter_of[target])
            hops = 2 if allocation.topology.adaptive else route(allocation.topology, *adapters, links, 0)
            least = hardware.latency + hops * hardware.hop_latency
            least += int(message.bytes * hardware.link[0]) * arrives_whole
        # A streamed message's first byte may arrive while its sender still copies the rest.
        assert message.arrival >= message.departure + least - int(message.bytes * (copying * 1e12))
        assert starts.get((message.target, message.target_instance), message.arrival) >= message.arrival


@settings(max_examples=20)
@given(problems(), st.integers(0, 2**32))
def test_a_seed_gives_the_same_bytes(problem, seed):
    assert as_bytes(traced(problem, seed=seed)) == as_bytes(traced(problem, seed=seed))


def test_jitter_is_uniform_and_follows_the_seed():
    graph = Graph(1000)
    graph.add_tasks("work", np.arange(1000), 1e-4, variations=[Variation(0.1)])
    first, second = (simulate(graph, allocate(BGQ, 1000), Options(seed)).free / 1e8 for seed in (1, 2))
    assert np.allclose(np.quantile(first, [0, 0.25, 0.5, 0.75, 1]), [0.9, 0.95, 1, 1.05, 1.1], atol=0.01)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_the_kernels_also_run_uncompiled():
    selected = f"{__file__.replace('agreement', 'by_hand')}", "-k", "fast and not clock", "-p", "no:cacheprovider"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *selected], env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()
