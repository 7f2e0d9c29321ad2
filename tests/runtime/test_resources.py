import numpy as np
from engine.test_agreement import problems
from hypothesis import given

from simhpc.engine import Options, simulate
from simhpc.engine.reference import Transport
from simhpc.program.graph import PICOSECONDS
from simhpc.runtime.resources import busy_seconds


@given(problems())
def test_busy_times_are_what_the_reference_engine_books(problem):
    graph, allocation = problem
    once, weighted = busy_seconds(graph, allocation), busy_seconds(graph, allocation, weighted=True)
    booked = {kind: np.zeros((2, len(seconds))) for kind, seconds in once.items()}
    transport = Transport(allocation)
    for edges in filter(lambda edges: edges.protocol, graph.edges):
        ends = edges.source.pe[edges.sources].tolist(), edges.target.pe[edges.targets].tolist()
        for instance in np.flatnonzero(edges.target_instances >= 0):
            transport.free.clear()
            for source, target, nbytes in zip(*ends, edges.nbytes.tolist(), strict=True):
                size = nbytes if edges.scale is None else int(nbytes * edges.scale[instance])
                transport.send(edges.protocol, source, target, size, 0, 0)
            for (kind, number), busy in transport.free.items():
                booked[kind][:, number] += busy, busy * edges.source.loop.weights[instance]
    for kind, expected in booked.items():
        assert np.allclose([once[kind], weighted[kind]], expected / PICOSECONDS, rtol=1e-12, atol=0)
    tiers = [tier for edges in graph.edges if edges.protocol for row in edges.protocol.by_distance for tier in row]
    if not any(tier.streamed for tier in tiers):
        assert (
            max(seconds.max() for seconds in once.values()) <= simulate(graph, allocation, Options()).end / PICOSECONDS
        )
