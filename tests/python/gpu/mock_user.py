"""Uses `m.so` in a process that has the mock driver. Samples and results cross as pickles."""

import ctypes
import pickle
import sys

import numpy as np

import tenon

pointer_of = ctypes.pythonapi.PyCapsule_GetPointer
pointer_of.argtypes, pointer_of.restype = [ctypes.py_object, ctypes.c_char_p], ctypes.c_void_p
CPU, CUDA = (1, 0), (2, 0)


class Relabelled:
    """The mock's memory is the host's, so a tensor need only claim to be elsewhere."""

    def __init__(self, tensor, device):
        self.tensor, self.device = tensor, device

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None, **_):
        assert stream == (None if self.device == CPU else 1)
        capsule = self.tensor.__dlpack__()
        (ctypes.c_int32 * 2).from_address(pointer_of(capsule, b"dltensor") + 8)[:] = self.device
        return capsule


def fetched(tensor):
    assert tensor.__dlpack_device__() == CUDA
    tensor.__dlpack__(stream=7)
    return np.from_dlpack(Relabelled(tensor, CPU)).copy()


def on_host(samples):
    model = tenon.load("m.so")
    return [model.run(inputs) for inputs in samples]


def views_in(samples, device=CUDA):
    """A sample has an array and its index for each input, since a pickle keeps no strides."""
    return on_host(
        {name: Relabelled(whole[part], device) for name, (whole, part) in sample.items()}
        for sample in samples
    )


def from_another_device(samples):
    return views_in(samples, (2, 1))


def kept(samples):
    model = tenon.load("m.so")
    results = [model.run(inputs, on_device=True) for inputs in samples]
    return [[*map(fetched, outputs)] for outputs in results]


def fed_back(samples):
    """Each result is the next input, and all outlive the model."""
    model, results = tenon.load("m.so"), []
    (inputs,) = samples
    for _ in range(3):
        results.append(model.run(inputs, on_device=True))
        inputs = inputs | {"x": results[-1][0]}
    del model
    return [[*map(fetched, outputs)] for outputs in results]


if __name__ == "__main__":
    try:
        answer = globals()[sys.argv[1]](pickle.load(sys.stdin.buffer))
    except tenon.Error as error:
        answer = str(error)
    sys.stdout.buffer.write(pickle.dumps(answer))
