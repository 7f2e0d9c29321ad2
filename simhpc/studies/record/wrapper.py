"""The PMPI wrapper: generated from the table of calls, and built with the user's mpicc on first use."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from simhpc.caches import is_writable, scratch_folder, user_folder
from simhpc.errors import InputError
from simhpc.formats.recording import NONE, Family, Transfer
from simhpc.formats.recording.folder import MAX_EVENTS
from simhpc.results.documents import digest
from simhpc.studies.record.calls import CALLS, LIFE_CYCLE, UNREPRESENTED, Wrapped
from simhpc.studies.record.events import WILDCARD, EventKind

FOLDER_VARIABLE = "SIMHPC_RECORDING"
SPIN_NS = 2000  # a poll that follows another sooner than this has no real work before it
LIBRARY = "libsimhpc-record.so"
_C = Path(__file__).with_name("c")
_FLAGS = ["-std=gnu11", "-Os", "-fPIC", "-shared", "-w", "-pthread"]

_FUNCTION = """
int MPI_{name}({parameters}) {{
    FIND_REAL({name});
    Call call;
    if (!enter(&call, {number}, FAMILY_{family}, CALLER)) return real({arguments});
    {before}
    int error = real({arguments}), errno_of_call = errno;
    if (error) failed(&call);
    else {{ {after} }}
    leave(&call);
    errno = errno_of_call;
    return error;
}}
ALSO_AS_PMPI({name})
"""


def compiler_for(launcher: str, given: str | None) -> str:
    """The mpicc that is installed with a launcher has the same folder and ending, as mpirun.mpich and mpicc.mpich."""
    if given:
        if not (found := shutil.which(given)):
            raise InputError(f"--mpicc {given}: there is no such program")
        return found
    beside = re.sub(r"(mpirun|mpiexec|orterun|prterun)(?=[^/]*$)", "mpicc", launcher)
    if not (found := (beside != launcher and shutil.which(beside)) or shutil.which("mpicc")):
        raise InputError(
            "recording needs the mpicc of the program's MPI, and there is none on the PATH; install it (Debian has "
            "libopenmpi-dev and libmpich-dev), or name it with --mpicc"
        )
    return found


def built_wrapper(mpicc: str) -> tuple[Path, list[str]]:
    """The library, and the names of its functions by their numbers."""
    header = _compile(mpicc, ["-E", "-x", "c", "-"], "#include <mpi.h>\n")
    source, functions = generate(header)
    # Every process of the command loads the wrapper, so it must find its MPI without help.
    linked = re.findall(r"(?<!\S)-L(\S+)", _compile(mpicc, ["-show"], "", may_fail=True))
    flags = [*_FLAGS, *(f"-Wl,-rpath,{folder}" for folder in linked)]
    # The header names its own folder, so each installation of MPI gets its own build.
    key = digest(header, source, flags, os.uname().machine, [path.read_text() for path in sorted(_C.glob("*.h"))])
    library = _cache() / key / LIBRARY
    if not library.is_file():
        try:
            library.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=library.parent) as staging:
                built = Path(staging, LIBRARY)
                _compile(mpicc, [*flags, f"-I{_C}", "-o", str(built), "-x", "c", "-", "-x", "none", "-ldl"], source)
                built.replace(library)
        except OSError as error:
            raise InputError(f"cannot build the recorder in {library.parent}: {error.strerror}") from None
    return library, functions


def _cache() -> Path:
    for folder in user_folder("cache", "simhpc"), scratch_folder():
        if folder and is_writable(folder) and not re.search(r"[\s:]", str(folder)):  # LD_PRELOAD splits at these
            return Path(folder, "record")
    raise InputError("the recorder needs a folder that can be written, with no blank in its path; set XDG_CACHE_HOME")


def _compile(mpicc: str, arguments: list[str], source: str, may_fail: bool = False) -> str:
    try:
        done = subprocess.run([mpicc, *arguments], input=source, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise InputError(f"cannot run {mpicc}: {error.strerror}") from None
    if done.returncode and not may_fail:
        said = "\n".join(done.stderr.strip().splitlines()[:8])
        raise InputError(f"{mpicc} cannot build the recorder; name the MPI's C compiler with --mpicc. It said:\n{said}")
    return done.stdout


def generate(header: str) -> tuple[str, list[str]]:
    """The C source for an MPI with this preprocessed header, and the names of its functions by their numbers."""
    prototypes = dict(re.findall(r"\bint\s+MPI_(\w+)\s*\(([^()]*(?:\([^()]*\)[^()]*)*)\)", header))
    if "Mprobe" not in prototypes:
        raise InputError("recording needs MPI 3.0 or later; name such an MPI's C compiler with --mpicc")
    functions, definitions = [f"MPI_{name}" for name in LIFE_CYCLE], []
    for name, parameters in prototypes.items():
        plain = name.removesuffix("_c")  # MPI 4 has a second form of many calls, with larger counts
        declared = [" ".join(each.split()) for each in parameters.split(",")]
        if call := CALLS.get(plain) or _unrepresented(plain, len(declared)):
            definitions.append(_definition(name, len(functions), call, declared))
            functions.append(f"MPI_{plain}")
    constants = {
        "FOLDER_VARIABLE": f'"{FOLDER_VARIABLE}"',
        **{"NONE": NONE, "WILDCARD": WILDCARD, "MAX_EVENTS": MAX_EVENTS, "SPIN_NS": SPIN_NS},
        **{transfer.name: transfer.value for transfer in Transfer},
        **{f"FAMILY_{family.name}": family.value for family in Family},
        **{f"EVENT_{kind.name}": kind.value for kind in EventKind},
        **{f"FUNCTION_{name}": number for number, name in enumerate(LIFE_CYCLE)},
    }
    defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    return f'{defines}#include "wrapper.h"\n{"".join(definitions)}', functions


def _unrepresented(name: str, parameters: int) -> Wrapped | None:
    if not UNREPRESENTED.fullmatch(name):
        return None
    return Wrapped(name, Family.UNREPRESENTED, " ".join(f"argument{number}" for number in range(parameters)))


def _definition(name: str, number: int, call: Wrapped, declared: list[str]) -> str:
    names = call.parameters.split()
    renamed = (re.sub(r"\w+(?=\s*(\[\s*\])*$)", own, each) for each, own in zip(declared, names, strict=True))
    return _FUNCTION.format(
        name=name,
        number=number,
        family=call.family.name,
        parameters=", ".join(renamed),
        arguments=", ".join(names),
        before=call.before,
        after=call.after if "polled(" in call.after else f"note_call(&call, 0); {call.after}",
    )
