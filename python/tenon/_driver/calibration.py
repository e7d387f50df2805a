"""Runs a float model on the user's samples, and sums up what its layers' inputs are like."""

from collections.abc import Callable, Mapping, Sized

import numpy as np

from tenon import _compiler
from tenon._core.arrays import is_float
from tenon._core.errors import InputError
from tenon._runtime.model import Model
from tenon._runtime.samples import each_sample
from tenon._runtime.values import to_parts


def calibrate(
    observer: Model, samples: object, progress: Callable[[str, int, int], None]
) -> _compiler.Calibration:
    """`observer` is the model as compiled with `settings.observes`."""
    calibration = _compiler.Calibration()
    count = len(samples) if isinstance(samples, Sized) else 0
    for number, (context, inputs) in enumerate(each_sample(samples, observer, "calibration")):
        progress(f"calibrate, sample {number + 1}", number, max(count, 1))
        with context:
            _require_values(observer, inputs)
            for info, value in zip(observer.outputs, observer.run(inputs), strict=True):
                if isinstance(value, np.ndarray) and value.dtype == np.float32:
                    calibration.add(info.name, value)
    return calibration


def _require_values(model: Model, inputs: Mapping[str, object]) -> None:
    """One input may be empty, as a cache is at first."""
    parts = {name: own or () for name, own in to_parts(model._inputs, inputs).items()}
    for name, arrays in parts.items():
        if any(is_float(x.dtype) and not np.isfinite(x).all() for x in arrays):
            raise InputError(f"input {name!r} has a NaN or an infinity")
    if not any(x.size for arrays in parts.values() for x in arrays):
        raise InputError("it is empty")
