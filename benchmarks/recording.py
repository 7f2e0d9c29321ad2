"""What recordings and skeletons cost, and how true a recording is. It needs Open MPI.

python benchmarks/recording.py                      with the program recording.c beside this
python benchmarks/recording.py mpirun -n 2 ./app    with your own
"""

import os
import re
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import simhpc
from simhpc.formats.recording import NONE, Transfer
from simhpc.formats.recording.folder import read_recording
from simhpc.studies.record.launch import YIELDING

REPEATS = 5
MONITORING = {"enable": "2", "enable_output": "3"}  # 2 keeps the program's messages apart from those of collectives


def printed(command: list[str], folder: Path, *, recorded: bool) -> str:
    with open(folder / "printed", "w") as file:
        if recorded:
            simhpc.record(command, out=folder / "r", overwrite=True, stdout=file)
        else:
            subprocess.run(command, stdout=file, check=True)
    return (folder / "printed").read_text()


def by_grain(program: str, folder: Path) -> None:
    """On one rank, which never waits. The least CPU time of several runs is the one that others disturb least."""
    for steps, rounds in (100, 3_000_000), (1000, 300_000), (10_000, 30_000), (50_000, 3000):
        command = ["mpirun", "-n", "1", program, str(steps), str(rounds)]
        times = []
        for _ in range(REPEATS):
            work, plain = (float(printed([*command, exchanges], folder, recorded=False)) for exchanges in "01")
            slowed = float(printed([*command, "1"], folder, recorded=True))
            times.append((work, plain, slowed, read_recording(folder / "r").compute_s))
        work, plain, slowed, kept = np.min(times, axis=0)
        print(
            f"{work / steps / 3 * 1e6:7.1f} us of compute for each call: slowed by {slowed / plain - 1:.1%}, or "
            f"{(slowed - plain) / steps / 3 * 1e6:.1f} us a call; recorded compute {kept / work - 1:+.1%}",
            flush=True,
        )


def by_length(program: str, folder: Path) -> None:
    for steps in 1, 10_000, 100_000:  # the first loads the kernels
        marks = [time.process_time()]
        command = ["mpirun", "--oversubscribe", "-n", "8", program, str(steps), "100", "1"]
        result = simhpc.record(command, out=folder / "r", overwrite=True, stdout=subprocess.DEVNULL)
        marks.append(time.process_time())
        simhpc.run(folder / "r", machine="cluster")
        marks.append(time.process_time())
        packing, replay = np.diff(marks)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"{result.calls:,} calls: {result.stored_bytes / result.calls:.1f} B each, packed in {packing:.1f} s, "
            f"replayed in {replay:.1f} s; {peak:.2f} GiB so far",
            flush=True,
        )


def skeletons(program: str, folder: Path) -> None:
    for steps in 10, 5000, 20_000, 80_000:  # the first loads the kernels
        calls, recordings = 0, [folder / f"r{ranks}" for ranks in (3, 4, 6)]
        for out in recordings:
            command = ["mpirun", "--oversubscribe", "-n", out.name[1:], program, str(steps), "100", "1"]
            calls += simhpc.record(command, out=out, overwrite=True, stdout=subprocess.DEVNULL).calls
        start = time.process_time()
        simhpc.skeleton(recordings)
        seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"a skeleton of {calls:,} calls: built and checked in {seconds:.1f} s; {peak:.2f} GiB so far", flush=True)


def own_program(command: list[str], folder: Path) -> None:
    """The slow-down is in the CPU time of all the command's processes, so it includes their waiting."""

    def cpu_seconds(recorded: bool) -> float:
        printed(["bash", "-c", f'"$@"; times > {folder}/times', "bash", *command], folder, recorded=recorded)
        parts = re.findall(r"(\d+)m([\d.]+)s", (folder / "times").read_text())
        return sum(60 * int(minutes) + float(seconds) for minutes, seconds in parts)

    plain, slowed = np.min([(cpu_seconds(False), cpu_seconds(True)) for _ in range(REPEATS)], axis=0)
    for name, value in (MONITORING | {"filename": f"{folder}/sent"}).items():
        os.environ[f"OMPI_MCA_pml_monitoring_{name}"] = value
    printed(command, folder, recorded=True)
    recording = read_recording(folder / "r")
    ours, theirs = np.zeros((2, recording.ranks, recording.ranks, 2), np.int64)  # bytes and messages, by pair
    for rank, (_, messages, _) in enumerate(recording.by_rank):
        sends = messages[(messages["transfer"] < Transfer.RECEIVE) & (messages["peer"] != NONE)]
        np.add.at(ours[rank], sends["peer"], np.column_stack([sends["nbytes"], np.ones(len(sends), int)]))
        text = (folder / f"sent.{rank}.prof").read_text()
        for peer, *counts in re.findall(r"^E\s\d+\s(\d+)\s(\d+) bytes\s(\d+) msgs", text, re.MULTILINE):
            theirs[rank, int(peer)] = list(map(int, counts))
    calls = sum(len(own.calls) for own in recording.by_rank)
    print(
        f"{plain:.1f} s, with {recording.compute_s / calls * 1e6:,.0f} us of compute for each call: slowed by "
        f"{slowed / plain - 1:.1%}; {ours[..., 1].sum():,} messages, and {(ours != theirs).any(axis=2).sum()} pairs "
        "of ranks that differ from Open MPI's monitoring"
    )


if __name__ == "__main__":
    os.environ |= YIELDING
    with TemporaryDirectory() as name:
        if sys.argv[1:]:
            own_program(sys.argv[1:], Path(name))
        else:
            source, program = Path(__file__).with_suffix(".c"), f"{name}/steps"
            subprocess.run(["mpicc", "-O2", "-g", source, "-o", program], check=True)
            by_grain(program, Path(name))
            skeletons(program, Path(name))
            by_length(program, Path(name))
