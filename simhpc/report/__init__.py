"""Self-contained HTML pages, made from a result's record alone. See docs/reference/results.md."""

from simhpc.report.render import Report, fragment, write_report

__all__ = ["Report", "fragment", "write_report"]
