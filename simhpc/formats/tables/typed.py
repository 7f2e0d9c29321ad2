"""Tables whose cells have types: the sheets of an Excel workbook, and a DataFrame."""

import warnings
import zipfile
from collections.abc import Iterator
from datetime import time, timedelta
from pathlib import Path
from typing import Any

import pandas as pd

from simhpc.errors import InputError
from simhpc.files import MB, check_readable, open_regular
from simhpc.formats.tables.cells import Cells
from simhpc.formats.tables.header import Grid, Row, cells_of, row_of
from simhpc.formats.tables.numerals import numeral

UNPACKED_LIMIT_MB = 32
MAX_SHEETS = 100
MAX_SHEET_CELLS = 2_000_000  # of all sheets, with the empty ones before the last of each row
PARSED_BYTES = 10  # of memory for each byte of XML, at most


def frame_cells(frame: pd.DataFrame) -> Cells:
    """An index that has a name is a column, as after `set_index` or `pivot`."""
    source = "the DataFrame"
    if frame.empty:
        raise InputError(f"{source} holds no measurements")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if frame.index.names == [None] and frame.index.inferred_type == "string":
        frame, levels = frame.rename_axis("name"), [] if "name" in frame.columns else ["name"]
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else _text(name) for name in frame.columns]
    if frame.columns.name is not None and all(map(numeral, names)):  # its columns are the values of a parameter
        names = [f"{frame.columns.name}={name}" for name in names]
    columns = [frame.index.get_level_values(name) for name in levels] + [column for _, column in frame.items()]
    rows = [row_of("its header", [*map(str, levels), *names], source)]
    rows += [
        row_of(f"row {label}", map(_text, values), source) for label, *values in zip(frame.index, *columns, strict=True)
    ]
    return cells_of([rows[0], *(row for row in rows[1:] if row.cells)], source)


def workbook_tables(path: Path) -> list[Grid]:
    """The visible sheets. A formula gives the value that was saved with it, and is never evaluated."""
    from openpyxl import load_workbook  # It takes time to import.

    with open_regular(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about styles and extensions, which we don't read.
        try:
            _check_size(zipfile.ZipFile(file), path)
            book = load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            if len(sheets) > MAX_SHEETS:
                raise InputError(f"{path} has more than the limit of {MAX_SHEETS} sheets; save the table on its own")
            return [grid for grid in _grids(sheets, str(path)) if grid.rows]
        except (InputError, MemoryError):
            raise
        except Exception as error:  # The library reports damage by whatever fails first.
            raise InputError(f"{path} is not a readable workbook ({error!r:.200}); save it again as .xlsx") from None


def _check_size(archive: zipfile.ZipFile, path: Path) -> None:
    """`zipfile` never reads more of a deflated member than the size that the archive states."""
    members = archive.infolist()
    unpacked = sum(member.file_size for member in members)
    if unpacked > UNPACKED_LIMIT_MB * MB:
        raise InputError(f"{path} unpacks to more than the limit of {UNPACKED_LIMIT_MB} MB; save the table as CSV")
    check_readable(path, unpacked * PARSED_BYTES)
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{path} is compressed in a way that spreadsheets don't use; save it again as .xlsx")
        with archive.open(member) as stream:  # In pieces, so that a false size fails its checksum in little memory.
            while stream.read(MB):
                pass


def _grids(sheets: list[Any], source: str) -> Iterator[Grid]:
    seen = 0
    for sheet in sheets:
        sheet.reset_dimensions()  # Some programs state wrong ones.
        rows: list[Row] = []
        for number, cells in enumerate(sheet.iter_rows(), start=1):
            if (seen := seen + len(cells) + 1) > MAX_SHEET_CELLS:
                raise InputError(
                    f"{source} has more than the limit of {MAX_SHEET_CELLS:,} cells; save the table as CSV"
                )
            texts = [_sheet_text(cell) for cell in cells]
            while texts and not texts[-1]:
                texts.pop()
            if texts:
                rows.append(row_of(f"row {number} of sheet {sheet.title!r}", texts, source))
        rows = [row for row in rows if row.cells]
        margin = min((next(index for index, cell in enumerate(row.cells) if cell) for row in rows), default=0)
        yield Grid(sheet.title, [Row(place, cells[margin:]) for place, cells in rows])


def _sheet_text(cell: Any) -> str:
    """As the cell is shown, but with all its digits."""
    if isinstance(cell.value, int | float) and "%" in cell.number_format and '"' not in cell.number_format:
        return _text(float(f"{cell.value * 100:.15g}")) + "%"
    return _text(cell.value)


def _text(value: Any) -> str:
    if value is None or (pd.api.types.is_scalar(value) and pd.isna(value)):
        return ""
    if isinstance(value, time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{_text(value.total_seconds())} s"
    if not pd.api.types.is_float(value):
        return " ".join(str(value).split())
    text = str(value).removesuffix(".0")
    number = numeral(text)
    return text + "0" if number and number.ambiguous_mark else text  # 1.2340 can't be taken for 1234
