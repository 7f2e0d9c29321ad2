"""A user's own Python file: running it, and tracing mistakes to its lines."""

import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType

from simhpc.case.script_files import ScriptFiles
from simhpc.errors import InputError


class Script:
    """It holds the file's text, so that a worker on another host can run it."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        self._file = path.resolve()
        self.files = ScriptFiles(self._file)

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        return Script, (self._file, self.text)

    def run(self) -> ModuleType:
        """A new module each time, so that no run sees what an earlier one left in it."""
        module = ModuleType(f"simhpc_workload_{self.path.stem}")
        module.__file__ = file = str(self._file)
        sys.modules[module.__name__] = module  # dataclasses and pydantic look a class's module up
        linecache.cache[file] = len(self.text), None, self.text.splitlines(keepends=True), file
        invalidate_caches()  # a module beside it may be new
        with self.blame():
            exec(compile(self.text, file, "exec"), module.__dict__)
        return module

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Run the user's code. Its mistakes are reported with their line, and what it prints goes to stderr."""
        try:
            with redirect_stdout(sys.stderr), self.files.observed():
                yield
        except MemoryError:
            raise  # whose line asked last says little
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename == str(self._file)]
            if own:
                text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                raise InputError(f"{self.path}, line {own[-1].lineno}: {text}\n    {own[-1].line}") from error
            if isinstance(error, SyntaxError):
                raise InputError(f"{self.path}, line {error.lineno}: {error.msg}") from error
            raise
