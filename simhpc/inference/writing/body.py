"""The lines for a program's loops, branches, functions and computations."""

import re
from collections.abc import Sequence
from itertools import groupby, takewhile

from simhpc.inference.laws import STEP, bracketed, plus
from simhpc.inference.structure.tree import Branch, Computation, Loop, Part, Statement, parts_in, statements_in
from simhpc.inference.writing.calls import CallWriter
from simhpc.inference.writing.text import MARK, has_words, indented, quoted

Path = tuple[tuple[str, str], ...]  # each function, after the place that it is called from
MOST_REGIONS = 10  # within each other, since Python nests no more than 20 blocks
LONGEST_NAMES = 40  # of two regions on one line


def _common(paths: Sequence[Path]) -> Path:
    return tuple(own[0] for own in takewhile(lambda own: len(set(own)) == 1, zip(*paths, strict=False)))


def _may_be_outside(part: Part) -> bool:
    """A branch, the main loop, or a loop of work and one other loop, as a step is that calls a halo exchange."""
    if not isinstance(part, Loop):
        return isinstance(part, Branch)
    calling = [own for own in part.body if not isinstance(own, Computation)]
    return part.index == STEP or (len(calling) == 1 < len(part.body) and isinstance(calling[0], Loop))


class BodyWriter:
    def __init__(self, calls: CallWriter, statements: Sequence[Statement], may_have_steps: bool) -> None:
        self._calls, self._may_have_steps = calls, may_have_steps
        self._numbers = {statement: str(number) for number, statement in enumerate(statements)}
        self.steps = 0  # the count of the main loop, if that is a setting

    def program(self, body: Sequence[Part]) -> list[str]:
        """The outermost function of a workload is `main` already."""
        return self._body(body, _common([self._path(own) for own in statements_in(body) if own.site.frames])[:1], 0)

    def _path(self, part: Part) -> Path:
        if not isinstance(part, Statement):
            return _common([self._path(own) for own in statements_in([part]) if own.site.frames])
        frames = part.site.frames
        return tuple(zip(("", *(frame.place for frame in frames)), part.site.functions, strict=False))

    def _body(self, body: Sequence[Part], base: Path, regions: int) -> list[str]:
        """A computation is in the innermost function that has both its neighbours. What may be around the call of a
        function or within it is put outside all that it doesn't share with a neighbour."""
        paths = [None if isinstance(part, Computation) else self._path(part) for part in body]

        def path(place: int) -> Path:
            nearest = (
                next((own for own in side if own is not None), base)
                for side in (paths[:place][::-1], paths[place + 1 :])
            )
            if (own := paths[place]) is None:
                return _common(list(nearest))
            if _may_be_outside(body[place]):
                return max((_common([own, other]) for other in nearest), key=len)
            return own

        return self._within([(path(place), part) for place, part in enumerate(body)], base, regions)

    def _within(self, parts: Sequence[tuple[Path, Part]], base: Path, regions: int) -> list[str]:
        lines = []
        for inner, group in groupby(parts, lambda pair: pair[0][len(base) :][:1] if regions < MOST_REGIONS else ()):
            own = list(group)
            if not inner:
                lines += self._parts([part for _, part in own], base, regions)
                continue
            # Of functions that only lead to the next, the first and the last are kept.
            path = _common([path for path, _ in own])
            names = list(dict.fromkeys([inner[0][1], path[-1][1]]))
            names = names[-1:] if len("".join(names)) > LONGEST_NAMES else names
            inside = self._within(own, path, regions + len(names))
            head = f"with {', '.join(f'comm.region({quoted(name)})' for name in names)}:"
            lines += _block(head, inside)
        return lines

    def _parts(self, parts: Sequence[Part], base: Path, regions: int) -> list[str]:
        lines = []
        for _, group in groupby(
            parts, lambda part: self._calls.likeness(part) if isinstance(part, Statement) else part
        ):
            match own := list(group):
                case [Computation(seconds, where, jitter)]:
                    given = {"seconds": seconds, "jitter": jitter, "where": where}
                    lines.append(f"comm.compute({', '.join(f'{key}={law}' for key, law in given.items() if law)})")
                case [Branch(body, condition)]:
                    lines += _block(f"if {condition}:", self._body(body, base, regions))
                case [Loop() as loop]:
                    lines += self._loop(loop, self._body(loop.body, base, regions))
                case _:
                    statements = statements_in(own)
                    numbers = ",".join(self._numbers.get(each, "") for each in statements)
                    lines += [f"{line}{MARK}{numbers}" for line in self._calls.lines(statements)]
        return lines

    def _loop(self, loop: Loop, inside: list[str]) -> list[str]:
        def mentions(law: str, index: str = loop.index) -> bool:
            return bool(re.search(rf"\b(last_)?{index}\b", law))

        parts = list(parts_in(loop.body))
        laws = [law for own in statements_in(loop.body) if not own.failure for law in own.laws.values()]
        laws += [own.count for own in parts if isinstance(own, Loop)]
        tests = list(
            dict.fromkeys(own.condition for own in parts if isinstance(own, Branch) and mentions(own.condition))
        )
        is_plain = loop.is_closed and not any(map(mentions, laws))
        is_main, count = loop.index == STEP and self._may_have_steps, loop.count
        if loop.index == STEP and count.isdigit() and not any(f"][{STEP}]" in law for law in laws):
            self.steps, count = int(count), "settings.iterations"
        if not is_plain:
            head = f"for {loop.index if tests or any(map(mentions, laws)) else '_'} in range({count}):"
        elif tests:
            kind = tests[0] if len(tests) == 1 else f"({', '.join(tests)})"
            head = (
                f"for {loop.index} in iterations(comm, {count}, lambda {loop.index}: {kind}{', main=True' * is_main}):"
            )
        else:
            head = f"with comm.{'steps' if is_main else 'loop'}({count}):"
        return [_without_last(line, loop.index, count) for line in _block(head, inside)]


def _block(head: str, inside: Sequence[str]) -> list[str]:
    """Without its head, if it has nothing but comments."""
    return [head, *indented(inside)] if any(not line.lstrip().startswith("#") for line in inside) else list(inside)


def _without_last(line: str, index: str, count: str) -> str:
    """Laws name the last iteration of a loop, and the workload works it out."""
    if has_words(line):
        return line
    last = str(int(count) - 1) if count.isdigit() else plus(count, -1)
    line = re.sub(rf"(?:(?<=[<>=] )|(?<=\())last_{index}\b", last, line)
    return re.sub(rf"\blast_{index}\b", bracketed(last), line)
