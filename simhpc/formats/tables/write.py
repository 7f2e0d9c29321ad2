"""Writing CSV whose names stay text in a spreadsheet, by a leading apostrophe that `unescape` removes again."""

import csv
import io
import re
from typing import TYPE_CHECKING

from simhpc.formats.tables.numerals import MISSING, numeral

if TYPE_CHECKING:
    from pandas import DataFrame

# A spreadsheet set to another separator starts a new cell after a semicolon or a tab.
_INNER_FORMULA = re.compile(r"""(?<=[;\t])(?=['" ]*[=+\-@])""")
_INNER_ESCAPE = re.compile(r"""(?<=[;\t])'(?=['" ]*[=+\-@])""")


def table_text(frame: "DataFrame") -> str:
    """A frame as CSV, without its index."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow([_escape(name) for name in frame.columns])
    columns = []
    for _, column in frame.items():
        cells = column.astype(object).where(column.notna(), "").tolist()
        if column.dtype.kind not in "biufc":
            escaped = {cell: _escape(cell) for cell in {cell for cell in cells if isinstance(cell, str)}}
            cells = [escaped[cell] if isinstance(cell, str) else cell for cell in cells]
        columns.append(cells)
    writer.writerows(zip(*columns, strict=True))
    return out.getvalue()


def _needs_escape(text: str) -> bool:
    """Whether it would be taken for a formula, a comment, a missing value or a number."""
    bare = text.lstrip("'")
    if not bare:
        return False
    return bare.startswith(("=", "+", "-", "@", "#", "```")) or bare.lower() in MISSING or numeral(bare) is not None


def _escape(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = _INNER_FORMULA.sub("'", cell.strip().replace("\r", "\n"))
    return f"'{text}" if _needs_escape(text) else text


def unescape(cell: str) -> str:
    if "'" not in cell:
        return cell
    return _INNER_ESCAPE.sub("", cell[1:] if cell[0] == "'" and _needs_escape(cell) else cell)
