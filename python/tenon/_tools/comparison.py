"""`tenon.compare`: what a lower precision costs, and what it saves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tenon._core.errors import Error, InputError
from tenon._runtime.artefact import Artefact
from tenon._runtime.machines import HERE
from tenon._runtime.model import Model
from tenon._runtime.samples import each_sample
from tenon._tools.agreement import Agreement, OutputComparison
from tenon._tools.benchmark import median_times
from tenon._tools.call_graph import printable

Inputs = Mapping[str, object]

FLOAT_KEYWORDS = {"precision": None, "weights": None, "calibration": None}
# These choose among the kernels of one build, and another build has other kernels.
NO_TUNING = {"parameters": None, "tuning": None}
# The layers are compared on this many samples, since all their results are held at once.
SAMPLES_FOR_LAYERS = 4
LAYERS_SHOWN = 8
BAR_WIDTH = 24
SECONDS_OF_TIMING = 0.5


@dataclass(frozen=True)
class LayerLoss:
    """A node's `error`, as in `OutputComparison`, and the part that its inputs do not have."""

    __module__ = "tenon"

    node: str
    error: float
    added: float


@dataclass(frozen=True)
class Comparison:
    """What `tenon.compare` found. Printing it gives the report.

    Attributes:
        layers: Those that add error, the worst first.
        size, reference_size: The bytes of each artefact, if both models have one.
        seconds, reference_seconds: The median time of a run on the first sample.
    """

    __module__ = "tenon"

    samples: int
    outputs: tuple[OutputComparison, ...]
    layers: tuple[LayerLoss, ...]
    size: int | None
    reference_size: int | None
    seconds: float
    reference_seconds: float

    def __str__(self) -> str:
        lines = [f"On {self.samples} sample{'' if self.samples == 1 else 's'}:"]
        for output in self.outputs:
            lines += [f"  Output {output.name!r}", *(f"    {x}" for x in _describe(output))]
        if self.size and self.reference_size:
            sizes = f"{self.size / 1e6:.3g} MB, against {self.reference_size / 1e6:.3g} MB"
            lines.append(f"  Size   {sizes}: {self.size / self.reference_size:.0%}")
        times = f"{self.seconds * 1e3:.3g} ms, against {self.reference_seconds * 1e3:.3g} ms"
        lines.append(f"  Time   {times}: {self.reference_seconds / self.seconds:.2f}x the speed")
        if self.layers:
            lines.append("The layers that add most error:")
        for layer in self.layers[:LAYERS_SHOWN]:
            share = layer.added / self.layers[0].added
            bar = "#" * (math.ceil(share * BAR_WIDTH) if math.isfinite(share) else BAR_WIDTH)
            lines.append(f"  {layer.added:7.2%} {bar:{BAR_WIDTH}} {printable(layer.node)}")
        return "\n".join(lines)


def _describe(output: OutputComparison) -> list[str]:
    lines = []
    if output.error is not None:
        lines.append(f"Error              {output.error:.2%} of its root mean square")
    if output.mean_cosine is not None:
        cosines = f"{output.mean_cosine:.5f} on average, {output.worst_cosine:.5f} at worst"
        lines.append(f"Cosine similarity  {cosines}")
    if output.top_agreement is not None:
        title = "Equal elements" if output.error is None else "Same top class"
        lines.append(f"{title:19}{output.top_agreement:.1%}")
    if output.kl_divergence is not None:
        lines.append(f"KL divergence      {output.kl_divergence:.2g}")
    if output.mismatches:
        lines.append(f"Another shape      in {output.mismatches} of the samples")
    return lines or ["Nothing to compare"]


def compare(model: Model, reference: object, inputs: object) -> Comparison:
    """Reports what `precision=` or `weights=` has cost a model, and what it has saved.

    Args:
        reference: The `Model` to compare with, or the source that `model` was compiled from, which
            is then compiled in floats. To rank the layers, the source must be given here, or else
            `model` must have been compiled from a file.
        inputs: An iterable of samples, as for `calibration=`, or the dict or array of one.
    """
    if not isinstance(model, Model):
        raise Error(f"compare takes a tenon.Model first, not a {type(model).__name__}")
    recipe: Any = model._recipe
    source = recipe and recipe.source()
    if not isinstance(reference, Model):
        source, reference = reference, _rebuild(model, reference, FLOAT_KEYWORDS)
    names = [info.name for info in model.outputs]
    if names != (others := [info.name for info in reference.outputs]):
        raise InputError(f"the model gives {names}, but the reference gives {others}")

    is_one = isinstance(inputs, Mapping) or hasattr(inputs, "shape")
    agreements = [Agreement(name) for name in names]
    kept: list[Inputs] = []
    count = 0
    for context, sample in each_sample([inputs] if is_one else inputs, model, "inputs"):
        with context:
            _add_run(agreements, model, reference, sample)
        count += 1
        if len(kept) < SAMPLES_FOR_LAYERS:
            kept.append(sample)
    runs = {"model": partial(model.run, kept[0]), "reference": partial(reference.run, kept[0])}
    seconds = median_times(runs, SECONDS_OF_TIMING)
    layers = _rank_layers(model, source, kept) if recipe and source is not None else ()
    outputs = tuple(agreement.result() for agreement in agreements)
    return Comparison(count, outputs, layers, _size(model), _size(reference), *seconds.values())


def _add_run(agreements: Sequence[Agreement], model: Model, reference: Model, x: Inputs) -> None:
    for agreement, *pair in zip(agreements, model.run(x), reference.run(x), strict=True):
        agreement.add(*pair)


def _size(model: Model) -> int | None:
    return model._executor.size if isinstance(model._executor, Artefact) else None


def _read(model: Model, source: object, changes: Mapping[str, object]) -> Any:
    from tenon._driver.compilation import Compilation

    keywords = getattr(model._recipe, "keywords", {})
    compilation = Compilation(source, **{**keywords, **NO_TUNING, **changes})
    compilation.settings.seeds_all = True
    return compilation


def _rebuild(
    model: Model, source: object, changes: Mapping[str, object], exposed: Sequence[str] = ()
) -> Model:
    """Compiles the source as `model` was, but for `changes`, to run where and as that does."""
    compilation, executor = _read(model, source, changes), model._executor
    compilation.expose(exposed)
    threads = executor.threads if isinstance(executor, Artefact) else 0
    result: Model = compilation.model(threads, getattr(executor, "machine", HERE))
    return result if not model._signature.name else result[model._signature.name]


def _rank_layers(model: Model, source: object, samples: Sequence[Inputs]) -> tuple[LayerLoss, ...]:
    """Compares builds that give each layer's inputs and result. Errors add as their squares do.

    Other nodes only pass an error on, though a ReLU or a norm can make it relatively larger.
    """
    compilation = _read(model, source, FLOAT_KEYWORDS)
    origins, sources = compilation.values(), compilation.layers()
    exposed = sorted({*sources}.union(*sources.values()))
    ours, theirs = (_rebuild(model, source, x, exposed) for x in ({}, FLOAT_KEYWORDS))
    agreements = [Agreement(info.name) for info in ours.outputs]
    for sample in samples:
        _add_run(agreements, ours, theirs, sample)
    errors = {x.name: x.error or 0 for x in (agreement.result() for agreement in agreements)}
    # A NaN is the worst of errors.
    errors = {name: math.inf if math.isnan(error) else error for name, error in errors.items()}
    # Several tensors may come from one node.
    losses: dict[str, LayerLoss] = {}
    for name, before in sources.items():
        error, given = errors.get(name, 0), max((errors.get(x, 0) for x in before), default=0)
        if error > given:
            node = origins[name]
            earlier = losses[node].added if node in losses else 0
            losses[node] = LayerLoss(node, error, math.sqrt(error**2 - given**2 + earlier**2))
    return tuple(sorted(losses.values(), key=lambda loss: -loss.added))
