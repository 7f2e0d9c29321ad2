"""Building our small programs, and recording them under each MPI that is installed."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import simhpc
from simhpc.formats.recording.folder import read_recording

PROGRAMS = Path(__file__).with_name("programs")
LIBRARIES = ["openmpi", "mpich"]
_OPTIONS = {"openmpi": ["--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"], "mpich": []}
_COMPILERS = {".c": "mpicc", ".cpp": "mpicxx", ".f90": "mpif90"}


def tool(name, library):
    """Debian tells the libraries' programs apart by their endings."""
    return shutil.which(f"{name}.{library}") or pytest.skip(f"{name}.{library} is not installed")


def build(source, folder, *flags, library="openmpi"):
    program = folder / f"{Path(source).stem}{len(os.listdir(folder))}"
    compiler = tool(_COMPILERS[Path(source).suffix], library)
    subprocess.run([compiler, "-w", "-pthread", *flags, PROGRAMS / source, "-o", program], cwd=folder, check=True)
    return program


def mpirun(ranks, *command, library="openmpi"):
    return [tool("mpirun", library), *_OPTIONS[library], "-n", ranks, *command]


def recorded(command, out):
    """The recording, and what the program printed."""
    with open(f"{out}.txt", "w") as printed:
        assert simhpc.record(command, out=out, stdout=printed).status == 0
    return read_recording(out), Path(f"{out}.txt").read_text()
