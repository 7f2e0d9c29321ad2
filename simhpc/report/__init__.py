"""Self-contained HTML pages, made from a result's record alone. See docs/reference/results.md."""

from simhpc.caches import give_matplotlib_a_folder

give_matplotlib_a_folder()

from simhpc.report.render import Report, fragment, write_report  # noqa: E402

__all__ = ["Report", "fragment", "write_report"]
