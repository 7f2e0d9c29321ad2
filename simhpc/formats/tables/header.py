"""From rows of cells to named columns: finding the header among titles, units and footnotes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from simhpc.columns import is_parameter_name, surely_counts
from simhpc.errors import InputError
from simhpc.formats.tables.cells import Cells
from simhpc.formats.tables.numerals import MISSING, numeral
from simhpc.formats.tables.quantities import quantity
from simhpc.formats.tables.write import unescape
from simhpc.metric import unit_named

MAX_COLUMNS = 4096
MAX_CELLS = 50_000_000
SAMPLE_ROWS = 200


class Row(NamedTuple):
    place: str  # as in "line 3"
    cells: tuple[str, ...]  # without the empty ones at its end


class Grid(NamedTuple):
    """One of the tables in a file, such as a sheet."""

    title: str
    rows: list[Row]


def row_of(place: str, cells: Iterable[str], source: str) -> Row:
    stripped = [cell.strip() for cell in cells]
    if len(stripped) > MAX_COLUMNS:
        raise InputError(f"{source}, {place}: more than the limit of {MAX_COLUMNS} columns")
    while stripped and not stripped[-1]:
        stripped.pop()
    return Row(place, tuple(stripped))


def check_size(rows: int, columns: int, source: str) -> None:
    if rows * columns > MAX_CELLS:
        raise InputError(f"{source} has more than the limit of {MAX_CELLS:,} cells; split it")


def is_figure(cell: str) -> bool:
    return bool(numeral(cell) or quantity(cell))


def header_position(rows: Sequence[Row]) -> int:
    """The first row that is as full as the data, or a row of names with a count such as "nodes" just below it."""
    rows = rows[:SAMPLE_ROWS]
    filled = [sum(map(bool, cells[1:])) for _, cells in rows]  # The corner cell is often blank.
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    first = next(index for index, count in enumerate(filled) if count >= usual)
    for index, (_, cells) in enumerate(rows[first:], start=first):  # Lines such as "Machine, ARCHER2" may precede it.
        if numeral(cells[0]):
            break
        if filled[index] >= usual and any(map(surely_counts, cells)) and not any(map(numeral, cells)):
            return index
    if first and filled[first - 1] and any(map(numeral, rows[first][1])) and not any(map(numeral, rows[first - 1][1])):
        return first - 1  # The header is narrower than its rows.
    return first


def cells_of(rows: Sequence[Row], source: str, separator: str = "") -> Cells:
    """The table whose header is the first of these rows."""
    header, *body = rows
    if all(numeral(cell) for cell in header.cells):
        raise InputError(f"{source}, {header.place}: numbers but no header; add a first row that names the columns")
    body = [row for row in body if row.cells != header.cells]  # Files joined with cat repeat their header.
    body = [row for row in body if not MISSING.issuperset(map(str.lower, row.cells))]
    while len(header.cells) > 1 and len(body) > 1 and _is_footnote(body[-1]):
        body.pop()
    if len(body) > 1 and _holds_units(body[0], header):
        header = _with_units(header, body.pop(0))
    if not body:
        raise InputError(f"{source} has no rows below its header ({header.place})")
    columns = _columns(header, body, source)
    if _lies_on_its_side(columns):
        corner, *points = columns
        turned = {corner: points} | {
            name: [columns[point][row] for point in points] for row, name in enumerate(columns[corner])
        }
        return Cells(source, [f"the column of {corner} {point}" for point in points], turned, separator=separator)
    return Cells(source, [row.place for row in body], columns, separator=separator)


def _is_footnote(row: Row) -> bool:
    filled = [cell for cell in row.cells if cell]
    return len(filled) == 1 and " " in filled[0] and not filled[0][0].isdigit()


def _holds_units(row: Row, header: Row) -> bool:
    units = [unit for cell in row.cells if (unit := cell.strip("()[] ")).lower() not in (*MISSING, "#")]
    return bool(units) and len(row.cells) <= len(header.cells) and all(map(unit_named, units))


def _with_units(header: Row, row: Row) -> Row:
    names = list(header.cells)
    for position, cell in enumerate(row.cells):
        if unit_named(cell):
            names[position] += f" ({cell.strip('()[] ')})"
    return Row(header.place, tuple(names))


def _lies_on_its_side(columns: dict[str, Sequence[str]]) -> bool:
    """As in `Nodes,1,2,4` above `Time,8.1,4.2,2.3`."""
    corner, *points = columns or [""]
    if len(points) < 2 or not is_parameter_name(corner) or not all(map(numeral, points)):
        return False
    names = [corner, *columns[corner]]
    return len(set(names)) == len(names) <= MAX_COLUMNS and all(name and not is_figure(name) for name in names)


def _columns(header: Row, body: list[Row], source: str) -> dict[str, Sequence[str]]:
    names = [unescape(name) for name in header.cells]
    check_size(len(body), len(names), source)
    for place, cells in body:
        if len(cells) > len(names):
            raise InputError(
                f"{source}, {place}: {len(cells)} cells, but the header ({header.place}) has {len(names)}; "
                "name every column, and put quotation marks around a name or number that holds the separator"
            )
    padded = [cells + ("",) * (len(names) - len(cells)) for _, cells in body]
    where = f"{source}, {header.place}"
    columns: dict[str, Sequence[str]] = {}
    for position, name in enumerate(names):
        column = [cells[position] for cells in padded]
        if name in columns:
            raise InputError(f"{where}: two columns are named {name!r}; rename one")
        if name:
            columns[name] = column
        elif position == 0 and not all(cell.isdigit() or not cell for cell in column):
            columns["name"] = column  # Row names below a blank corner; row numbers there are dropped.
        elif position and any(column):
            raise InputError(f"{where}: column {position + 1} has values but no name; name it in the header")
    return columns
