"""Reading a table from any kind of file that holds one. See docs/reference/formats.md."""

import unicodedata
from pathlib import Path

from simhpc.columns import counted, is_parameter_name
from simhpc.errors import InputError
from simhpc.files import open_regular, read_text
from simhpc.formats.tables.cells import Cells
from simhpc.formats.tables.delimited import parse_delimited
from simhpc.formats.tables.drawn import drawn_tables
from simhpc.formats.tables.header import SAMPLE_ROWS, Grid, Row, cells_of, header_position, is_figure
from simhpc.formats.tables.sacct import finished_runs, is_accounting
from simhpc.formats.tables.typed import workbook_tables
from simhpc.metric import metric_named

LIMIT_MB = 256
ZIP_START = b"PK\x03\x04"
TITLE_COLUMN = "table"


def read_cells(path: str | Path, *, limit_mb: int = LIMIT_MB) -> Cells:
    with open_regular(Path(path)) as file:
        is_workbook = file.read(len(ZIP_START)) == ZIP_START
    if is_workbook:
        return _finished(_one_table(workbook_tables(Path(path)), str(path)))
    return parse_cells(read_text(path, limit_mb), str(path))


def parse_cells(text: str, source: str) -> Cells:
    lines = unicodedata.normalize("NFC", text).split("\n")
    grids = [grid for grid in drawn_tables(lines, source) if grid.rows]
    return _finished(_one_table(grids, source) if grids else parse_delimited(lines, source))


def starts_table(head: str) -> bool:
    """Whether the start of a file shows a table of numbers with a column that we know by its name."""
    try:
        cells = parse_cells("\n".join(head.split("\n")[: 2 * SAMPLE_ROWS]).rpartition("\n")[0] or head, "")
    except InputError:
        return False
    numeric = [name for name in cells.names if cells.quantity_share[name] == 1]
    known = [name for name in numeric if is_parameter_name(name) or counted(name) or metric_named(name).unit]
    return len(numeric) > 1 and bool(known)


def _finished(cells: Cells) -> Cells:
    return finished_runs(cells) if is_accounting(cells) else cells


def _one_table(grids: list[Grid], source: str) -> Cells:
    """The first table of runs, joined by those that have the same header. Their titles then tell them apart."""
    if not grids:
        raise InputError(f"{source} is empty; a table needs a header and at least one row")
    grids = [Grid(title, rows[header_position(rows) :]) for title, rows in grids]
    numeric = [grid for grid in grids if any(is_figure(cell) for row in grid.rows[1:] for cell in row.cells)] or grids
    of_runs = [grid for grid in numeric if any(map(is_parameter_name, grid.rows[0].cells))] or numeric
    header = max(of_runs, key=lambda grid: len(grid.rows) > 3).rows[0]
    alike = [grid for grid in numeric if grid.rows[0].cells == header.cells]
    if len({grid.title for grid in alike}) > 1 and TITLE_COLUMN not in header.cells:
        cells = _joined(alike, source)
    else:
        cells = cells_of([header, *(row for grid in alike for row in grid.rows[1:])], source)
    if others := [grid.rows[0].place for grid in numeric if grid.rows[0].cells != header.cells]:
        listed = "; ".join(others[:5]) + ("; ..." if others[5:] else "")
        cells.warn(f"read the table at {header.place}, and left out those with other columns, at {listed}")
    return cells


def _joined(grids: list[Grid], source: str) -> Cells:
    parts = [(title, cells_of(rows, source)) for title, rows in grids]
    names = list(dict.fromkeys(name for _, part in parts for name in part.names))
    rows = [Row(grids[0].rows[0].place, (TITLE_COLUMN, *names))]
    for title, part in parts:
        columns = [part.columns.get(name, [""] * len(part)) for name in names]
        rows += [Row(place, (title, *cells)) for place, *cells in zip(part.places, *columns, strict=True)]
    return cells_of(rows, source)
