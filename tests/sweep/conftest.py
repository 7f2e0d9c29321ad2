import shutil
from pathlib import Path

import pytest

import simhpc


class Ring:
    """Sweeps of a user's own workload on their own machine, in a folder of their own."""

    def __init__(self, folder):
        self.workload = Path(shutil.copy(Path(__file__).parent / "fixtures" / "ring.py", folder))
        self.machine = folder / "mine.toml"
        self.machine.write_text('extends = "bgq"\n[network]\nlink_bandwidth = "1 GB/s"\n')
        self.log, self.trouble, self.out = folder / "log", folder / "trouble", folder / "runs.csv"
        self.kept = folder / "runs.csv.points"
        self.log.touch()

    def sweep(self, fate="well", **options):
        settings = {"fate": fate, "log": [str(self.log)], **options.pop("settings", {})}
        options = {"cores": [4, 32], "out": self.out, "workers": None if "scheduler" in options else 0} | options
        return simhpc.sweep(self.workload, machine=self.machine, settings=settings, **options)

    def command(self, fate, *more):
        own = "--set", f"fate={fate}", "--set", f"log={self.log}", "--out", self.out, "--workers", 0
        return "sweep", self.workload, "--machine", self.machine, "--cores", "4,32", *own, *more

    def started(self):
        return [line.split()[0] for line in self.log.read_text().splitlines()]

    def pids(self, text):
        return [int(line.split()[1]) for line in self.log.read_text().splitlines() if line.startswith(text)]

    def expected(self, fate, **options):
        """The bytes of an undisturbed sweep in this process."""
        self.trouble.unlink(missing_ok=True)
        return self.sweep(fate, out=self.out.with_name("expected.csv"), **options).out.read_bytes()


@pytest.fixture
def ring(tmp_path):
    return Ring(tmp_path)
