import signal
import threading
from contextlib import contextmanager

import pytest

ENDLESS = """
<ir_version: 9, opset_import: ["": 18]>
endless(int64 turns, float[4] x) => (float[4] y) {
  y = Loop(turns, , x) <body = turn(int64 i, bool go, float[4] a) => (bool on, float[4] b) {
    on = Identity(go)
    b = Neg(a)
  }>
}
"""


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
