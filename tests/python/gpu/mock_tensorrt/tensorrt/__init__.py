"""Stands in for TensorRT's Python API, with only what Tenon calls.

A network is a list of layers, which `layers.py` computes. To build it is to run it at each point of
its profile, so a layer's rules on types and shapes are checked then.
"""

import ctypes
import enum
import os
import pickle

import ml_dtypes
import numpy as np

from tensorrt import layers, plan

__version__ = "11.1.0.0"

# Every plan that has been built, for tests to look at.
built = []


def _names(words):
    """An enumeration whose members are their own names."""
    return type("Names", (), {word: word for word in words})


class DataType:
    FLOAT, HALF, BF16 = map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16))
    INT64, BOOL = np.dtype(np.int64), np.dtype(np.bool_)


ActivationType = _names(layers.ACTIVATIONS)
UnaryOperation = _names(layers.UNARY)
ElementWiseOperation = _names(layers.BINARY)
ReduceOperation = _names(layers.REDUCERS)
BuilderFlag = _names(["TF32"])
MatrixOperation = _names(["NONE"])
PoolingType = _names(["MAX", "AVERAGE"])
SampleMode = _names(["STRICT_BOUNDS", "FILL", "CLAMP", "REFLECT"])
InterpolationMode = _names(["NEAREST", "LINEAR"])
ResizeCoordinateTransformation = _names(["ASYMMETRIC", "HALF_PIXEL", "ALIGN_CORNERS"])
ResizeRoundMode = _names(["FLOOR"])


class ILogger:
    Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING", start=0)


class Weights:
    """Holds only an address, which is read when the engine is built."""

    def __init__(self, dtype, address, count):
        self._place = dtype, address, count

    def __reduce__(self):
        dtype, address, count = self._place
        return np.frombuffer, (ctypes.string_at(address, count * dtype.itemsize), dtype)


class Tensor:
    def __init__(self, name=None):
        self.name = name
        self.dimension_names = {}

    def set_dimension_name(self, axis, name):
        self.dimension_names[axis] = name


class Layer:
    """Its properties are the keywords of its function, so one that does not exist is an error."""

    def __init__(self, kind, arguments):
        vars(self).update(kind=kind, arguments=arguments, settings={}, result=Tensor())

    def __setattr__(self, name, value):
        self.settings[name] = value

    def set_input(self, position, tensor):
        self.settings[f"input{position}"] = tensor

    def get_output(self, position):
        return [self.result][position]


class Network:
    def __init__(self):
        self.inputs, self.layers, self.outputs = {}, [], []

    def add_input(self, name, dtype, shape):
        assert name not in self.inputs
        self.inputs[name] = Tensor(name), dtype, shape
        return self.inputs[name][0]

    def mark_output(self, tensor):
        assert tensor.name not in self.inputs
        assert tensor not in self.outputs
        self.outputs.append(tensor)

    def __getattr__(self, name):
        getattr(layers, name)

        def add(*arguments):
            self.layers.append(Layer(name, arguments))
            return self.layers[-1]

        return add


class Profile(dict):
    def set_shape(self, name, least, typical, most):
        self[name] = least, typical, most


class Config:
    def __init__(self):
        self.flags, self.profile = {BuilderFlag.TF32}, {}

    def clear_flag(self, flag):
        self.flags.discard(flag)

    def add_optimization_profile(self, profile):
        self.profile = dict(profile)
        return 0


class Builder:
    create_builder_config = Config
    create_optimization_profile = Profile

    def __init__(self, logger):
        self._logger = logger
        if os.environ.get("MOCK_DEVICES") == "0":
            logger.log(ILogger.Severity.ERROR, "no device")
            raise TypeError("the constructor gave null")

    def create_network(self, flags):
        assert flags == 0
        return Network()

    def build_serialized_network(self, network, config):
        steps = [(x.kind, x.arguments, x.settings, x.result) for x in network.layers]
        data = pickle.dumps(plan.Plan(network.inputs, steps, network.outputs, config))
        built.append(pickle.loads(data))
        try:
            built[-1].check_profile()
        except (AssertionError, ValueError) as error:
            self._logger.log(ILogger.Severity.ERROR, repr(error))
            return None
        return memoryview(data)
