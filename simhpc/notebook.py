"""What a notebook shows of a result that has no page of its own. All text is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

from simhpc.text import printable


def notebook_view(
    headline: str,
    *,
    table: tuple[Sequence[str], Iterable[Sequence[object]]] | None = None,
    lines: Iterable[str] = (),
    notes: Iterable[str] = (),
) -> str:
    """A `table` is its headers and its rows. `lines` keep their indentation, as in a terminal."""
    parts = [f"<p><b>{_text(headline)}</b></p>"]
    if table:
        headers, rows = table
        body = "".join(_row("td", row) for row in rows)
        parts.append(f"<table><thead>{_row('th', headers)}</thead><tbody>{body}</tbody></table>")
    if text := "\n".join(map(_text, lines)):
        parts.append(f'<pre style="white-space: pre-wrap; word-break: normal">{text}</pre>')
    parts += [f"<p><small>{_text(note)}</small></p>" for note in notes]
    # The classes keep Jupyter from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _row(tag: str, cells: Sequence[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>"


def _text(value: object) -> str:
    return escape(printable(value))
