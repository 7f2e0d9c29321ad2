"""The lines for statements."""

import re
from collections.abc import Mapping, Sequence

from simhpc.inference.events import STAND_IN
from simhpc.inference.laws import bracketed
from simhpc.inference.links import Pending
from simhpc.inference.structure.tree import Statement
from simhpc.inference.writing.text import comment, indented, quoted

# The method of `Comm` for each collective. Those that it lacks get the nearest, with the mean of their blocks.
COLLECTIVES = {
    **{own: own for own in ("barrier", "bcast", "reduce", "allreduce", "gather", "scatter", "allgather", "scan")},
    **{own: own for own in ("alltoall", "allgatherv", "alltoallv")},
    **{"exscan": "scan", "reduce_scatter_block": "reduce_scatter", "alltoallw": "alltoallv"},
}
BY_THEIR_MEAN = {"gatherv": "gather", "scatterv": "scatter", "reduce_scatter": "reduce_scatter"}
_NEIGHBOR = re.compile(r"grid\.neighbor\(([-\d, ]+?)(, wrap=.*)?\)")


def collective_method(call: str) -> tuple[str, bool] | None:
    """With whether its blocks are replaced by their mean."""
    name = call.lower().removeprefix("mpi_")
    start, name = ("i", name[1:]) if name.startswith("i") else ("", name)
    method = COLLECTIVES.get(name) or BY_THEIR_MEAN.get(name)
    return (start + method, name in BY_THEIR_MEAN) if method else None


class CallWriter:
    def __init__(self, pending: Sequence[Pending], teams: Mapping[str, str]) -> None:
        self._colors = {name: color for color, name in teams.items()}
        self.made = {"comm"}  # the communicators that the program's own calls make
        self._group = {post: group for group in pending for post in group.posts}
        self._waited: dict[Statement, list[Pending]] = {}
        for group in pending:
            for wait in group.waits:
                self._waited.setdefault(wait, []).append(group)

    def likeness(self, statement: Statement) -> object:
        """Statements in a row that have the same are written as a loop over a table."""
        if statement.failure or statement.method not in ("send", "isend", "recv", "irecv", "sendrecv"):
            return (statement.site.call, statement.failure) if statement.failure else statement
        return statement.method, self._group.get(statement), "tag" in statement.laws

    def lines(self, statements: Sequence[Statement]) -> list[str]:
        first = statements[0]
        if first.failure:
            return comment(f"Left out: {first.site}, as {first.failure}.")
        if first.method in ("wait", "waitall", "waitany"):
            return self._waiting(first)
        if first.method == "call":
            return [f"comm.call({quoted(first.site.call)})"]
        if first.method == STAND_IN:
            keywords = ", ".join(f"{name}={law}" for name, law in first.laws.items())
            call = f"{self._group[first].name}.extend(irregular_exchange(comm, {keywords}))"
            return [*comment(f"A stand-in for {first.site}, whose peers follow no rule."), call]
        if first.method == "constructor":
            return [] if first.laws["team"].endswith("]") else [self._constructor(first)]
        if first.method == "collective":
            return [self._kept(first, self._collective(first))]
        return self._table(statements) if len(statements) > 3 else [self._message(own, own.laws) for own in statements]

    def _kept(self, statement: Statement, call: str) -> str:
        if not (group := self._group.get(statement)):
            return call
        return f"{group.name} = {call}" if group.is_single else f"{group.name}.append({call})"

    def _message(self, statement: Statement, laws: Mapping[str, str]) -> str:
        arguments = [laws[name] for name in ("dest", "nbytes", "source") if name in laws]
        return self._kept(statement, f"comm.{statement.method}({', '.join([*arguments, *_keywords(laws)])})")

    def _table(self, statements: Sequence[Statement]) -> list[str]:
        rows = [dict(own.laws) for own in statements]
        laws, names = dict(rows[0]), []
        end = "dest" if "dest" in laws else "source"
        shifts = [found for row in rows if (found := _NEIGHBOR.fullmatch(row[end]))]
        wraps = {own[2] or "" for own in shifts}
        if len(shifts) == len(rows) and len(wraps) == 1 and all(row["where"] == f"{row[end]} >= 0" for row in rows):
            laws[end] = f"grid.neighbor(*offset{min(wraps)})"
            laws["where"] = f"{laws[end]} >= 0"
            rows = [
                {"offset": f"({own[1]})"} | {key: law for key, law in row.items() if key not in (end, "where")}
                for own, row in zip(shifts, rows, strict=True)
            ]
        for name in rows[0]:
            if len({row[name] for row in rows}) > 1:
                names.append(name)
                laws[name] = name
        entries = [", ".join(row[name] for name in names) for row in rows]
        table = ", ".join(f"({entry})" if len(names) > 1 else entry for entry in entries)
        head = f"for {', '.join(names)} in [{table}]:" if names else f"for _ in range({len(rows)}):"
        return [head, *indented([self._message(statements[0], laws)])]

    def _collective(self, statement: Statement) -> str:
        method, by_mean = collective_method(statement.site.call) or ("", False)
        team, size = statement.laws["team"], statement.laws["nbytes"]
        differs = re.search(r"\b(rank|[xyzw])\b", size)
        if method.endswith("alltoallv"):
            size = f"np.reshape({bracketed(size)} / np.maximum({team}.size, 1), (-1, 1))"
        elif by_mean and differs:
            size = f"np.mean({size})"
        arguments = [] if method.endswith("barrier") else [size]
        return f"{team}.{method}({', '.join([*arguments, *_keywords(statement.laws)])})"

    def _constructor(self, statement: Statement) -> str:
        team = statement.laws["team"]
        if team not in self._colors or team == "comm":
            return "comm.split(0)" if "dup" not in statement.site.call else "comm.dup()"
        call = f"comm.split({self._colors[team]})"
        if statement.loops or team in self.made:
            return call
        self.made.add(team)
        return f"{team} = {call}"

    def _waiting(self, wait: Statement) -> list[str]:
        groups = self._waited.get(wait, [])
        taken = [f"{own.name}[:{own.oldest[wait]}]" if wait in own.oldest else own.name for own in groups]
        items = [name if own.is_single else f"*{name}" for own, name in zip(groups, taken, strict=True)]
        if not groups or (wait.method == "wait" and all(own.is_single for own in groups)):
            return [f"comm.wait({name})" for name in taken]
        requests = taken[0] if items == [f"*{taken[0]}"] else f"[{', '.join(items)}]"
        lines = {
            "wait": [f"for each in {requests}:", "    comm.wait(each)"],
            "waitall": [f"comm.waitall({requests})"],
            "waitany": [f"for _ in comm.waitany({requests}):", "    pass"],
        }[wait.method]
        done = [(own, name) for own, name in zip(groups, taken, strict=True) if not own.is_single]
        return [*lines, *(f"del {name}" if wait in own.oldest else f"{name}.clear()" for own, name in done)]


def _keywords(laws: Mapping[str, str]) -> list[str]:
    where = re.sub(r"grid\.neighbor(\((?:[^()]|\([^()]*\))*\)) >= 0", r"grid.has\1", laws["where"])
    given = {"root": laws.get("root", "0"), "tag": laws.get("tag", "0")}
    return [f"{name}={law}" for name, law in given.items() if law != "0"] + (
        [f"where={where}"] if where != "True" else []
    )
