"""A user's own Python code: running it, and tracing mistakes to its lines."""

import linecache
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import invalidate_caches
from pathlib import Path
from types import FrameType, ModuleType

from simhpc.case.script_files import ScriptFiles
from simhpc.errors import InputError


class OwnCode(ABC):
    """A workload's code that is not simhpc's. It can be pickled, so that a worker on another host can run it."""

    name: str
    files: ScriptFiles

    @abstractmethod
    def run(self) -> ModuleType:
        """A module with the names of the workload protocol."""

    @abstractmethod
    def place(self, frame: FrameType) -> str | None:
        """How a message names the code that a frame runs, if it is the user's."""

    @contextmanager
    def blame(self, is_mpi: bool = False) -> Iterator[None]:
        """Run the user's code. Its mistakes are reported with their line, and with a cure if one is known."""
        try:
            with self.files.observed():
                yield
        except MemoryError:
            raise  # whose line asked last says little
        except (Exception, SystemExit) as error:
            own = [(frame, number) for frame, number in traceback.walk_tb(error.__traceback__) if self.place(frame)]
            if own:
                from simhpc.case.cures import cure_for  # It imports both runtimes.

                frame, number = own[-1]
                source = linecache.getline(frame.f_code.co_filename, number).strip()
                text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                lines = f"{self.place(frame)}, line {number}: {text}", source and f"    {source}"
                raise InputError("\n".join(filter(None, [*lines, cure_for(error, is_mpi)]))) from error
            if isinstance(error, SyntaxError):
                raise InputError(f"{self.name}, line {error.lineno}: {error.msg}") from error
            raise


class Script(OwnCode):
    """A Python file, with its text."""

    def __init__(self, path: Path, text: str) -> None:
        self.name, self._text = str(path), text
        self._file = path.resolve()
        self._module_name = f"simhpc_workload_{path.stem}"
        self.files = ScriptFiles(self._file)

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return Script, (self._file, self._text)

    def run(self) -> ModuleType:
        """A new module each time, so that no run sees what an earlier one left in it."""
        module = ModuleType(self._module_name)
        module.__file__ = file = str(self._file)
        sys.modules[module.__name__] = module  # dataclasses and pydantic look a class's module up
        linecache.cache[file] = len(self._text), None, self._text.splitlines(keepends=True), file
        invalidate_caches()  # a module beside it may be new
        with self.blame():
            exec(compile(self._text, file, "exec"), module.__dict__)
        return module

    def place(self, frame: FrameType) -> str | None:
        return self.name if frame.f_code.co_filename == str(self._file) else None

    @contextmanager
    def blame(self, is_mpi: bool = False) -> Iterator[None]:
        """What the file prints goes to stderr, as stdout may hold a command's JSON."""
        with super().blame(is_mpi), redirect_stdout(sys.stderr):
            yield
