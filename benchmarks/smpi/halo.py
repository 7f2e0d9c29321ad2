"""The halo3d exchange in SimGrid's SMPI, on Blue Gene/Q's torus.

It is set up for speed. Our costs of MPI's calls are left out: they would slow SMPI by half, and at 512 ranks add only
2% to its simulated time.

python benchmarks/smpi/halo.py CORES [STEPS]
"""

import contextlib
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from simhpc.apps import halo3d
from simhpc.formats.traces.simgrid.write import hosts_text, platform_text
from simhpc.machine.allocation import allocate
from simhpc.machine.description import load_machine

FOR_SPEED = {
    "smpi/simulate-computation": "no",
    "smpi/privatization": "no",
    "smpi/shared-malloc": "global",
    "smpi/wtime": 0,
    "contexts/stack-size": 64,  # KiB
    "contexts/guard-size": 0,
}


class SmpiCost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_bytes: int
    simulated_s: float


def has_smpi() -> bool:
    return bool(shutil.which("smpicc") and shutil.which("smpirun"))


def run_smpi(cores: int, steps: int = halo3d.STEPS, time_limit: float = 300) -> SmpiCost | None:
    """None if SMPI is not installed, or needs more than `time_limit` seconds. Compiling is not timed."""
    if not has_smpi():
        return None
    machine, settings = load_machine("bgq"), halo3d.Settings.model_validate({})
    allocation, rate = allocate(machine, cores), machine.node.peak_rate
    with TemporaryDirectory() as folder:
        Path(folder, "platform.xml").write_text(platform_text(allocation, rate, software=False))
        Path(folder, "hosts.txt").write_text(hosts_text(allocation))
        source = Path(__file__).resolve().with_name("halo3d.c")
        subprocess.run(["smpicc", "-O2", source, "-o", "halo3d"], cwd=folder, check=True)
        command = [
            *("smpirun", "-np", cores, "-platform", "platform.xml", "-hostfile", "hosts.txt"),
            *(f"--cfg={key}:{value}" for key, value in FOR_SPEED.items()),
            *("./halo3d", *halo3d.grid(cores), steps, settings.bytes, settings.compute * rate, settings.jitter),
        ]
        cpu, start = _childrens_cpu(), time.perf_counter()
        output = _output(list(map(str, command)), folder, time_limit)
        wall, cpu = time.perf_counter() - start, _childrens_cpu() - cpu
    if output is None:
        return None
    if not (found := re.search(r"simulated (\S+) s, peak (\d+) KiB", output)):
        raise RuntimeError(f"SMPI failed:\n{output[-2000:]}")
    return SmpiCost(wall, cpu, int(found[2]) * 1024, float(found[1]))


def _childrens_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _output(command: list[str], folder: str, time_limit: float) -> str | None:
    # smpirun is a shell script, so its whole group must be ended.
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    ) as process:
        try:
            return process.communicate(timeout=time_limit)[0]
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    print(run_smpi(*map(int, sys.argv[1:3])))
