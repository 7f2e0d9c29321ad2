"""Ctrl-C within two seconds. Python takes it only between calls, and one call of LLVM or NumPy can last longer."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from simhpc.cli.output import INTERRUPTED

PATIENCE_S = 1.5
SHOW_CURSOR = "\x1b[?25h"


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """Raise KeyboardInterrupt as usual or, if that takes too long, end the process. What is stored is whole by then."""
    if threading.current_thread() is not threading.main_thread() or (
        signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return
    taken = threading.Event()
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def interrupt(number: int, frame: FrameType | None) -> None:
        taken.set()
        raise KeyboardInterrupt

    def watch() -> None:
        with reader:
            while numbers := reader.recv(64):
                if signal.SIGINT in numbers and not taken.wait(PATIENCE_S):
                    os.write(2, f"{SHOW_CURSOR if sys.stderr.isatty() else ''}\nInterrupted.\n".encode())
                    os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()
    wakeup = signal.set_wakeup_fd(writer.fileno())
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(wakeup)
        writer.close()
