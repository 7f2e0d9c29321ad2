"""The rank counts that the recordings give no ground for."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from simhpc.inference.events import STAND_IN
from simhpc.inference.structure import Structure
from simhpc.inference.structure.tree import loops_in

# For each: what one is called, and the test that the workload makes.
FAMILIES = {
    "squares": ("a square", "round(ranks**0.5) ** 2 == ranks"),
    "cubes": ("a cube", "round(ranks ** (1 / 3)) ** 3 == ranks"),
    "powers of two": ("a power of two", "ranks & (ranks - 1) == 0"),
    "even numbers": ("even", "ranks % 2 == 0"),
}


@dataclass(frozen=True)
class Limits:
    families: list[str]  # a rank count must be in each
    quotients: list[str]  # laws that are 0 once there are too many ranks for the problem
    fewest: int

    def at_least(self, ranks: int) -> int:
        """The next count that is in the families."""
        return next(
            own for own in count(ranks) if all(eval(FAMILIES[name][1], {"ranks": own}) for name in self.families)
        )


def limits_of(structure: Structure, fewest: int) -> Limits:
    statements = [own for own in structure.statements if not own.failure and own.method != STAND_IN]
    laws = [law for own in statements for law in own.laws.values()]
    counts = [loop.count for loop in loops_in(structure.body) if loop.is_exact]
    quotients: dict[str, tuple[int, str]] = {}  # only the largest of each kind, as coarse levels may well run out
    for statement in statements:
        for total, parts in _divisions(statement.laws.get("nbytes", "0")):
            key, number = (parts, int(total)) if total.isdigit() else (f"{total} // {parts}", 0)
            quotients[key] = max(quotients.get(key, (0, "")), (number, f"{total} // {parts}"))

    ranks = [run.ranks for run in structure.runs]
    grids = [structure.rule.dims(own) for own in ranks]
    families = []
    if len(grids[0]) in (2, 3) and all(len(set(dims)) == 1 for dims in grids):
        # Equal sides don't show which is which. A program that lets MPI lay out its grid takes any, unless its loops
        # or its peers mix them.
        is_cartesian = any(own.dims for own in structure.runs[-1].recording.communicators)
        mixes = any(re.search(r"\bn[xyz]\b", law) for law in counts) or any("rank_at" in law for law in laws)
        is_used = any(re.search(r"\b(grid|n?[xyz])\b", law) for law in (*laws, *counts))
        if mixes or (is_used and not is_cartesian):
            families.append("squares" if len(grids[0]) == 2 else "cubes")
    if not any(own & (own - 1) for own in ranks):
        halves = any(re.search(r"\^|2\*\*|log2", law) for law in (*laws, *counts))
        # How the program would cut its problem into other numbers of blocks has not been seen.
        transposes = any("lltoall" in own.site.call and "ranks" in own.laws["nbytes"] for own in statements)
        if halves or (transposes and not families):
            families.append("powers of two")
    if (
        not families
        and not any(own % 2 for own in ranks)
        and any(re.search(r"rank % 2|ranks // 2|\^", law) for law in laws)
    ):
        families.append("even numbers")
    return Limits(families, sorted(law for _, law in quotients.values()), fewest)


def _divisions(law: str) -> Iterator[tuple[str, str]]:
    """Each amount that is divided among ranks, with the number of its parts."""
    for node in ast.walk(ast.parse(law)):
        match node:
            case ast.BinOp(total, ast.FloorDiv(), parts) | ast.Call(ast.Name("block"), [total, parts, *_]):
                names = {own.id for side in (total, parts) for own in ast.walk(side) if isinstance(own, ast.Name)}
                if names - {"n"} and names <= {"n", "ranks", "nx", "ny", "nz", "nw"} and ast.unparse(parts) != "n":
                    yield _operand(total), _operand(parts)


def _operand(node: ast.expr) -> str:
    return f"({ast.unparse(node)})" if isinstance(node, ast.BinOp) else ast.unparse(node)
