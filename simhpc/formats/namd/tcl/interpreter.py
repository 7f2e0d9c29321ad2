"""A subset of Tcl that can only compute: it starts no program, writes no file and reads no environment variable.

Whatever it cannot work out becomes an `Unknown`, which spreads to everything computed from it. Where a condition is
unknown, every branch runs "in doubt": what a branch sets is unknown afterwards.
"""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from simhpc.errors import InputError
from simhpc.files import MB
from simhpc.formats.namd.tcl.expr import Expression, Operation, apply, normal_form, parse_expression, truth
from simhpc.formats.namd.tcl.library import MAX_VALUE, PURE_COMMANDS
from simhpc.formats.namd.tcl.syntax import (
    Braced,
    Command,
    Parser,
    Part,
    Source,
    TclError,
    Unknown,
    Value,
    Variable,
    split_list,
)

MAX_FILE_MB = 2
MAX_STEPS = 300_000  # commands and operators; long texts count extra
MAX_DEPTH = 64
UNCOVERED = (ArithmeticError, LookupError, TypeError, ValueError)


class Call(NamedTuple):
    """A command that is not Tcl's, and so is the host program's."""

    words: list[Value]
    command: Command
    doubt: Unknown | None  # why it may not run at all
    late: bool  # start-up may have ended before it


@dataclass
class Trace:
    """What a script did, up to the first command that ends its start-up."""

    source: Source
    folder: Path  # where relative paths start
    calls: list[Call] = field(default_factory=list)
    files: set[str] = field(default_factory=set)  # those that it sourced
    gaps: list[str] = field(default_factory=list)  # code that could not be followed, and so may set anything
    end: Command | None = None  # the first top-level command within which start-up may end


class Jump(Exception):
    """return, break, continue or stop."""

    def __init__(self, kind: str, value: Value = ""):
        self.kind, self.value = kind, value


Scope = dict[str, Value]


@dataclass
class Frame:
    variables: Scope = field(default_factory=dict)
    links: dict[str, tuple[Scope, str]] = field(default_factory=dict)  # made by global and upvar


def read_script(path: Path) -> str:
    """The text of a script, from which every byte can be recovered."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InputError(f"{path} is not a regular file")
        if size > MAX_FILE_MB * MB:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_MB} MB for a configuration")
        with path.open("rb") as file:
            text = file.read(size).decode(errors="surrogateescape")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


class Interpreter:
    def __init__(
        self, path: Path, text: str, builtins: dict[str, Callable[..., Value]], stop_at: Collection[str]
    ) -> None:
        self.trace = Trace(Source(text, str(path)), path.parent)
        self.builtins, self.stop_at = builtins, stop_at
        self.script_name = path.name
        self.frames = [Frame()]
        self.procedures: dict[str, Callable[..., Value]] = {}
        # Why the current command may not run: an unknown branch, or a jump that such a branch may have taken.
        self.doubts: dict[str, Unknown | None] = {"branch": None, "return": None, "loop": None}
        self.unknowns = 0
        self.command: Command | None = None
        self._outermost: Command | None = None
        self._steps = self._depth = 0
        self._scripts: dict[tuple[Source, int], list[Command]] = {}
        self._expressions: dict[tuple[Source, int], Expression] = {}

    def run(self) -> Trace:
        source = self.trace.source
        parser = Parser(source, 0, len(source.text))
        try:
            while command := parser.command():
                self._outermost = command
                self._execute(command)
                if self.doubts["return"]:
                    self.mark_end()
        except Jump:
            self.mark_end()
        except TclError as error:
            raise InputError(f"{error.where or self.where}: {error}") from None
        except RecursionError:
            raise self._too_deep() from None
        return self.trace

    def mark_end(self) -> None:
        self.trace.end = self.trace.end or self._outermost

    @property
    def where(self) -> str:
        return self.command.where if self.command else self.trace.source.name

    @property
    def doubt(self) -> Unknown | None:
        return self.doubts["branch"] or self.doubts["return"] or self.doubts["loop"]

    def unknown(self, reason: str) -> Unknown:
        self.unknowns += 1
        return Unknown(f"{self.where} {reason}")

    def gap(self, reason: str) -> Unknown:
        unknown = self.unknown(reason)
        self.trace.gaps.append(unknown.reason)
        return unknown

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise InputError(
                f"{self.where}: still not started after the limit of {MAX_STEPS:,} Tcl steps; "
                "check for an endless loop, or use the run's log instead"
            )

    def _too_deep(self) -> InputError:
        return InputError(
            f"{self.where}: Tcl nests deeper than the limit of {MAX_DEPTH} levels; "
            "check for a file that sources itself or a procedure that calls itself"
        )

    # Variables

    def locate(self, name: str, level: int = -1) -> tuple[Scope, str]:
        frame = self.frames[0 if name.startswith("::") else level]
        array, bracket, key = name.removeprefix("::").partition("(")
        scope, array = frame.links.get(array, (frame.variables, array))
        return scope, array + bracket + key

    def get(self, name: str) -> Value:
        scope, name = self.locate(name)
        if name in scope:
            return scope[name]
        if name.startswith("env("):
            return self.unknown(f"uses ${name[:60]}, and the environment is not read")
        return self.unknown(f"uses ${name[:60]}, which is not set")

    def set(self, name: str, value: Value) -> Value:
        if isinstance(value, str):
            self._check_size(len(value))
            self.spend(len(value) // 2000)
        scope, name = self.locate(name)
        if self.doubt and scope.get(name) != value:
            value = self.doubt
        scope[name] = value
        return value

    def _check_size(self, size: int) -> None:
        if size > MAX_VALUE:
            raise InputError(f"{self.where}: a Tcl value is longer than the limit of {MAX_VALUE:,} characters")

    # Scripts

    def evaluate(self, script: Value) -> Value:
        if isinstance(script, Unknown):
            return self.gap("runs a script that could not be worked out")
        self.spend(1)
        parser = self._parser(script)
        key = (parser.source, parser.at)
        if key not in self._scripts:
            self.spend(len(script) // 10)
            self._scripts[key] = list(iter(parser.command, None))
        return self.execute_all(self._scripts[key])

    def _parser(self, text: str) -> Parser:
        if isinstance(text, Braced):
            return Parser(text.source, text.start, text.end)
        return Parser(Source(text, self.where, computed=True), 0, len(text))

    def execute_all(self, commands: Iterator[Command] | list[Command]) -> Value:
        if self._depth >= MAX_DEPTH:
            raise self._too_deep()
        caller = self.command
        result: Value = ""
        self._depth += 1
        try:
            for command in commands:
                result = self._execute(command)
        except TclError as error:
            error.where = error.where or self.where
            raise
        finally:
            self._depth -= 1
            self.command = caller
        return result

    def maybe(self, doubt: Unknown, action: Callable[[], object]) -> None:
        """Do something that a real run may or may not do."""
        before = self.doubts["branch"]
        self.doubts["branch"] = before or doubt
        try:
            action()
        except Jump as jump:
            if jump.kind == "stop":
                self.mark_end()
            else:
                self.doubts["return" if jump.kind == "return" else "loop"] = doubt
        except TclError:
            pass  # a run that works does not come this way
        finally:
            self.doubts["branch"] = before

    @contextlib.contextmanager
    def ends_doubt(self, kind: str) -> Iterator[None]:
        """A loop, procedure or file: a jump that may have happened inside it makes no difference after it."""
        before = self.doubts[kind]
        try:
            yield
        finally:
            self.doubts[kind] = before

    def _execute(self, command: Command) -> Value:
        self.command = command
        words: list[Value] = []
        for word in command.words:
            value = self._substitute(word.parts)
            if isinstance(value, str):
                self.spend(len(value) // (20 if word.expand else 200))
            words += split_list(value) if word.expand and isinstance(value, str) else [value]
        self.spend(1 + len(words) // 4)
        name, *arguments = words or [""]
        if isinstance(name, Unknown):
            assigned = command.words[0].parts[0]
            if not (isinstance(assigned, str) and (keyword := re.match(r"[\w-]+=", assigned))):
                return self.gap("runs a command whose name could not be worked out")
            name, arguments = keyword[0], [name, *arguments]  # keyword=$unknown
        name = name.removeprefix("::")
        if name in self.procedures:
            return self.procedures[name](*arguments)
        if name in self.stop_at:
            raise Jump("stop")
        subcommand = f"{name} {arguments[0]}" if arguments and name in ("string", "file") else name
        if subcommand in PURE_COMMANDS:
            return self.compute(name, PURE_COMMANDS[subcommand], arguments[subcommand != name :])
        if name in self.builtins:
            return self.builtins[name](self, arguments)
        self.trace.calls.append(Call([name, *arguments], command, self.doubt, self.trace.end is not None))
        return self.unknown("uses a command that only a real run can answer")

    def compute(self, name: str, function: Callable[..., str | int], arguments: Sequence[Value]) -> Value:
        for argument in arguments:
            if isinstance(argument, Unknown):
                return argument
            self.spend(len(argument) // 20)
        try:
            return str(function(*arguments))
        except UNCOVERED:
            return self.unknown(f"uses {name} in a way that fails or is outside the Tcl subset")

    def _substitute(self, parts: list[Part]) -> Value:
        values: list[Value] = []
        for part in parts:
            if isinstance(part, str):
                values.append(part)
            elif not isinstance(part, Variable):
                values.append(self.execute_all(part))
            elif part.key is None:
                values.append(self.get(part.name))
            else:
                key = self._substitute(part.key)
                values.append(key if isinstance(key, Unknown) else self.get(f"{part.name}({key})"))
        if len(values) == 1:
            return values[0]
        self.spend(len(values) // 4)
        texts = [value for value in values if isinstance(value, str)]
        if len(texts) < len(values):
            return next(value for value in values if isinstance(value, Unknown))
        self._check_size(size := sum(map(len, texts)))
        self.spend(size // 2000)
        return "".join(texts)

    # Expressions

    def expression(self, text: Value) -> Value:
        if isinstance(text, Unknown):
            return text
        parser = self._parser(text)
        key = (parser.source, parser.at)
        if key not in self._expressions:
            self.spend(1 + len(text) // 4)
            try:
                self._expressions[key] = parse_expression(parser)
            except ValueError:
                return self.unknown("has an expression that is malformed or outside the Tcl subset")
        value = self._reduce(self._expressions[key])
        return value if isinstance(value, Unknown) else normal_form(value)

    def condition(self, text: Value) -> bool | Unknown:
        return self._truth(self.expression(text))

    def _truth(self, value: Value) -> bool | Unknown:
        try:
            return value if isinstance(value, Unknown) else truth(value)
        except ValueError:
            return self.unknown("has a condition that is neither true nor false")

    def _reduce(self, node: Expression) -> Value:
        if not isinstance(node, Operation):
            value = self._substitute(node)
            self.spend(len(value) // 200 if isinstance(value, str) else 0)
            return value
        self.spend(1)
        if node.name not in ("&&", "||", "?"):
            return self.compute("expr", lambda *known: apply(node.name, *known), [*map(self._reduce, node.operands)])
        first = self._truth(self._reduce(node.operands[0]))
        deciding = node.name == "||"
        if isinstance(first, Unknown):
            rest: list[bool | Unknown] = []
            self.maybe(first, lambda: rest.extend(self._truth(self._reduce(other)) for other in node.operands[1:]))
            return str(int(deciding)) if node.name != "?" and rest == [deciding] else first
        if node.name == "?":
            return self._reduce(node.operands[1 if first else 2])
        result = first if first == deciding else self._truth(self._reduce(node.operands[1]))
        return result if isinstance(result, Unknown) else str(int(result))

    def path(self, name: str) -> Path:
        return file_at(self.trace.folder, name)


def file_at(folder: Path, name: str) -> Path:
    """The file that a script means by `name`."""
    return folder / (name[:4096] if name.isprintable() else ascii(name[:200]))  # safe to open and to print
