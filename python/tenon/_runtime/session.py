"""Runs that feed some of their outputs to the next."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tenon._core.arrays import Array
from tenon._core.errors import InputError, lack_of_memory
from tenon._runtime.caches import Appender, Cache
from tenon._runtime.signature import ANY_SHAPE, Signature, Slot, TensorInfo
from tenon._runtime.values import Parts, Result, flattened, from_parts, grouped, to_parts

_Results = list[tuple[Slot, Parts | None]]


@dataclass(frozen=True)
class _State:
    """Replaced whole, so that neither Ctrl-C nor a fork finds half of it. A name is in one part."""

    plain: Mapping[str, Parts | None]
    caches: Mapping[str, Cache]

    def whole(self) -> dict[str, Parts | None]:
        return {**self.plain, **{name: [cache.contents] for name, cache in self.caches.items()}}


_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()


def _unlock_sessions() -> None:
    """A run that another thread had begun never ends in a forked child."""
    for session in _sessions:
        session._turn = threading.Lock()


os.register_at_fork(after_in_child=_unlock_sessions)


class Session:
    """Made by `Model.session`. Its runs take turns, and one that fails leaves the state alone."""

    __module__ = "tenon"

    def __init__(
        self,
        run: Callable[[Sequence[Array]], list[Array]],
        inputs: Sequence[Slot],
        outputs: Sequence[Slot],
        sources: Mapping[str, str],
        initial_state: Mapping[str, object],
        appender: Appender | None,
    ) -> None:
        self._run, self._inputs, self._outputs, self._sources = run, inputs, outputs, sources
        self._kept = [slot for slot in inputs if slot.info.name in sources]
        self._given = [slot for slot in inputs if slot.info.name not in sources]
        self._appender = appender
        self._turn = threading.Lock()
        initial = to_parts(self._kept, initial_state, "the initial state")
        self._state = _State({name: _copied(parts) for name, parts in initial.items()}, {})
        _sessions.add(self)

    @property
    def state(self) -> dict[str, Result]:
        """A copy, by the names of inputs, from which another session can go on."""
        with self._turn:
            state = self._state.whole()
        return {
            slot.info.name: from_parts(slot, _copied(state[slot.info.name])) for slot in self._kept
        }

    def run(self, inputs: Mapping[str, object]) -> list[Result]:
        """As `Model.run`, but takes and returns only what is not state."""
        hidden = set(self._sources.values())
        try:
            given = to_parts(self._given, inputs, "the session")
            with self._turn:
                results, state = self._run_in_place(given) or self._run_on_copies(given)
                shown = [from_parts(*pair) for pair in results if pair[0].info.name not in hidden]
                # Last, since all that comes before may fail or be interrupted.
                self._state = state
                return shown
        except MemoryError as error:
            raise lack_of_memory("running the session", error) from None

    def _run_in_place(self, given: dict[str, Parts | None]) -> tuple[_Results, _State] | None:
        """None if a cache is full. Any other fault is left for the plain run to describe."""
        caches = self._state.caches
        if self._appender is None or not caches:
            return None
        stores = {name: [cache.store] for name, cache in caches.items()}
        arrays = flattened(self._inputs, {**given, **self._state.plain, **stores})
        with contextlib.suppress(InputError):
            measures = [cache.measure for cache in caches.values()]
            return self._outcome(
                self._appender.run([*arrays, *measures]),
                lambda name, axis, measure: Cache(caches[name].store, axis, len(measure)),
            )
        return None

    def _run_on_copies(self, given: dict[str, Parts | None]) -> tuple[_Results, _State]:
        arrays = self._run(flattened(self._inputs, given | self._state.whole()))
        return self._outcome(arrays, lambda _, axis, array: Cache.holding(array, axis))

    def _outcome(
        self, arrays: list[Array], to_cache: Callable[[str, int, Array], Cache]
    ) -> tuple[_Results, _State]:
        results = list(zip(self._outputs, grouped(self._outputs, arrays), strict=True))
        named = {slot.info.name: parts for slot, parts in results}
        plain = {name: named[source] for name, source in self._sources.items()}
        axes = self._appender.axes if self._appender else {}
        caches = {name: to_cache(name, axis, *plain.pop(name) or ()) for name, axis in axes.items()}
        return results, _State(plain, caches)


def _copied(parts: Parts | None) -> Parts | None:
    try:
        return None if parts is None else [array.copy() for array in parts]
    except MemoryError as error:
        raise lack_of_memory("copying a session's state", error) from None


def state_of(
    entry: Signature, entries: Sequence[Signature], state: Mapping[str, str]
) -> dict[str, str]:
    """What is left without the inputs that only other entries have."""
    others = {port.name for one in entries for port in one.inputs}
    others -= {port.name for port in entry.inputs}
    return {name: source for name, source in state.items() if name not in others}


def check_state(
    sources: Mapping[str, str], inputs: Sequence[Slot], outputs: Sequence[Slot]
) -> None:
    """Each output must be fit to become its input."""
    for name, source in sources.items():
        taken, made = _find("input", name, inputs), _find("output", source, outputs)
        if not _fits(made, taken):
            raise InputError(
                f"output {source!r} is {made}, so it cannot be the state of input {name!r}, "
                f"which is {taken}"
            )


def _find(kind: str, name: str, slots: Sequence[Slot]) -> TensorInfo:
    infos = {slot.info.name: slot.info for slot in slots}
    if name not in infos:
        raise InputError(
            f"the state names {name!r}, but the model's {kind}s are {', '.join(map(repr, infos))}"
        )
    return infos[name]


def _fits(made: TensorInfo, taken: TensorInfo) -> bool:
    kinds = {
        (info.dtype, info.is_sequence, info.is_optional, info.data_type) for info in (made, taken)
    }
    if len(kinds) > 1:
        return False
    if ANY_SHAPE in (made.shape, taken.shape):
        return True
    return len(made.shape) == len(taken.shape) and all(
        a == b or isinstance(a, str) or isinstance(b, str)
        for a, b in zip(made.shape, taken.shape, strict=True)
    )
