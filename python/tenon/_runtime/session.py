"""Runs that feed some of their outputs to the next.

The runtime holds the state (`runtime/session/session.h`). This module converts values, and locks.
"""

import itertools
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from tenon._core.arrays import Array, from_bits, to_bits
from tenon._core.errors import lack_of_memory
from tenon._loader import SessionState
from tenon._runtime.signature import Port, Signature, Slot
from tenon._runtime.strings import Unlisted
from tenon._runtime.values import Result, flattened, to_parts, to_results

# Runs an entry on a state and the other inputs, and gives the other outputs and the next state.
Step: TypeAlias = Callable[[SessionState, list[Array]], tuple[list[Array], SessionState]]

_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()


def _unlock_sessions() -> None:
    """A run that another thread had begun never ends in a forked child."""
    for session in _sessions:
        session._lock = threading.Lock()


os.register_at_fork(after_in_child=_unlock_sessions)


class Session:
    """Made by `Model.session`. It does one run at a time, and a failed run changes nothing."""

    __module__ = "tenon"

    def __init__(
        self,
        start: Callable[[list[Array]], SessionState],
        step: Step,
        inputs: Sequence[Slot],
        outputs: Sequence[Slot],
        sources: Mapping[str, str],
        initial_state: Mapping[str, object],
    ) -> None:
        self._step = step
        self._kept = [slot for slot in inputs if slot.info.name in sources]
        self._given = [slot for slot in inputs if slot.info.name not in sources]
        # ONNX may list an output twice. The runtime keeps the first, and returns the other.
        names = [slot.info.name for slot in outputs]
        fed = {names.index(source) for source in sources.values()}
        self._returned = [slot for i, slot in enumerate(outputs) if i not in fed]
        self._is_shown = [slot.info.name not in sources.values() for slot in self._returned]
        self._lock = threading.Lock()
        self._state = start(_to_arrays(self._kept, initial_state, "the initial state", {}))
        _sessions.add(self)

    @property
    def state(self) -> dict[str, Result]:
        """A copy of the state, by the names of inputs, from which another session can go on."""
        with self._lock:
            values = _to_results(self._kept, self._state.read(), {})
        return {slot.info.name: value for slot, value in zip(self._kept, values, strict=True)}

    def run(self, inputs: Mapping[str, object]) -> list[Result]:
        """As `Model.run`, but takes and returns only what is not state."""
        try:
            unlisted: Unlisted = {}
            given = _to_arrays(self._given, inputs, "the session", unlisted)
            with self._lock:
                arrays, state = self._step(self._state, given)
                returned = _to_results(self._returned, arrays, unlisted)
                results = [*itertools.compress(returned, self._is_shown)]
                # This comes last, since all that comes before may fail or be interrupted.
                self._state = state
                return results
        except MemoryError as error:
            raise lack_of_memory("running the session", error) from None


def step_through(run: Callable[[Sequence[Array]], list[Array]], inputs: Sequence[Port]) -> Step:
    """Makes a step for an executor that the runtime cannot call directly."""

    def run_on_bits(arrays: list[Array]) -> list[Array]:
        typed = [from_bits(array, port.dtype) for array, port in zip(arrays, inputs, strict=True)]
        return [*map(to_bits, run(typed))]

    return lambda state, arrays: state.step_calling(run_on_bits, arrays)


def _to_arrays(
    slots: Sequence[Slot], values: Mapping[str, object], taker: str, unlisted: Unlisted
) -> list[Array]:
    return [*map(to_bits, flattened(slots, to_parts(slots, values, taker, unlisted=unlisted)))]


def _to_results(slots: Sequence[Slot], arrays: Sequence[Array], unlisted: Unlisted) -> list[Result]:
    dtypes = (port.dtype for slot in slots for port in slot.ports)
    return to_results(slots, [*map(from_bits, arrays, dtypes)], unlisted)


def state_of(
    entry: Signature, entries: Sequence[Signature], state: Mapping[str, str]
) -> dict[str, str]:
    """Leaves out of `state` the inputs that only other entries have."""
    others = {port.name for one in entries for port in one.inputs}
    others -= {port.name for port in entry.inputs}
    return {name: source for name, source in state.items() if name not in others}
