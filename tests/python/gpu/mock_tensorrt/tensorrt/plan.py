"""A built engine. `library.cpp` calls its methods, with the addresses of the shim's memory."""

import ctypes
import functools
import math
import pickle

import numpy as np

from tensorrt import layers


@functools.cache
def load(address, size):
    return pickle.loads(ctypes.string_at(address, size))


class Plan:
    def __init__(self, inputs, steps, outputs, config):
        self.inputs, self.steps, self.outputs = inputs, steps, outputs
        self.flags = config.flags
        self.profile = {name: (shape,) * 3 for name, (_, _, shape) in inputs.items()}
        self.profile |= config.profile
        # The kind of each layer of the last run, and the type of its result.
        self.types = []

    def check_profile(self):
        for point in range(3):
            shapes = {name: points[point] for name, points in self.profile.items()}
            for name, shape in shapes.items():
                self.check_shape(name, shape)
            self._compute_zeros(shapes)

    def check_shape(self, name, shape):
        least, _, most = self.profile[name]
        for size, declared, low, high in zip(shape, self.inputs[name][2], least, most, strict=True):
            assert 0 <= low <= size <= high, "a size is outside the profile"
            assert declared in (size, -1)

    def write_shape(self, shapes, name, address):
        shape = self._compute_zeros(shapes)[name].shape
        ctypes.c_int32.from_address(address).value = len(shape)
        (ctypes.c_int64 * len(shape)).from_address(address + 8)[:] = shape

    def run(self, shapes, addresses):
        arrays = {}
        for name, (_, dtype, _) in self.inputs.items():
            data = ctypes.string_at(addresses[name], math.prod(shapes[name]) * dtype.itemsize)
            arrays[name] = np.frombuffer(data, dtype).reshape(shapes[name])
        for name, array in self._compute(arrays).items():
            ctypes.memmove(addresses[name], array.tobytes(), array.nbytes)

    def _compute_zeros(self, shapes):
        return self._compute({x: np.zeros(shapes[x], own[1]) for x, own in self.inputs.items()})

    def _compute(self, arrays):
        values, named = {}, {}
        for name, (tensor, _, _) in self.inputs.items():
            values[id(tensor)] = arrays[name]
            for axis, label in tensor.dimension_names.items():
                assert named.setdefault(label, arrays[name].shape[axis]) == arrays[name].shape[axis]

        def found(item):
            return [*map(found, item)] if isinstance(item, list) else values.get(id(item), item)

        self.types = []
        for kind, arguments, settings, result in self.steps:
            keywords = {key: found(value) for key, value in settings.items()}
            with np.errstate(all="ignore"):
                array = np.asarray(getattr(layers, kind)(*map(found, arguments), **keywords))
            assert array.ndim <= 8
            values[id(result)] = array
            self.types.append((kind, array.dtype.name))
        return {tensor.name: values[id(tensor)] for tensor in self.outputs}
