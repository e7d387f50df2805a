"""Lists of inputs, as `calibration=` and `tenon.compare` take them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from os import PathLike

from tenon._core.errors import InputError, error_context
from tenon._runtime.model import Model
from tenon._runtime.values import Value


class Named:
    """A sample that is read when its turn comes, and that errors call by `name`."""

    def __init__(self, name: str, read: Callable[[Model], Mapping[str, Value]]) -> None:
        self.name, self.read = name, read


def each_sample(
    samples: object, model: Model, keyword: str
) -> Iterator[tuple[AbstractContextManager[None], Mapping[str, object]]]:
    """Gives each sample as `run` takes it, with a context in which errors name the sample."""
    if isinstance(samples, Mapping | str | bytes) or not isinstance(samples, Iterable):
        raise InputError(
            f"{keyword} takes an iterable of samples, such as a list with a dict of inputs for "
            f"each, not a {type(samples).__name__}"
        )
    number = -1
    for number, sample in enumerate(samples):
        name = f"{keyword}: {sample.name if isinstance(sample, Named) else f'sample {number}'}"
        inputs: Mapping[str, object]
        if isinstance(sample, Named):
            inputs = sample.read(model)
        else:
            with error_context(name):
                inputs = _by_name(sample, model)
        yield error_context(name), inputs
    if number < 0:
        raise InputError(f"{keyword} has no samples")


def _by_name(sample: object, model: Model) -> Mapping[str, object]:
    """A dict has names, a tuple or a list has a call's arguments, and anything else is one."""
    if isinstance(sample, str | PathLike):
        raise InputError("it is a path; load the file, as with dict(numpy.load(path))")
    if not isinstance(sample, Mapping):
        return model._arguments(sample if isinstance(sample, tuple | list) else (sample,), {})
    is_for_run = model._calling is None or sample.keys() == {info.name for info in model.inputs}
    return sample if is_for_run else model._arguments((), sample)
