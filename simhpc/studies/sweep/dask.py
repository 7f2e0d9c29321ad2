"""Points on a Dask cluster. Its workers need the same simhpc, and none of the user's files."""

import pickle
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from simhpc.errors import InputError
from simhpc.results.checkpoint import code_version
from simhpc.studies.sweep.point import MeasuredPoint, SweepPoint
from simhpc.studies.workers import Failure, Observer, warm_up

CONNECT_S = 10
POLL_S = 0.2


def run_on_cluster(points: dict[int, SweepPoint], observer: Observer, address: str) -> None:
    try:
        from distributed import Client
        from distributed.comm import resolve_address
    except ImportError:
        raise InputError("--scheduler needs Dask; install simhpc[dask]") from None
    observer.waiting(f"connecting to {address}")
    try:
        resolve_address(address)  # a client that is given a malformed one hangs on exit
        client = Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"--scheduler {address}: {error}; give the address that the scheduler prints, such as tcp://node1:8786"
        ) from None
    try:
        _Cluster(client, observer).run(points)
    finally:
        with suppress(OSError):
            client.close(timeout=1)  # which cancels what is left


class _Cluster:
    def __init__(self, client: Any, observer: Observer) -> None:
        self.client, self.observer, self.version = client, observer, code_version()
        self.done: SimpleQueue[Any] = SimpleQueue()

    def run(self, points: dict[int, SweepPoint]) -> None:
        left = dict(points)
        try:
            self._submit(warm_up, next(iter(points.values())).is_mpi)
            self._next("waiting for a worker to start and to compile the simulator")
            self._simulate_together(list(left), left, last_try=False)
            # A worker's death takes its other tasks along, so each of those gets a try by itself.
            for index in list(left):
                self._simulate_together([index], left, last_try=True)
        except (CancelledError, ConnectionError):
            for index in left:
                self.observer.finished(index, Failure("the connection to the scheduler was lost"))

    def _simulate_together(self, indices: list[int], left: dict[int, SweepPoint], last_try: bool) -> None:
        """Take these points out of `left` as they finish. Those that lack memory stay, if they have another try."""
        futures = {self._submit(_simulate, left[index], self.version): index for index in indices}
        while futures:
            future = self._next()
            index, outcome = futures.pop(future), _outcome(future)
            if last_try or not (isinstance(outcome, Failure) and outcome.out_of_memory):
                self.observer.finished(index, outcome)
                del left[index]

    def _submit(self, function: Any, *arguments: Any) -> Any:
        # A worker exits on a task that it can't unpickle. This function travels whole, and fails in the task instead.
        def simhpc_point(pickled: bytes) -> Any:
            function, arguments = pickle.loads(pickled)
            return function(*arguments)

        if self.client.status != "running":
            raise ConnectionError
        future = self.client.submit(simhpc_point, pickle.dumps((function, arguments)), pure=False)
        future.add_done_callback(self.done.put)
        return future

    def _next(self, reason: str = "") -> Any:
        while True:
            if reason:
                self.observer.waiting(reason)
            else:
                self.observer.running({})
            with suppress(Empty):
                return self.done.get(timeout=POLL_S)
            if self.client.status != "running":
                raise ConnectionError


def _outcome(future: Any) -> MeasuredPoint | Failure:
    from distributed import KilledWorker

    error = future.exception()
    if isinstance(error, CancelledError):
        raise error
    if isinstance(error, KilledWorker):
        return Failure("each worker that tried it died, perhaps for lack of memory", out_of_memory=True)
    if isinstance(error, ImportError):
        return Failure(f"a worker can't import simhpc ({error}); install it on the cluster too", bad_input=True)
    return Failure(f"{type(error).__name__} on the cluster: {error}") if error else future.result()


def _simulate(point: SweepPoint, version: str) -> MeasuredPoint | Failure:
    from distributed import get_worker

    if (own := code_version()) != version:
        return Failure(f"a worker has {own}, and this is {version}; install the same on both", bad_input=True)
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def stop_if_cancelled(stage: str, done: float) -> None:
        if task.state == "cancelled":  # Dask itself lets a running task go on
            raise CancelledError

    return point.simulate(stop_if_cancelled)
