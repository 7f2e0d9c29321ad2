"""Points on this machine's cores, as many at a time as its memory holds.

Workers are plain child processes, not multiprocessing's: those run the caller's script again, which then needs a
`__main__` guard. Nor are they threads, which can't be stopped, and would share the fate of a point that crashes.
"""

import math
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import psutil

from simhpc.studies.sweep.point import Failure, Observer, Point, simulate_point

WORKER_BYTES = 250e6  # Python, NumPy, pandas and the kernels
MEMORY_SHARE = 0.8  # of what is free at the start
POLL_S = 0.1
ONE_THREAD = {name: "1" for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")}

Report = tuple["_Worker", str, Any]


def local_cores() -> int:
    """Those that this process may use, which under a batch system are fewer than the node's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_here(points: dict[int, Point], observer: Observer) -> None:
    """One after another in this process, where a debugger can follow."""
    for index, point in points.items():

        def progress(stage: str, done: float, index: int = index) -> None:
            observer.running({index: done})

        observer.finished(index, simulate_point(point, progress))


def run_locally(points: dict[int, Point], observer: Observer, workers: int | None, memory: float | None) -> None:
    budget = memory or MEMORY_SHARE * psutil.virtual_memory().available
    size = min(workers or local_cores(), len(points), max(int(budget / WORKER_BYTES), 1))
    pool = _Pool(points, observer, size, budget)
    try:
        pool.run()
    finally:
        for worker in pool.workers:
            worker.process.kill()
        for worker in pool.workers:
            worker.stop()


class _Worker:
    def __init__(self, reports: "SimpleQueue[Report]") -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "simhpc.studies.sweep.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ONE_THREAD | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the sweep, which then ends its workers
        )
        self.index: int | None = None
        self.share, self.alone = 0.0, True
        threading.Thread(target=self._listen, args=[reports], daemon=True).start()

    def _listen(self, reports: "SimpleQueue[Report]") -> None:
        assert self.process.stdout
        with self.process.stdout as pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                kind, value = pickle.load(pipe)
                reports.put((self, kind, value))
        reports.put((self, "ended", None))

    def send(self, point: Point, warm: bool) -> None:
        assert self.process.stdin
        with suppress(OSError):  # its end is reported
            # Twice pickled, so that the worker can take it in before it has imported anything.
            pickle.dump(pickle.dumps((point, warm)), self.process.stdin)
            self.process.stdin.flush()

    @property
    def resident(self) -> float:
        with suppress(psutil.Error):
            return psutil.Process(self.process.pid).memory_info().rss
        return 0

    def stop(self) -> int:
        assert self.process.stdin
        self.process.kill()
        with suppress(OSError):
            self.process.stdin.close()
        return self.process.wait()


class _Pool:
    """A point's need is the most that it has announced or held. If those that run need too much, the newest waits."""

    def __init__(self, points: dict[int, Point], observer: Observer, size: int, budget: float) -> None:
        self.points, self.observer, self.size, self.budget = points, observer, size, budget
        self.queue = deque(points)
        self.need = dict.fromkeys(points, WORKER_BYTES)
        self.reports: SimpleQueue[Report] = SimpleQueue()
        self.workers: list[_Worker] = []  # in the order in which they got their points
        self.warm, self.stage = False, "starting the workers"

    @property
    def busy(self) -> dict[int, _Worker]:
        return {worker.index: worker for worker in self.workers if worker.index is not None}

    def run(self) -> None:
        while len(self.workers) < self.size:
            self.workers.append(_Worker(self.reports))
        while self.queue or self.busy:
            self._make_room()
            self._hand_out()
            if self.warm:
                self.observer.running({index: worker.share for index, worker in self.busy.items()})
            else:
                self.observer.waiting(self.stage)
            with suppress(Empty):
                self._take(*self.reports.get(timeout=POLL_S))
                for _ in range(self.reports.qsize()):
                    self._take(*self.reports.get())

    def _needed(self) -> float:
        return sum(self.need[index] for index in self.busy)

    def _drop(self, worker: _Worker) -> int:
        self.workers.remove(worker)
        return worker.stop()

    def _make_room(self) -> None:
        for index, worker in self.busy.items():
            self.need[index] = max(self.need[index], worker.resident)
        while len(self.workers) > 1:
            idle = [worker for worker in self.workers if worker.index is None]
            if self._needed() + len(idle) * WORKER_BYTES <= self.budget:
                break
            worker = (idle or self.workers)[-1]
            self._drop(worker)
            if worker.index is not None:
                self.queue.appendleft(worker.index)

    def _hand_out(self) -> None:
        # Until the kernels are compiled, the first point runs alone.
        while self.queue and len(self.busy) < (self.size if self.warm else 1):
            if self.busy and self._needed() + self.need[self.queue[0]] > self.budget:
                return
            worker = next((worker for worker in self.workers if worker.index is None), None) or _Worker(self.reports)
            self.workers = [*(other for other in self.workers if other is not worker), worker]
            worker.index, worker.share, worker.alone = self.queue.popleft(), 0.0, True
            if len(self.busy) > 1:
                for other in self.busy.values():
                    other.alone = False
            self._make_room()
            if worker in self.workers:
                worker.send(self.points[worker.index], self.warm)

    def _take(self, worker: _Worker, kind: str, value: Any) -> None:
        if worker not in self.workers:
            return
        if kind == "ended":
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(1)  # for its own exit code
            code = self._drop(worker)
            how = f"was killed by signal {-code}, perhaps for lack of memory" if code < 0 else f"exited with {code}"
            # Killed from outside, it gets a second try even if it was alone.
            worker.alone &= code >= 0
            value = Failure(f"its worker {how}", crowded=True)
        if (index := worker.index) is None:
            return
        if kind == "compiling":
            self.stage = "compiling the simulator, which happens once"
        elif kind == "warm":
            self.warm = True
        elif kind == "share":
            worker.share = value
        elif kind == "claim":
            self.need[index] = max(self.need[index], WORKER_BYTES + value)
        else:
            worker.index = None
            if isinstance(value, Failure) and value.crowded and not worker.alone and self.need[index] < math.inf:
                self.need[index] = math.inf
                self.queue.append(index)
            else:
                self.observer.finished(index, value)
