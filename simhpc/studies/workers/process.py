"""A worker process: tasks come pickled on standard input, and reports go out on standard output."""

import os
import pickle
import sys
import threading
from queue import SimpleQueue
from typing import Any

from simhpc.errors import InputError
from simhpc.memory import out_of_memory
from simhpc.studies.workers import Failure


def main() -> None:
    reports = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a workload prints
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    inbox: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        try:
            while True:
                inbox.put(pickle.load(requests))
        finally:
            os._exit(0)  # the pool is gone, perhaps killed

    def report(kind: str, value: Any = None) -> None:
        try:
            pickle.dump((kind, value), reports)
            reports.flush()
        except BrokenPipeError:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()

    from simhpc.compiled import when_compiling

    while True:
        try:
            task, warm_up = pickle.loads(inbox.get())
            if warm_up:
                with when_compiling(lambda: report("compiling")):
                    warm_up()
                report("warm")
            outcome = task(lambda _, done: report("share", done), lambda size: report("claim", size))
        except (InputError, MemoryError) as error:  # tasks report their own errors, so this is a lack of memory
            message = str(error) if isinstance(error, InputError) else f"it {out_of_memory()}"
            outcome = Failure(message, bad_input=True, out_of_memory=True)
        sys.stdout.flush()
        report("outcome", outcome)


if __name__ == "__main__":
    main()
