"""Progress on standard error: a bar with the time remaining on a terminal, and now and then a line elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from simhpc.cli.output import warn
from simhpc.text import printable

LINE_INTERVAL_S = 2.0


@contextmanager
def showing_progress() -> Iterator[Callable[[str, float], None]]:
    """Gives a function to call with what is being done and the share of it that is done."""
    from simhpc.compiled import when_compiling

    with when_compiling(lambda: warn("Compiling the simulator. This happens once, and takes under a minute.")):
        if sys.stderr.isatty():
            with _bar() as report:
                yield report
        else:
            yield _Lines().report


@contextmanager
def _bar() -> Iterator[Callable[[str, float], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)

        def report(stage: str, done: float) -> None:
            if printable(stage) != bar.tasks[0].description:
                bar.reset(task, description=printable(stage))
            bar.update(task, completed=done)

        yield report


class _Lines:
    def __init__(self) -> None:
        self.stage, self.started, self.printed = "", 0.0, time.monotonic()

    def report(self, stage: str, done: float) -> None:
        now = time.monotonic()
        if stage != self.stage:
            self.stage, self.started = stage, now
        if now - self.printed >= LINE_INTERVAL_S:
            self.printed = now
            left = f": {done:.0%}, about {(now - self.started) * (1 - done) / done:.0f} s left" if done > 0.02 else ""
            warn(f"{stage}{left}")
