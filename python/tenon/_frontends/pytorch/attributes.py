"""Finds the state that a module keeps in Python's attributes, which no traced graph can hold."""

import copy
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_map_only

from tenon._core.errors import UnsupportedError

_MISSING = object()
# A module's attributes that are parameters, buffers or modules lie in these dicts.
_REGISTRIES = ("_parameters", "_buffers", "_modules")
# PyTorch's hooks, which tracing itself adds and removes.
_BOOKKEEPING = vars(torch.nn.Module()).keys() - {*_REGISTRIES, "training"}
_PLAIN = (
    bool | int | float | complex | str | bytes | range | torch.dtype | torch.device | np.generic
)


@dataclass(frozen=True)
class _Holder:
    """A container, with a shallow copy. If it holds an object's attributes, that is its `owner`.

    A class's attributes count as the contents of a container, which is the class.
    """

    path: str
    live: Any
    saved: Any
    owner: object = None


@dataclass(frozen=True)
class _Change:
    """A change to an attribute of `owner`, or without an owner, to a container's contents."""

    path: str
    old: object
    new: object
    owner: object = None
    name: str = ""


class Snapshot:
    """A record of all that a module's attributes reach, except the elements of tensors."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._holders: list[_Holder] = []
        self.tensors: dict[str, torch.Tensor] = {}
        seen: set[int] = set()
        waiting: deque[tuple[str, Any]] = deque([("self", module)])
        while waiting:
            path, value = waiting.popleft()
            if not isinstance(value, _PLAIN) and id(value) not in seen:
                seen.add(id(value))
                waiting += self._note(path, value)

    def _note(self, path: str, value: Any) -> list[tuple[str, Any]]:
        """Records the value, and returns the objects that it holds, with their paths."""
        held: list[tuple[str, Any]] = []
        if isinstance(value, torch.Tensor):
            self.tensors[path] = value
        if isinstance(value, dict | list | set | deque | np.ndarray):
            self._holders.append(_Holder(path, value, _shallow(value)))
        if isinstance(value, dict | list | tuple | deque):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            held += [(f"{path}[{key!r}]", item) for key, item in items]
        if isinstance(value, type) and not _is_librarys(value):
            self._holders.append(_Holder(value.__name__, value, _shallow(value)))
            held += [(f"{value.__name__}.{name}", x) for name, x in _shallow(value).items()]
        elif _is_users(value):
            held += [("", kind) for kind in type(value).__mro__]
            registries = _REGISTRIES if isinstance(value, torch.nn.Module) else ()
            skipped = {*registries, *_BOOKKEEPING} if registries else ()
            for live in (vars(value), *(vars(value)[name] for name in registries)):
                self._holders.append(_Holder(path, live, dict(live), value))
                held += [(f"{path}.{name}", x) for name, x in live.items() if name not in skipped]
        return held

    def changes(self) -> list[_Change]:
        found = []
        for holder in self._holders:
            if holder.owner is None:
                if _differs(holder):
                    found.append(_Change(holder.path, holder.saved, _shallow(holder.live)))
                continue
            for name in {**holder.saved, **holder.live}:
                old, new = (each.get(name, _MISSING) for each in (holder.saved, holder.live))
                if not _is_same(old, new):
                    found.append(_Change(f"{holder.path}.{name}", old, new, holder.owner, name))
        return found

    def restore(self) -> None:
        for holder in filter(_differs, self._holders):
            live, saved = holder.live, holder.saved
            if isinstance(live, np.ndarray):
                live[...] = saved
            elif isinstance(live, type):
                for name in _shallow(live).keys() - saved.keys():
                    delattr(live, name)
                for name, value in saved.items():
                    if vars(live).get(name, _MISSING) is not value:
                        setattr(live, name, value)
            else:
                live.clear()
                (live.update if isinstance(live, dict | set) else live.extend)(saved)


def _is_users(value: object) -> bool:
    """Whether to track the object. A library's logger or queue may be shared with other code."""
    if isinstance(value, torch.nn.Module | SimpleNamespace):
        return True
    has_attributes = isinstance(getattr(value, "__dict__", None), dict)
    return has_attributes and not _is_librarys(type(value))


def _is_librarys(kind: type) -> bool:
    package = str(kind.__module__).partition(".")[0]
    return package in sys.stdlib_module_names or package in ("torch", "numpy")


def _shallow(container: Any) -> Any:
    if isinstance(container, type):
        return {name: x for name, x in vars(container).items() if not name.startswith("__")}
    if isinstance(container, np.ndarray | set):
        return container.copy()
    return dict(container) if isinstance(container, dict) else list(container)


def _is_same(old: object, new: object) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, tuple) and isinstance(new, tuple):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return isinstance(old, _PLAIN) and bool(old == new)


def _differs(holder: _Holder) -> bool:
    live, saved = holder.live, holder.saved
    if isinstance(live, np.ndarray):
        return bool(live.tobytes() != saved.tobytes())
    if isinstance(live, set):
        return bool(live != saved)
    if isinstance(live, dict | type):
        live, saved = _shallow(live).items(), saved.items()
    return not _is_same(tuple(live), tuple(saved))


@contextmanager
def watching(module: torch.nn.Module, changed: list[str]) -> Iterator[None]:
    """Puts the module back as it was, and adds to `changed` the attributes that a call changed.

    Changes are collected as each call ends, since `torch.export` then undoes some itself.
    """
    before: list[Snapshot] = []

    def begin(*_: object) -> None:
        before.append(Snapshot(module))

    def end(*_: object) -> None:
        changed.extend(change.path for change in before.pop().changes())

    with ExitStack() as stack:
        stack.callback((start := Snapshot(module)).restore)
        stack.enter_context(_refusing_writes(module, start))
        stack.enter_context(module.register_forward_pre_hook(begin, prepend=True))
        stack.enter_context(module.register_forward_hook(end))
        yield


@contextmanager
def _refusing_writes(module: torch.nn.Module, start: Snapshot) -> Iterator[None]:
    """Tracing uses fake parameters and buffers, but may really write to any other tensor."""
    registered = {*map(id, module.parameters()), *map(id, module.buffers())}
    others = {
        path: x
        for path, x in start.tensors.items()
        if id(x) not in registered
        and type(x) is torch.Tensor
        and x.layout == torch.strided
        and not x.is_meta
    }
    copies = {path: x.detach().clone() for path, x in others.items()}
    try:
        yield
    finally:
        written = [path for path, x in others.items() if not _are_equal(x, copies[path])]
        for path in written:
            others[path].detach().copy_(copies[path])
    if written:
        raise UnsupportedError(_refusal(written))


def refuse_state(module: torch.nn.Module, examples: Any, changed_buffers: Sequence[str]) -> None:
    """Runs a module that changes attributes, and refuses it if a call depends on the one before.

    Two kinds of change are harmless. An attribute may be written before it is read, as by
    `weight_norm`. Or it may be a cache, which the first call fills whatever the data is.
    `examples` are the positional arguments and the keywords.
    """

    def call(vary: Callable[[torch.Tensor], torch.Tensor] = torch.clone) -> object:
        with torch.no_grad(), torch.random.fork_rng(devices=[]), _copying(module, changed_buffers):
            arguments, keywords = tree_map_only(torch.Tensor, vary, examples)
            return module(*arguments, **keywords)

    start = Snapshot(module)
    try:
        call()
        changes = start.changes()
        start.restore()
        with _noting_reads(changes) as read:
            call()
        carried = [x.path for x in changes if x.owner is None or x.path in read]
        start.restore()
        if carried and not _is_cache(start, call, carried):
            raise UnsupportedError(_refusal(carried))
    finally:
        start.restore()


@contextmanager
def _copying(module: torch.nn.Module, buffers: Sequence[str]) -> Iterator[None]:
    """Has a call change copies of these buffers."""
    paths = [name.rpartition(".") for name in buffers]
    with ExitStack() as stack:
        for owner, _, name in paths:
            held = module.get_submodule(owner)._buffers
            stack.callback(held.__setitem__, name, held[name])
            held[name] = held[name].clone()
        yield


def _refusal(paths: Sequence[str]) -> str:
    return (
        f"forward keeps state in {', '.join(paths)}, which a compiled model cannot change: take it "
        "as an argument, return its next value, and compile with state="
    )


@contextmanager
def _noting_reads(changes: Sequence[_Change]) -> Iterator[set[str]]:
    """Collects the paths of the attributes that are looked up while they have their old values."""
    read: set[str] = set()
    watched = {(id(x.owner), x.name): x for x in changes if x.owner is not None}

    def noting(look_up: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
        def note(owner: Any, name: str) -> Any:
            if change := watched.get((id(owner), name)):
                own = look_up(owner, "__dict__")
                holders = [own, *(own.get(each, {}) for each in _REGISTRIES)]
                if next((x[name] for x in holders if name in x), _MISSING) is change.old:
                    read.add(change.path)
            return look_up(owner, name)

        return note

    with ExitStack() as stack:
        for kind in {type(change.owner) for change in watched.values()}:
            if kind is SimpleNamespace:
                # A built-in class cannot be patched.
                read.update(x.path for x in watched.values() if type(x.owner) is kind)
            else:
                note = noting(kind.__getattribute__)
                stack.enter_context(mock.patch.object(kind, "__getattribute__", note))
        yield read


def _is_cache(start: Snapshot, call: Callable[..., object], paths: Sequence[str]) -> bool:
    """Whether a call leaves the same state and gives the same results, whatever came before it."""

    def outcome(*vary: object) -> tuple[object, object]:
        results = call(*vary)
        state = {change.path: change.new for change in start.changes() if change.path in paths}
        copies: tuple[object, object] = tree_map_only(
            (torch.Tensor, np.ndarray), copy.deepcopy, (state, results)
        )
        return copies

    try:
        first, other_later = outcome(), outcome(_other_data)
        start.restore()
        other_first, later = outcome(_other_data), outcome()
    except Exception:
        # The user's code may raise anything, on other data or on a second call.
        return False
    return _are_equal((first, other_first, first[0]), (later, other_later, other_first[0]))


def _other_data(x: torch.Tensor) -> torch.Tensor:
    """Different data of the same shape. An integer may be an index, so it becomes 0 or 1."""
    if x.is_floating_point():
        return x + 1 + torch.rand(x.shape, device=x.device).to(x.dtype)
    return (x == 0).to(x.dtype)


def _are_equal(first: object, second: object) -> bool:
    def equal(x: Any, y: Any) -> bool:
        if isinstance(x, torch.Tensor | np.ndarray) and type(x) is type(y):
            return x.shape == y.shape and bool(((x == y) | ((x != x) & (y != y))).all())
        return _is_same(x, y)

    (ours, layout), (theirs, other_layout) = tree_flatten(first), tree_flatten(second)
    return layout == other_layout and all(map(equal, ours, theirs))
