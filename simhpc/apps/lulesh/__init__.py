"""A shock hydrodynamics code like LULESH 2.0, with MPI and threads. See docs/reference/lulesh.md.

Its structure follows Karlin, Keasler and Neely, "LULESH 2.0 Updates and Changes", LLNL-TR-641973. The regions have the
names that Caliper gives them, and the settings those of its metadata, so that real profiles match.
"""

from simhpc import Comm, InputError
from simhpc.apps.lulesh.halo import Halo
from simhpc.apps.lulesh.kernels import Kernels
from simhpc.apps.lulesh.materials import region_sizes, repetitions
from simhpc.apps.lulesh.settings import Settings


def ranks_on_an_edge(ranks: int) -> int:
    return round(ranks ** (1 / 3))


def resolve(settings: Settings, cores: int) -> Settings:
    if (edge := ranks_on_an_edge(cores)) ** 3 != cores:
        below = edge if edge**3 < cores else edge - 1
        raise InputError(f"--cores {cores}: lulesh needs a cube of ranks; use {below**3:,} or {(below + 1) ** 3:,}")
    return settings


def cycles(edge: int) -> int:
    """Until the blast ends, on a mesh of so many elements along an edge. The time step shrinks with the elements.

    The curve is fitted to the counts of real runs with edges of 20 to 200, which it meets within 0.2%.
    """
    return round(37.43 * edge - 250 * edge / (edge + 9))


def mpi(comm: Comm, settings: Settings) -> None:
    size, edge = settings.problem_size, ranks_on_an_edge(comm.size)
    elements = region_sizes(comm.size, size**3, settings.num_regions, settings.region_balance)
    kernels = Kernels(comm, settings, elements)
    Halo(comm, edge, size + 1, fields=1).exchange("CommSBN")  # the masses of the nodes
    comm.barrier()
    with comm.steps(min(cycles(edge * size), settings.iterations)), comm.region("lulesh.cycle"):
        with comm.region("TimeIncrement"):
            comm.allreduce(8)
        with comm.region("LagrangeLeapFrog"):
            _advance_nodes(comm, kernels, edge, size)
            _advance_elements(comm, kernels, edge, size, repetitions(settings.num_regions, settings.region_cost))
            with comm.region("CalcTimeConstraintsForElems"):
                kernels.run(kernels.constraints, loops=2 * settings.num_regions)
    comm.reduce(8)


def _advance_nodes(comm: Comm, kernels: Kernels, edge: int, size: int) -> None:
    forces, motion = Halo(comm, edge, size + 1, fields=3), Halo(comm, edge, size + 1, fields=6, downwards=True)
    with comm.region("LagrangeNodal"):
        with comm.region("CalcForceForNodes"):
            forces.post_receives()
            kernels.run(kernels.clear_forces)
            with comm.region("CalcVolumeForceForElems"):
                kernels.run(kernels.stress_terms, loops=2, fresh=4)
                with comm.region("IntegrateStressForElems"):
                    kernels.add_forces(kernels.stress)
                with comm.region("CalcHourglassControlForElems"):
                    kernels.run(kernels.volume_derivatives, fresh=48)
                    with comm.region("CalcFBHourglassForceForElems"):
                        kernels.add_forces(kernels.hourglass_forces)
            forces.exchange("CommSBN")
        motion.post_receives()
        kernels.run(kernels.move_nodes, loops=4)
        motion.exchange("CommSyncPosVel")


def _advance_elements(comm: Comm, kernels: Kernels, edge: int, size: int, evaluations: list[int]) -> None:
    gradients = Halo(comm, edge, size, fields=3, only_faces=True)
    with comm.region("LagrangeElements"):
        with comm.region("CalcLagrangeElements"):
            with comm.region("CalcKinematicsForElems"):
                kernels.run(kernels.kinematics)
            kernels.run(kernels.strain_rates)
        with comm.region("CalcQForElems"):
            gradients.post_receives()
            kernels.run(kernels.velocity_gradients)
            gradients.exchange("CommMonoQ")
            with comm.region("CalcMonotonicQForElems"):
                kernels.run(kernels.viscosity, loops=len(evaluations))
        # No message follows until the next allreduce, so that is where ranks with cheap materials wait.
        with comm.region("ApplyMaterialPropertiesForElems"):
            kernels.run(kernels.limit_volumes)
            with comm.region("EvalEOSForElems", calls=len(evaluations)):
                kernels.run(kernels.gather_state(evaluations), loops=sum(evaluations), fresh=9)
                with comm.region("CalcEnergyForElems", calls=sum(evaluations)):
                    kernels.run(kernels.energy(evaluations), loops=11 * sum(evaluations), fresh=6)
                kernels.run(kernels.store_state, loops=2 * len(evaluations))
        kernels.run(kernels.update_volumes)
