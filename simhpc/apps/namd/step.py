"""One NAMD time step as entry methods and messages (NAMD 2.10: Sequencer.C, ProxyMgr.C, ComputePme.C, Priorities.h)."""

from itertools import pairwise
from typing import Any

import numpy as np

from simhpc import Chares, Codec, Entry, Program, data_copies
from simhpc.apps.namd import costs
from simhpc.apps.namd.costs import HEADER_BYTES, MEGA, Kernels
from simhpc.apps.namd.patches import migration_neighbours, upstream_patches
from simhpc.apps.namd.pme_layout import patch_overlaps
from simhpc.apps.namd.schedule import kinds, nonbonded_scale
from simhpc.apps.namd.system import LONG_RANGE, SHORT_RANGE, System

# Lower runs first. The short-range classes add a number from 1 to 251 that follows the patch.
SPREAD, GRID, TRANSPOSE, POSITIONS, REMOTE_COMPUTE, FORCES, POTENTIAL, HOME_COMPUTE = (
    512,
    513,
    514,
    768,
    3072,
    3328,
    3584,
    3840,
)
PROXY_FAN_OUT = 4  # of the tree that carries a patch's positions


class Step:
    """Writes the step for the system as it is placed at step number `now`."""

    def __init__(self, system: System, kernels: Kernels, codec: Codec, now: float) -> None:
        self.system, self.kernels, self.codec, self.now = system, kernels, codec, now
        self.urgency = (np.arange(system.grid.count) % 251 + 1).astype(np.int32)

    def __call__(self, program: Program) -> None:
        system = self.system
        self.program, self.kind = program, kinds(system.settings, program.steps)
        flops = system.atoms * system.settings.integrate_flops
        integrate = program.entry(system.patches, "integrate", self.kernels.atoms, times=flops / MEGA)
        publish = program.entry(system.patches, "send positions")
        program.after(integrate, publish)
        if self.kind.migration.any():
            self._migration(integrate, publish)
        self._short_range(integrate, publish)
        if self.kind.pme.any():
            self._long_range(integrate, publish)
        self._energies(integrate)

    def _migration(self, integrate: Entry, publish: Entry) -> None:
        """A patch hears from all 26 neighbours before it goes on. Its lists for one PE travel together."""
        system, program, when = self.system, self.program, self.kind.migration
        times = system.atoms * costs.MIGRATION_FLOPS / MEGA
        sort = program.entry(system.patches, "find migrants", self.kernels.atoms, times=times, when=when)
        program.after(integrate, sort)
        neighbours = migration_neighbours(system.grid)
        source, target = np.nonzero(neighbours >= 0)[0], neighbours[neighbours >= 0]
        if not len(source):
            return
        parcels = data_copies(source, system.patches.pe[target])
        lists = system.atoms[source] * costs.MIGRANTS * costs.MIGRANT_BYTES / 26
        arrive = program.entry(Chares("migrants", parcels.pe, pics_class=SHORT_RANGE), "arrive", when=when)
        program.deliver(sort, arrive, parcels.datum, nbytes=HEADER_BYTES + np.bincount(parcels.of_read, lists))
        program.after(arrive, publish, parcels.of_read, target)

    def _short_range(self, integrate: Entry, publish: Entry) -> None:
        """Positions go to a proxy on each PE that computes with them, and each proxy returns one sum of forces."""
        system, program, kind, computes = self.system, self.program, self.kind, self.system.computes
        home, pe, (first, second) = system.patches.pe, computes.chares.pe, computes.reads.T
        pair, upstream = np.flatnonzero(first != second).astype(np.int32), upstream_patches(system.grid)
        spanner = np.nonzero(upstream >= 0)[0]
        reads = [first, second[pair], upstream[upstream >= 0]]
        held = data_copies(np.concatenate(reads), np.concatenate([pe, pe[pair], system.base[spanner]]))
        of_first, of_second, of_spanner = np.split(held.of_read, np.cumsum([len(first), len(pair)]))

        proxies, urgency = Chares("proxy", held.pe, pics_class=SHORT_RANGE), self.urgency[held.datum]
        remote = held.pe != home[held.datum]
        receive = program.entry(proxies, "receive positions", priority=POSITIONS + urgency)
        reply = program.entry(proxies, "send forces", priority=POSITIONS)
        codec = self.codec if system.settings.compress_short else None
        program.multicast(
            publish,
            receive,
            held.datum,
            nbytes=HEADER_BYTES + costs.POSITION_BYTES * system.atoms,
            fan_out=PROXY_FAN_OUT if system.grid.count <= system.pes / 4 else None,
            scale=np.where(kind.migration, costs.MIGRATING_POSITION_BYTES / costs.POSITION_BYTES, 1),
            codec=codec,
        )
        if not kind.nonbonded.all():  # a proxy answers even in a step in which nothing reads it
            program.after(receive, reply)

        priority = np.where(remote, REMOTE_COMPUTE, HOME_COMPUTE).astype(np.int32) + urgency
        priority, second_priority = priority[of_first], priority[of_second]
        priority[pair] = np.minimum(priority[pair], second_priority)
        count = computes.nonbonded
        flops = computes.fixed + computes.divisible
        if system.settings.load_drift:
            flops[:count] *= system.drift(self.now)[first[:count]]
        nonbonded = program.entry(
            computes.chares,
            "nonbonded",
            self.kernels.pairs,
            times=flops[:count] / MEGA,
            owner=np.arange(count),
            when=kind.nonbonded,
            scale=nonbonded_scale(system.settings, program.steps),
            priority=priority[:count],
        )
        bonded = program.entry(
            computes.chares,
            "bonded",
            self.kernels.atoms,
            times=flops[count:] / MEGA,
            owner=np.arange(count, len(pe)),
            priority=priority[count:],
        )
        spanning = program.entry(
            Chares("spanning compute", system.base, pics_class=SHORT_RANGE),
            "bonded",
            self.kernels.atoms,
            times=system.spanning_flops / MEGA,
            priority=REMOTE_COMPUTE,
        )
        for entry, index, proxy in (
            (nonbonded, None, of_first[:count]),
            (nonbonded, pair, of_second),
            (bonded, None, of_first[count:]),
            (spanning, spanner, of_spanner),
        ):
            program.after(receive, entry, proxy, index)
            program.after(entry, reply, index, proxy)

        atoms = system.atoms[held.datum]
        program.send(
            reply,
            integrate,
            None,
            held.datum,
            nbytes=HEADER_BYTES + costs.FORCE_BYTES * atoms,
            scale=np.where(kind.pme & (system.settings.pme_frequency > 1), 2, 1),
            later=1,
            unpack=self.kernels.atoms,
            times=atoms * remote * (costs.FORCE_FLOPS / MEGA),
            priority=FORCES + urgency,
            codec=codec,
        )

    def _long_range(self, integrate: Entry, publish: Entry) -> None:
        """Charges go to the grid, through the transposes and back, and return as potential."""
        system, program, when = self.system, self.program, self.kind.pme
        assert system.layout
        codec, work = self.codec if system.settings.compress_long else None, self.kernels.grid
        splines = system.atoms * (costs.SPLINE_FLOPS + costs.SPLINE_POINT_FLOPS * system.settings.pme_order**3) / MEGA
        charges = Chares("PME compute", system.patches.pe, pics_class=LONG_RANGE)
        spread = program.entry(charges, "spread", self.kernels.atoms, times=splines, when=when, priority=SPREAD)
        gather = program.entry(
            charges, "gather", self.kernels.atoms, times=splines, when=when, priority=HOME_COMPUTE + self.urgency
        )
        program.after(publish, spread)
        program.after(gather, integrate, later=1)

        # A PE sends one message to each pencil, for all its patches.
        hosts, host = np.unique(system.patches.pe, return_inverse=True)
        managers = Chares("PME manager", hosts, pics_class=LONG_RANGE)
        submit = program.entry(managers, "send charges", when=when, priority=SPREAD)
        collect = program.entry(managers, "collect potential", when=when, priority=POTENTIAL)
        program.after(spread, submit, None, host)
        program.after(collect, gather, host, None)
        overlaps, stages = patch_overlaps(system.settings, system.grid, system.layout), system.layout.stages()
        parcels = data_copies(overlaps.pencil, host[overlaps.patch])
        whole = 2 * stages[0].points[parcels.datum]
        points = np.minimum(np.bincount(parcels.of_read, overlaps.points), whole)
        nbytes = HEADER_BYTES + np.minimum(np.bincount(parcels.of_read, overlaps.bytes), 4 * whole)

        def transform(chares: Chares, name: str, flops: np.ndarray, priority: int) -> Entry:
            return program.entry(chares, name, work, times=flops / MEGA, when=when, priority=priority)

        def exchange(source: Entry, target: Entry, ends: tuple, nbytes: Any, points: Any, priority: int) -> None:
            # Each sender starts with another receiver, or all would wait for the same one.
            order = np.argsort((ends[1] * (len(source) / len(target)) - ends[0]) % len(source), kind="stable")
            nbytes, points = (np.broadcast_to(value, len(order))[order] for value in (nbytes, points))
            times = points * (costs.GRID_POINT_FLOPS / MEGA)
            program.send(
                source,
                target,
                ends[0][order],
                ends[1][order],
                nbytes=nbytes,
                unpack=work,
                times=times,
                priority=priority,
                codec=codec,
            )

        outer = list(zip(system.pme[:-1], stages[:-1], strict=True))
        forward = [transform(chares, "forward FFT", stage.fft_flops, GRID) for chares, stage in outer]
        backward = [transform(chares, "backward FFT", stage.fft_flops, GRID) for chares, stage in outer]
        # The innermost stage transforms both ways, with the reciprocal sum in between.
        middle = transform(
            system.pme[-1], "convolve", 2 * stages[-1].fft_flops + costs.CONVOLUTION_FLOPS * stages[-1].points, GRID
        )
        exchange(submit, forward[0], (parcels.pe, parcels.datum), nbytes, points, GRID)
        exchange(backward[0], collect, (parcels.datum, parcels.pe), nbytes, points, POTENTIAL)
        down, up = pairwise([*forward, middle]), pairwise([*backward, middle])
        for transpose, (sender, receiver), (returned, returner) in zip(
            system.layout.transposes(), down, up, strict=True
        ):
            ends, size = transpose.messages(), (HEADER_BYTES + transpose.bytes, transpose.bytes / 4)
            exchange(sender, receiver, ends, *size, TRANSPOSE)
            exchange(returner, returned, ends[::-1], *size, TRANSPOSE)

    def _energies(self, integrate: Entry) -> None:
        """Energies are reduced behind the steps. A barostat answers once in each PME period, and the patches wait."""
        system, program = self.system, self.program
        controller = program.entry(Chares("controller", np.zeros(1, np.int32)), "energies", background=True)
        program.reduce(integrate, controller, nbytes=costs.ENERGY_BYTES)
        when = program.steps % system.settings.pme_frequency == system.settings.pme_frequency // 2
        if system.settings.barostat != "none" and when.any():
            rescale = program.entry(system.patches, "rescale cell", when=when, background=True)
            program.multicast(controller, rescale, nbytes=HEADER_BYTES)
            program.after(rescale, integrate, later=1)
