"""A pool that runs as many tasks at a time as this machine's cores and memory hold.

Workers are plain child processes, not multiprocessing's: those run the caller's script again, which then needs a
`__main__` guard. Nor are they threads, which can't be stopped, and would share the fate of a task that crashes.
"""

import math
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import psutil

from simhpc.memory import free_memory, shared_free_memory
from simhpc.studies.workers import Failure, Observer, Task

WORKER_BYTES = 250e6  # Python, NumPy, pandas and the kernels
LISTENER_BYTES = 80e6  # the addresses that a worker's thread in this process reserves, which `ulimit -v` counts
MEMORY_SHARE = 0.8  # of what is free at the start
POLL_S = 0.1
ONE_THREAD = {name: "1" for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")}

Message = tuple["_Worker", str, Any]


class _Worker:
    def __init__(self, inbox: "SimpleQueue[Message]") -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "simhpc.studies.workers.process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ONE_THREAD | dict(os.environ) | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the pool, which then ends its workers
        )
        self.index: int | None = None  # of its task
        self.share = 0.0  # of the task that is done
        self.ran_alone = True  # no other task has run beside this one
        threading.Thread(target=self._listen, args=[inbox], daemon=True).start()

    def _listen(self, inbox: "SimpleQueue[Message]") -> None:
        assert self.process.stdout
        with self.process.stdout as pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                kind, value = pickle.load(pipe)
                inbox.put((self, kind, value))
        inbox.put((self, "ended", None))

    def send(self, task: Task, warm_up: Callable[[], None] | None) -> None:
        assert self.process.stdin
        with suppress(OSError):  # its end is reported
            # Twice pickled, so that the worker can take it in before it has imported anything.
            pickle.dump(pickle.dumps((task, warm_up)), self.process.stdin)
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


class Pool:
    """Up to `size` workers that share `memory` bytes. The first calls `warm_up` before any other gets a task.

    A task's need is the most memory that it has announced or held. If the running tasks need too much together, the
    newest is stopped and waits.
    """

    def __init__(self, size: int, warm_up: Callable[[], None], memory: float | None = None) -> None:
        self._budget = memory or MEMORY_SHARE * shared_free_memory()
        self._size = min(size, max(int(min(self._budget / WORKER_BYTES, free_memory() / LISTENER_BYTES)), 1))
        self._warm_up: Callable[[], None] | None = warm_up  # None once it has run
        self._stage = "starting the workers"
        self._inbox: SimpleQueue[Message] = SimpleQueue()
        self._workers: list[_Worker] = []  # in the order in which they got their tasks
        self._queue: deque[int] = deque()
        self._need: dict[int, float] = {}

    def run(self, tasks: Mapping[int, Task], observer: Observer) -> None:
        self._queue, self._need = deque(tasks), dict.fromkeys(tasks, WORKER_BYTES)
        while len(self._workers) < min(self._size, len(tasks)):
            self._workers.append(_Worker(self._inbox))
        while self._queue or self._busy:
            self._make_room()
            self._hand_out(tasks)
            if self._warm_up:
                observer.waiting(self._stage)
            else:
                observer.running({index: worker.share for index, worker in self._busy.items()})
            with suppress(Empty):
                self._receive(*self._inbox.get(timeout=POLL_S), observer)
                for _ in range(self._inbox.qsize()):
                    self._receive(*self._inbox.get(), observer)

    def close(self) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.stop()

    @property
    def _busy(self) -> dict[int, _Worker]:
        return {worker.index: worker for worker in self._workers if worker.index is not None}

    @property
    def _idle(self) -> list[_Worker]:
        return [worker for worker in self._workers if worker.index is None]

    def _needed(self) -> float:
        return sum(self._need[index] for index in self._busy)

    def _drop(self, worker: _Worker) -> int:
        self._workers.remove(worker)
        return worker.stop()

    def _make_room(self) -> None:
        for index, worker in self._busy.items():
            self._need[index] = max(self._need[index], worker.resident)
        while len(self._workers) > 1 and self._needed() + len(self._idle) * WORKER_BYTES > self._budget:
            worker = (self._idle or self._workers)[-1]
            self._drop(worker)
            if worker.index is not None:
                self._queue.appendleft(worker.index)

    def _hand_out(self, tasks: Mapping[int, Task]) -> None:
        while self._queue and len(self._busy) < (1 if self._warm_up else self._size):
            if self._busy and self._needed() + self._need[self._queue[0]] > self._budget:
                return
            worker = self._idle[0] if self._idle else _Worker(self._inbox)
            self._workers = [*(other for other in self._workers if other is not worker), worker]
            worker.ran_alone = not self._busy
            for other in self._busy.values():
                other.ran_alone = False
            worker.index, worker.share = self._queue.popleft(), 0.0
            self._make_room()
            if worker in self._workers:
                worker.send(tasks[worker.index], self._warm_up)

    def _receive(self, worker: _Worker, kind: str, value: Any, observer: Observer) -> None:
        if worker not in self._workers:
            return
        if kind == "ended":
            kind, value = "outcome", self._crash(worker)
        if (index := worker.index) is None:
            return
        if kind == "compiling":
            self._stage = "compiling the simulator, which happens once"
        elif kind == "warm":
            self._warm_up = None
        elif kind == "share":
            worker.share = value
        elif kind == "claim":
            self._need[index] = max(self._need[index], WORKER_BYTES + value)
        else:
            worker.index = None
            crowded_out = isinstance(value, Failure) and value.out_of_memory and not worker.ran_alone
            if crowded_out and self._need[index] < math.inf:
                self._need[index] = math.inf  # so that its second try runs alone
                self._queue.append(index)
            else:
                observer.finished(index, value)

    def _crash(self, worker: _Worker) -> Failure:
        with suppress(subprocess.TimeoutExpired):
            worker.process.wait(1)  # for its own exit code
        code = self._drop(worker)
        if code >= 0:
            return Failure(f"its worker exited with {code}", out_of_memory=True)
        worker.ran_alone = False  # what killed it may have been another program, so it gets a second try
        return Failure(f"its worker was killed by signal {-code}, perhaps for lack of memory", out_of_memory=True)
