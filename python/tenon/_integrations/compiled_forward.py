"""Stands in for the `forward` of a model of `transformers`.

A call's arguments are split into tensors and a form, which is all the rest. Each form gets a model
of its own, so `generate` has three: the encoder, the decoder's first step, and its later steps.
"""

import functools
import inspect
import itertools
import json
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers.cache_utils import Cache

from tenon._core.errors import InputError, ModelError, UnsupportedError
from tenon._core.files import StrPath
from tenon._driver import api
from tenon._driver.options import Options
from tenon._frontends.pretrained import usual_free_axes, usual_inputs
from tenon._frontends.pytorch.tensors import to_array, to_tensor
from tenon._integrations import held_cache
from tenon._integrations.flat_call import Form, flatten, restore
from tenon._integrations.held_cache import CROSS, PAST, Held
from tenon._integrations.tensors import digest_of, stamps_of, with_two_along
from tenon._runtime import cache
from tenon._runtime.model import Model

# An output that continues an input has that one's name after this.
NEXT = "next_"

_is_tracing = ContextVar("is_tracing", default=False)
# Export changes PyTorch's global state.
_compiling = threading.RLock()


def install(model: Any, keywords: Mapping[str, Any]) -> None:
    """`generate` calls the encoder by itself, so that is compiled too."""
    model.forward = CompiledForward(model, keywords)
    model.save = model.forward.save
    if model.config.is_encoder_decoder and (encoder := model.get_encoder()) is not model:
        encoder.forward = CompiledForward(encoder, keywords)


@dataclass(frozen=True)
class _Program:
    model: Model
    results: Form
    # For each input, its sizes, with None for those that are symbolic.
    shapes: dict[str, list[int | None]]

    def takes(self, tensors: Mapping[str, Any]) -> bool:
        return all(
            fixed in (None, size)
            for name, x in tensors.items()
            for fixed, size in zip(self.shapes[name], x.shape, strict=True)
        )


class CompiledForward:
    def __init__(self, module: Any, keywords: Mapping[str, Any]) -> None:
        self._module, self._keywords = module, keywords
        # `transformers` reads the signature, to tell which arguments a model takes.
        self._original = type(module).forward.__get__(module)
        functools.update_wrapper(self, self._original, updated=())
        self.__signature__ = inspect.signature(self._original)
        self._programs: dict[Hashable, list[_Program]] = {}
        self._stamps: object = None
        self._digest: str | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return CompiledForward, (self._module, self._keywords)

    def __call__(self, *positional: Any, **named: Any) -> Any:
        if _is_tracing.get():
            return self._original(*positional, **named)
        if self._module.training:
            raise UnsupportedError("a model of tenon.from_pretrained cannot train; call its eval()")
        self._forget_if_changed()
        arguments = self._arguments(positional, named)
        given = next((x for x in arguments.values() if isinstance(x, Cache)), None)
        held = None if given is None else held_cache.held_by(given)
        tensors: dict[str, Any] = {}
        form = flatten(arguments, "", tensors, with_held=False)
        if held is not None:
            for program in self._programs.get(_key(form, tensors, has_past=True), ()):
                if program.model is held.model and program.takes(tensors):
                    return self._run(program, tensors, given)
            form = flatten(arguments, "", tensors)
        program = self._program(form, tensors, exact=False)
        try:
            return self._run(program, tensors, given)
        except InputError as error:
            # Export may have assumed something of the sizes that these break.
            try:
                program = self._program(form, tensors, exact=True)
            except (ModelError, UnsupportedError):
                raise error from None
            return self._run(program, tensors, given)

    def save(self, path: StrPath) -> None:
        """Writes a library for the model's usual inputs, with no cache, as `tenon compile` does."""
        tensors = usual_inputs(self._module)
        has_cache = hasattr(self._module.config, "use_cache")
        arguments = {**tensors, "return_dict": True} | ({"use_cache": False} if has_cache else {})
        form = flatten(arguments, "", {})
        self._compile(form, tensors, _shapes(tensors, []))[0].save(path)

    def _arguments(self, positional: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
        """By name and in one order, and without those that only repeat a default."""
        bound = self.__signature__.bind(*positional, **named)
        arguments: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            parameter = self.__signature__.parameters[name]
            if parameter.kind == parameter.VAR_KEYWORD:
                arguments |= dict(sorted(value.items()))
            elif value is not parameter.default:
                arguments[name] = value
        return arguments

    def _forget_if_changed(self) -> None:
        """The weights and the settings are compiled in."""
        module = self._module
        stamps = stamps_of(_weights(module).values()), repr(vars(module.config))
        if stamps != self._stamps:
            self._programs, self._digest, self._stamps = {}, None, stamps

    def _run(self, program: _Program, tensors: Mapping[str, Any], given: Cache | None) -> Any:
        model = program.model
        arrays = {name: to_array(x) for name, x in tensors.items()}
        if given is None or not model.state:
            names, results = [info.name for info in model.outputs], model.run(arrays)
        else:
            names = [info.name for info in model.outputs if not info.name.startswith(NEXT)]
            past = {name: arrays.pop(name) for name in model.state if name in arrays}
            held = held_cache.held_by(given)
            session = held.session if held else model.session(past)
            *results, length = session.run(arrays)
            names.pop()
            if held is None:
                held = Held(model, session, held_cache.parts_of(given)[PAST], 0)
            held.length = int(length)
        outputs = dict(zip(names, map(to_tensor, results), strict=True))
        # An encoder's result, and its keys and values, pass through the decoder unchanged.
        unchanged = {f"input:{name}": x for name, x in tensors.items()}
        return restore(program.results, outputs | unchanged, given)

    def _program(self, form: Form, tensors: Mapping[str, Any], exact: bool) -> _Program:
        has_past = any(name.startswith(f"{PAST}_") for name in tensors)
        known = self._programs.setdefault(_key(form, tensors, has_past), [])
        actual: dict[str, list[int | None]] = {name: [*x.shape] for name, x in tensors.items()}

        def find() -> _Program | None:
            same = (x for x in known if x.shapes == actual)
            others = () if exact else (x for x in reversed(known) if x.takes(tensors))
            return next(itertools.chain(same, others), None)

        if found := find():
            return found
        with _compiling:
            if found := find():
                return found
            shapes = actual if exact else _shapes(tensors, [x.shapes for x in known])
            try:
                known.append(self._cached(form, tensors, shapes))
            except (ModelError, UnsupportedError):
                if exact or has_past:
                    raise
                known.append(self._cached(form, tensors, actual))
            return known[-1]

    def _cached(
        self, form: Form, tensors: Mapping[str, Any], shapes: dict[str, list[int | None]]
    ) -> _Program:
        key = None
        if cache.most_bytes():
            module = self._module
            self._digest = self._digest or digest_of(_weights(module))
            versions = torch.__version__, transformers.__version__, str(torch.get_default_dtype())
            layers = [f"{name}:{type(x)}:{x.extra_repr()}" for name, x in module.named_modules()]
            config = module.config.to_json_string(False), module.config._attn_implementation
            types = [str(x.dtype) for x in tensors.values()]
            source = versions, layers, config, self._digest, form, shapes, types
            # A hook's code is traced too, but no key could cover it.
            if not any(map(_has_foreign_code, module.modules())):
                key = Options(**self._keywords).cache_key(source)
        results: Form | None = cache.read_note(key)

        def build() -> Model:
            nonlocal results
            model, results = self._compile(form, tensors, shapes)
            cache.write_note(key, results)
            return model

        model = api.compile_cached(key, self._keywords.get("threads"), build)
        if results is None:
            model = build()
        assert results is not None
        return _Program(model, results, shapes)

    def _compile(
        self, form: Form, tensors: Mapping[str, Any], shapes: Mapping[str, list[int | None]]
    ) -> tuple[Model, Form]:
        traced = _Flat(self._module, form, [*tensors])
        examples, dynamic = {}, torch.export.ShapesCollection()
        for name, x in tensors.items():
            free = [axis for axis, size in enumerate(shapes[name]) if size is None]
            examples[name] = with_two_along(x.clone(memory_format=torch.contiguous_format), free)
            dynamic[examples[name]] = dict.fromkeys(free, torch.export.Dim.AUTO)
        keywords = dict(self._keywords)
        if state := {name: NEXT + name for name in tensors if name.startswith(f"{PAST}_")}:
            keywords["state"] = state
        # A decoder, or a call with no mask, has no padding to skip.
        if keywords.get("padding") not in tensors or any("decoder" in name for name in tensors):
            keywords.pop("padding", None)
        token = _is_tracing.set(True)
        try:
            model = api.compile(traced, example_inputs=examples, dynamic_shapes=dynamic, **keywords)
        finally:
            _is_tracing.reset(token)
        return model, traced.results()


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives named tensors, and notes the form of the results."""

    def __init__(self, module: Any, form: Form, names: Sequence[str]) -> None:
        super().__init__()
        self.module = module
        forms: list[Form] = []
        # Export refuses a module that changes its attributes, but cannot see into a closure.
        self.results: Callable[[], Form] = lambda: forms[0]

        def forward(**tensors: Any) -> dict[str, Any]:
            _share_sizes(tensors)
            return self._flat(restore(form, tensors), tensors, forms.append)

        # Export cannot check the sizes of an argument that the signature does not name.
        kind = inspect.Parameter.KEYWORD_ONLY
        vars(forward)["__signature__"] = inspect.Signature(
            [inspect.Parameter(n, kind) for n in names]
        )
        self.forward = forward

    def _flat(
        self, arguments: Mapping[str, Any], tensors: Mapping[str, Any], note: Callable[[Form], None]
    ) -> dict[str, Any]:
        made: dict[str, Any] = {}
        results = flatten(self.module.forward(**arguments), "", made)
        given = {id(x): f"input:{name}" for name, x in tensors.items()}
        note(_renamed(results, {n: given[id(x)] for n, x in made.items() if id(x) in given}))
        outputs = {name: x for name, x in made.items() if id(x) not in given}
        grown = [name for name in tensors if name.startswith(f"{PAST}_")]
        if not all(name in outputs for name in grown):
            raise UnsupportedError("it is given a cache, but returns none; pass use_cache=True")
        outputs |= {NEXT + name: outputs.pop(name) for name in grown}
        if grown:
            outputs["cache_length"] = torch.full((), outputs[NEXT + grown[0]].shape[-2])
        return outputs


def _share_sizes(tensors: Mapping[str, Any]) -> None:
    """Tells export which symbolic sizes are one, or it would reason about each by itself."""
    groups = [[x.shape[0] for x in tensors.values() if x.dim() > 1]]
    for prefix in (PAST, CROSS):
        groups.append([x.shape[-2] for name, x in tensors.items() if name.startswith(f"{prefix}_")])
    for sizes in groups:
        symbolic = [size for size in sizes if isinstance(size, torch.SymInt)]
        for size in symbolic[1:]:
            if size.node.hint == symbolic[0].node.hint:
                torch._check(size == symbolic[0])


def _renamed(form: Any, names: Mapping[str, str]) -> Any:
    match form:
        case ["tensor", str(name)]:
            return ["tensor", names.get(name, name)]
        case list():
            return [_renamed(part, names) for part in form]
        case dict():
            return {key: _renamed(part, names) for key, part in form.items()}
    return form


def _key(form: Form, tensors: Mapping[str, Any], has_past: bool) -> Hashable:
    """The same whether the past is among the tensors, or in a session."""
    types = ((n, x.dtype, x.dim()) for n, x in tensors.items() if not n.startswith(f"{PAST}_"))
    return json.dumps(form), has_past, frozenset(types)


def _weights(module: Any) -> dict[str, Any]:
    return dict(itertools.chain(module.named_parameters(), module.named_buffers()))


def _has_foreign_code(module: Any) -> bool:
    hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    owners = [type(module), *hooks, vars(module).get("forward", CompiledForward)]
    packages = {str(getattr(x, "__module__", "")).partition(".")[0] for x in owners}
    return not packages <= {"tenon", "torch", "transformers"}


def _shapes(
    tensors: Mapping[str, Any], earlier: list[dict[str, list[int | None]]]
) -> dict[str, list[int | None]]:
    """An axis is symbolic if such axes usually vary, or if it has been seen to."""
    batch = max((len(x) for x in tensors.values() if x.dim() > 1), default=1)
    shapes: dict[str, list[int | None]] = {}
    for name, x in tensors.items():
        free = usual_free_axes(name, x)
        if x.dim() > 1 and len(x) == 1 < batch:
            free.remove(0)  # It is broadcast.
        if x.dim() > 1 and x.shape[1] == 1:
            free.discard(1)  # A decoder takes one token at a time.
        free |= {i for own in earlier for i, size in enumerate(own[name]) if size != x.shape[i]}
        shapes[name] = [None if axis in free else size for axis, size in enumerate(x.shape)]
    return shapes
