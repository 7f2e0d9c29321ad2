"""The error of each shortcut for MPI programs against the full run, at sizes where that is affordable.

The limits are lowered so that a shortcut goes as far as it does in a large run. It takes a CPU minute.
"""

from unittest.mock import patch

from simhpc.apps.npb import cg, ft, mg
from simhpc.machine.allocation import allocate
from simhpc.machine.description import load_machine
from simhpc.program import collectives
from simhpc.runtime.job import Job
from simhpc.runtime.mpi import plan, run_mpi, segments

LARGE, ALL_OF_TSUBAME = 65_536, 15_120


def alltoall(comm, nbytes):
    comm.alltoall(nbytes)


def allgather(comm, nbytes):
    comm.allgather(nbytes)


CASES = [
    ("CG class C", cg.mpi, cg.Settings(**{"class": "C"}), "bgq", 4096, 8, LARGE),
    ("CG class C", cg.mpi, cg.Settings(**{"class": "C"}), "tsubame3", 1024, 8, LARGE),
    ("MG class C", mg.mpi, mg.Settings(**{"class": "C"}), "bgq", 2048, 8, LARGE),
    ("FT class C", ft.mpi, ft.Settings(**{"class": "C"}), "bgq", 1024, 8, LARGE),
    ("Allgather of 1 KiB", allgather, 1024, "tsubame3", 2048, None, LARGE),
    ("Allgather of 128 KiB", allgather, 131_072, "bgq", 1024, None, LARGE),
    ("Alltoall of 2 KiB", alltoall, 2048, "bgq", 2048, None, LARGE),
    ("Alltoall of 2 KiB", alltoall, 2048, "tsubame3", 2048, None, LARGE),
    ("Alltoall of 64 KiB", alltoall, 65_536, "bgq", 1024, None, LARGE),
    ("Alltoall of 128 KiB", alltoall, 131_072, "tsubame3", 1024, None, ALL_OF_TSUBAME),
    ("Alltoall of 128 KiB", alltoall, 131_072, "tsubame3", 1024, None, LARGE),
]


def main():
    print("| Program | Machine | Ranks | Cut as on | Messages simulated | Error of the time |")
    print("|---|---|---|---|---|---|")
    for name, program, settings, machine, ranks, steps, like in CASES:
        allocation = allocate(load_machine(machine).changed({"mpi.noise": 0}), ranks)
        scale = ranks / like
        whole, short = Job(allocation, steps=steps, shortcuts=False), Job(allocation, steps=steps)
        expected = run_mpi(whole, program, settings).time_s
        with (
            patch.object(plan, "LOOP_EFFORT", plan.LOOP_EFFORT * scale),
            patch.object(plan, "NESTED_EFFORT", plan.NESTED_EFFORT * scale),
            patch.object(segments, "SEGMENT_SIZE", segments.SEGMENT_SIZE * scale),
            patch.object(collectives, "SAMPLED_MESSAGES", int(collectives.SAMPLED_MESSAGES * scale)),
        ):
            error = run_mpi(short, program, settings).time_s / expected - 1
        share = short.simulated_messages / whole.simulated_messages
        print(f"| {name} | {machine} | {ranks:,} | {like:,} | {share:.0%} | {error:+.1%} |", flush=True)


if __name__ == "__main__":
    main()
