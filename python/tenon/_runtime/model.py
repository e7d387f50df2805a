"""A model that is ready to run."""

import copy
import functools
import itertools
from collections.abc import Mapping, Sequence
from operator import index
from typing import Any, Protocol, SupportsIndex

from tenon import _loader
from tenon._core.arrays import Array
from tenon._core.cuda_tensors import is_on_cuda
from tenon._core.errors import Error, InputError, error_context, lack_of_memory
from tenon._core.files import StrPath, open_for_reading, refuse_bad_download
from tenon._core.lazy import Lazy
from tenon._core.model_files import Sources
from tenon._runtime.artefact import Artefact
from tenon._runtime.calling import Calling, Stateful
from tenon._runtime.machines import HERE, Machine
from tenon._runtime.remote import machine_named
from tenon._runtime.session import Session, state_of, step_through
from tenon._runtime.signature import Signature, TensorInfo, slots
from tenon._runtime.strings import Unlisted
from tenon._runtime.values import Result, exact_arrays, flattened, is_plain, to_parts, to_results

MOST_THREADS = _loader.MOST_THREADS


class Executor(Protocol):
    """Runs a model's entries, which take and return plain tensors."""

    # As JSON, in the form that an artefact stores.
    description: str
    entries: tuple[Signature, ...]
    state: dict[str, str]

    def run(self, entry: int, inputs: Sequence[Array]) -> list[Array]: ...

    def save(self, path: StrPath) -> None: ...


class Model:
    """Made by `tenon.compile` or `tenon.load`. Many threads may run one model at once."""

    __module__ = "tenon"
    # Python would otherwise iterate by subscripts.
    __iter__ = None
    # The oldest pickles restore a model's attributes directly, and lack this one.
    _sources: Sources | None = None
    # With a lower precision, what `tenon.compare` needs to compile the model again.
    _recipe: object = None
    # The session in which calls run, if the source carries state from one to the next.
    _calls: Session | None = None

    def __init__(
        self,
        executor: Executor,
        entry: int = 0,
        calling: Calling | None = None,
        sources: Sources | None = None,
    ) -> None:
        self._calling, self._sources = calling, sources
        self._executor, self._entry = executor, entry
        self._signature = executor.entries[entry]
        self._inputs, self._outputs = slots(self._signature.inputs), slots(self._signature.outputs)
        self._run = functools.partial(executor.run, entry)
        self._cuda = executor if isinstance(executor, Artefact) and executor.takes_cuda else None
        if isinstance(calling, Stateful) and self.state.keys() == calling.initial_state.keys():
            self._calls = self.session()

    @Lazy
    def _takes_plain(self) -> bool:
        return all(map(is_plain, self._inputs))

    @Lazy
    def _gives_plain(self) -> bool:
        return all(map(is_plain, self._outputs))

    @property
    def entries(self) -> list[str]:
        """The names that `model[name]` takes. An imported model has none."""
        return [entry.name for entry in self._executor.entries if entry.name]

    def __getitem__(self, name: str) -> "Model":
        """One of a module's entries. They share their weights, and are saved together."""
        if name not in self.entries:
            listing = ", ".join(map(repr, self.entries)) or "none"
            raise Error(f"there is no entry {name!r}; the model has {listing}")
        entry = Model(self._executor, self.entries.index(name), sources=self._sources)
        entry._recipe = self._recipe
        return entry

    @property
    def inputs(self) -> list[TensorInfo]:
        return [slot.info for slot in self._inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [slot.info for slot in self._outputs]

    @property
    def state(self) -> dict[str, str]:
        """For each input that a session feeds, the output that it comes from."""
        return state_of(self._signature, self._executor.entries, self._executor.state)

    def run(self, inputs: Mapping[str, object], *, on_device: bool = False) -> list[Result]:
        """Takes NumPy arrays or DLPack tensors by name, and returns new arrays in order.

        A sequence is a list of them, and an empty optional is None. Values of data types are nested
        lists, tuples and `tenon.Data`.

        Args:
            on_device: For the target `cuda`, leave plain outputs on the GPU, as DLPack tensors.
        """
        try:
            return self._run_named(inputs, on_device)
        except MemoryError as error:
            raise lack_of_memory("running the model", error) from None

    def _run_named(self, inputs: Mapping[str, object], on_device: bool) -> list[Result]:
        if self._takes_plain and not on_device and (exact := exact_arrays(self._inputs, inputs)):
            arrays = self._run(exact)
            return arrays if self._gives_plain else to_results(self._outputs, arrays, {})
        unlisted: Unlisted = {}
        parts = to_parts(self._inputs, inputs, takes_cuda=self._cuda is not None, unlisted=unlisted)
        if not on_device:
            arrays = self._run(flattened(self._inputs, parts))
        elif self._cuda is None:
            raise Error("on_device needs a model for the target cuda that runs in this process")
        else:
            starts = itertools.accumulate((len(slot.ports) for slot in self._outputs), initial=0)
            plain = [i for slot, i in zip(self._outputs, starts, strict=False) if is_plain(slot)]
            arrays = self._cuda.run(self._entry, flattened(self._inputs, parts), plain)
        return to_results(self._outputs, arrays, unlisted)

    def session(self, initial_state: Mapping[str, object] | None = None) -> Session:
        """Starts from a copy of `initial_state`, which has a value for each key of `state`.

        An optional input, such as a TFLite model's variable, may be left out. So may a PyTorch
        module's buffer, which then starts as it was when the model was compiled.
        """
        executor = self._executor
        start = functools.partial(_loader.SessionState, executor.description, self._entry)
        step = step_through(self._run, self._signature.inputs)
        if isinstance(executor, Artefact) and executor.machine is HERE:
            step = executor.step
        initial = {} if initial_state is None else initial_state
        if isinstance(self._calling, Stateful) and isinstance(initial, Mapping):
            initial = {**self._calling.initial_state, **initial}
        return Session(start, step, self._inputs, self._outputs, self.state, initial)

    def __call__(self, /, *positional: object, **named: object) -> Any:
        """Takes inputs in order or by name, and returns the one output or a tuple of them.

        A model that was compiled from PyTorch takes and returns what its source would.
        """
        if isinstance(self._calling, Stateful):
            if self._calls is None:
                raise Error("a module that changes buffers and has state= runs in model.session()")
            inputs = self._calling.stateless.flatten(positional, named)
            return self._calling.nest(self._calls.run(inputs))
        inputs = self._arguments(positional, named)
        if self._calling is not None:
            on_device = self._cuda is not None and any(map(is_on_cuda, inputs.values()))
            return self._calling.nest(self.run(inputs, on_device=on_device))
        outputs = self.run(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _arguments(
        self, positional: Sequence[object], named: Mapping[str, object]
    ) -> Mapping[str, object]:
        """The arguments of a call, as `run` takes them."""
        if self._calling is not None:
            return self._calling.flatten(positional, named)
        infos, inputs = self.inputs, dict(named)
        if len(positional) > len(infos):
            raise InputError(f"the model takes {len(infos)} inputs, not {len(positional)}")
        for info, value in zip(infos, positional, strict=False):
            if info.name in inputs:
                raise InputError(f"input {info.name!r} is given twice")
            inputs[info.name] = value
        return inputs

    def save(self, path: StrPath) -> None:
        """Writes a shared library (`.so`), and beside it a C header with the suffix `.h`.

        With the suffix `.a` it is a static library. For the target `c` it is source, with `.c`,
        and a model for another system takes `.dll`, `.dylib` or `.wasm`.
        Any other suffix is refused, and so is a file that the model was compiled from.
        """
        if self._sources and self._sources.include(path):
            raise Error(f"cannot write {path}: the model was compiled from that file")
        self._executor.save(path)

    def __reduce__(self) -> tuple[object, ...]:
        """The rest is derived from these, and may hold native objects that cannot be pickled."""
        made = Model, (self._executor, self._entry, self._calling, self._sources)
        return made if self._calls is None else (*made, {"_buffers": self._calls.state})

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if "_buffers" in attributes:
            self._calls = self.session(attributes["_buffers"])
        else:
            vars(self).update(attributes)

    def __deepcopy__(self, memo: object) -> "Model":
        """Only the state of calls ever changes, so a copy shares all else."""
        return self if self._calls is None else copy.copy(self)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{info.name}: {info}" for info in infos)
            for infos in (self.inputs, self.outputs)
        )
        return f"<tenon.Model ({inputs}) -> ({outputs})>"


def load(
    path: StrPath,
    *,
    threads: int | None = None,
    runner: str = "local",
    verify: bool = False,
    assume_unchanged: bool = False,
) -> Model:
    """Opens a saved artefact. It is native code, so load only files that you trust.

    Args:
        threads: How many threads a run may use. By default, the CPUs that the process may use.
        runner: Where it runs: `local`, `exec:COMMAND` as for an emulator, or `ssh://HOST`.
        verify: Check all the weights against their checksum. By default, samples are checked.
        assume_unchanged: Promise that nothing writes to the file while the model lives. One that
            cannot be leased, such as another user's, is then mapped and shared, and not copied.
    """
    count, machine = thread_count(threads), machine_named(runner)
    return Model(
        open_artefact(path, count, machine, verify=verify, may_change=not assume_unchanged)
    )


def open_artefact(
    path: StrPath,
    threads: int,
    machine: Machine,
    *,
    verify: bool = False,
    may_change: bool = True,
    may_be_language: bool = False,
) -> Artefact:
    with error_context(path), open_for_reading(path) as file:
        refuse_bad_download(file)
        contents = _loader.ArtefactFile(file.fileno(), may_change)
        artefact = Artefact(contents, threads, machine)
        if artefact.language and not may_be_language:
            raise Error("it is a language model: use tenon.LanguageModel, or `tenon chat`")
        if verify:
            contents.verify()
        else:
            contents.check()
        # A library that a back end needs may be missing.
        if artefact.backends and artefact.is_native:
            artefact.load()
        return artefact


def architecture_of(path: StrPath) -> str:
    """Reads an artefact's architecture, and none of its weights."""
    with error_context(path), open_for_reading(path) as file:
        return Artefact(_loader.ArtefactFile(file.fileno(), False), 0).architecture


def verify_artefact(path: StrPath) -> None:
    """Checks all of an artefact against its checksums, and loads none of its code."""
    with error_context(path), open_for_reading(path) as file:
        refuse_bad_download(file)
        _loader.ArtefactFile(file.fileno(), True).verify()


def thread_count(threads: int | None) -> int:
    """Checks a number of threads, and gives it as the runtime takes it: 0 is the default."""
    if threads is None:
        return 0
    if not isinstance(threads, SupportsIndex) or not 1 <= index(threads) <= MOST_THREADS:
        raise Error(f"threads must be an integer from 1 to {MOST_THREADS}, not {threads!r}")
    return index(threads)
