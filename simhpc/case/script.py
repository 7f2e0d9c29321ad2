"""A user's own Python file: running it, tracing mistakes to its lines, and noticing when its imports change."""

import inspect
import linecache
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from simhpc.errors import InputError
from simhpc.files import file_sha256
from simhpc.results.documents import digest


class Script(NamedTuple):
    """It holds the file's text, so that a worker on another host can run it."""

    path: Path
    text: str

    def run(self) -> ModuleType:
        """A new module each time, so that no run sees what an earlier one left in it."""
        module = ModuleType(f"simhpc_workload_{self.path.stem}")
        module.__file__ = file = str(self.path.resolve())
        sys.modules[module.__name__] = module  # dataclasses and pydantic look a class's module up
        linecache.cache[file] = len(self.text), None, self.text.splitlines(keepends=True), file
        with self.blame():
            exec(compile(self.text, file, "exec"), module.__dict__)
        return module

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Run the user's code. Its mistakes are reported with their line, and what it prints goes to stderr."""
        try:
            with redirect_stdout(sys.stderr):
                yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename == str(self.path.resolve())]
            if own:
                text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                raise InputError(f"{self.path}, line {own[-1].lineno}: {text}\n    {own[-1].line}") from error
            if isinstance(error, SyntaxError):
                raise InputError(f"{self.path}, line {error.lineno}: {error.msg}") from error
            raise


def imports_digest(module: ModuleType) -> str | None:
    """A digest of the user's own modules that this one imports at its top, if there are any."""
    files: set[str] = set()
    _add_own_files(module, files)
    files.discard(str(module.__file__))
    return digest(*sorted(map(file_sha256, files))) if files else None


def _add_own_files(module: ModuleType, files: set[str]) -> None:
    file = getattr(module, "__file__", None)
    if not file or file in files or module.__name__.partition(".")[0] in ("simhpc", "__main__"):
        return
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    if not Path(file).is_file() or any(Path(file).is_relative_to(folder) for folder in installed):
        return
    files.add(file)
    # Constants taken with `from x import` don't know their module, so the names in the code count too.
    names = compile(Path(file).read_bytes(), file, "exec").co_names if file.endswith(".py") else ()
    for imported in [*map(inspect.getmodule, list(vars(module).values())), *map(sys.modules.get, names)]:
        if imported:
            _add_own_files(imported, files)
