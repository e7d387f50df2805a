"""Uses `m.so` in a process that has the mock driver. Samples and results cross as pickles."""

import ctypes
import os
import pickle
import sys
from pathlib import Path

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


def marked(steps):
    """Puts a line in the driver's log before each step, and after the last."""
    for step in [*steps, None]:
        with Path(os.environ["MOCK_LOG"]).open("a") as log:
            log.write("step\n")
        if step is not None:
            yield step


def attempted(function, argument):
    try:
        return function(argument)
    except tenon.InputError as error:
        return str(error)


def step_by_step(samples):
    model = tenon.load("m.so")
    return [attempted(model.run, inputs) for inputs in marked(samples)]


def aligned(array, order):
    """The same elements, at an address that cuMemAlloc might give, with the axes in that order."""
    room = np.empty(array.nbytes + 256, np.uint8)
    start = -room.ctypes.data % 256
    moved = array.transpose(order)
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(moved.shape)
    copy[...] = moved
    return copy.transpose(np.argsort(order))


def laid_out(samples):
    """A sample has the input `x`, and the order of its axes in memory."""
    return step_by_step([{"x": Relabelled(aligned(*sample), CUDA)} for sample in samples])


def released_in_turn(samples):
    model = tenon.load("m.so")
    return [[*map(fetched, model.run(inputs, on_device=True))] for inputs in marked(samples)]


def in_a_session(samples):
    """Takes the initial state first. The state outlives its model, and is given last."""
    initial, *steps = samples
    session = tenon.load("m.so").session(initial)
    return [attempted(session.run, inputs) for inputs in marked(steps)], session.state


def in_sequences(request):
    """Feeds a language model's sequences together, and gives each step's logits."""
    folder, steps = request
    model = tenon.LanguageModel(folder, target="cuda+sm_90")
    sequences = [model.sequence() for _ in steps[0]]
    return [model.feed(sequences, tokens) for tokens in marked(steps)]


def compiled(model):
    return tenon.compile(model, target="cuda+sm_90").inputs[0].name


def tuned_after_a_run(model):
    tenon.compile(model, target="cuda+sm_90")(np.zeros((2, 24), np.float32))
    return tenon.tune(model, "tuning", target="cuda+sm_90", trials=1, strategy="random").trials


def with_torch(options):
    import mock_torch

    return mock_torch.run(options, Relabelled, fetched, marked)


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
