"""Your own MPI program as a workload: 2D heat flow on strips of rows, with a halo that may be several rows deep.

simhpc run examples/heat_mpi.py --machine examples/my_cluster.toml --cores 512
simhpc steer examples/heat_mpi.py --machine examples/my_cluster.toml --cores 512
"""

from simhpc import ControlPoint, Stencil, Stream, Work

SETTINGS = {"n": 4096, "halo": 1}  # what --set can change
SWEEPS = 24  # in a step


def control_points(settings, cores):
    return [ControlPoint("halo", settings.halo, values=[1, 2, 3, 4, 6, 8, 12], effect="MESSAGESIZE")]


def mpi(comm, settings):
    n, halo = settings.n, settings.halo
    up, down = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size  # arrays: this runs once for all ranks
    rows = n / comm.size + halo - 1  # a deep halo saves messages, but its rows are computed twice
    sweep = Work(flops=5 * n * rows, accesses=[Stencil((n, rows + 2)), Stream(8 * n * rows, mode="write")])

    with comm.steps(1000):
        with comm.loop(SWEEPS // halo):
            with comm.region("exchange"):
                comm.sendrecv(up, 8 * n * halo, down)
                comm.sendrecv(down, 8 * n * halo, up)
            comm.call("sweep", sweep, calls=halo)
        with comm.region("residual"):
            comm.allreduce(8)
