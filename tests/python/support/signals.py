import signal
import threading
from contextlib import contextmanager

import pytest


@contextmanager
def interrupted_soon():
    """Presses Ctrl-C, which must end the block."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGINT, before)
