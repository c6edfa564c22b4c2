"""Ends a benchmark process that is stuck in a CUDA call, where no Python signal handler runs."""

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from machmeter.isolation import hang_message


@contextmanager
def watchdog(seconds: float, record: Callable[[str], None]) -> Iterator[None]:
    """Does nothing unless asv started this process for the benchmark."""
    if "ASV" not in os.environ:
        yield
        return

    def give_up() -> None:
        message = hang_message(seconds, "raise the class's timeout")
        record(message)
        print(message, file=sys.stderr, flush=True)
        os._exit(1)

    faulthandler.enable()  # asv says nothing about a process that crashes
    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that Ctrl-C leaves nothing
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, on_interrupt)
