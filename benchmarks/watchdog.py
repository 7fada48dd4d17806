"""Ends a benchmark that has stalled, and shows where every thread was.

The timer is `faulthandler`'s. It needs no GIL, so it also reports a deadlock that holds the GIL.
"""

import faulthandler
import signal
from contextlib import contextmanager

_patience = None


@contextmanager
def watching(patience):
    """Exit with status 1 after `patience` seconds with no call of `progress`."""
    global _patience
    _patience = patience
    faulthandler.register(signal.SIGTERM, chain=True)  # for a time limit that comes first
    progress()
    try:
        yield
    finally:
        _patience = None
        faulthandler.cancel_dump_traceback_later()
        faulthandler.unregister(signal.SIGTERM)


def progress():
    """Call it between measurements, and never inside one: it starts a thread."""
    if _patience is not None:
        faulthandler.dump_traceback_later(_patience, exit=True)
