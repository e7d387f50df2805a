"""Compares Tenon with ONNX Runtime."""

from unittest import mock

import ml_dtypes
import numpy as np
import onnxruntime

import tenon
from support.models import Net
from tenon import _compiler
from tenon._driver.source import Source
from tenon.offload._registry import native_backends


def reference(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_same(found, expected, tolerance=2e-5, context=""):
    """Floats may differ by `tolerance` of 1 or of the largest finite value, 16-bit by a step."""
    assert len(found) == len(expected), context
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), context
        if theirs.dtype in (np.float16, ml_dtypes.bfloat16):
            step = float(ml_dtypes.finfo(theirs.dtype).eps)
            wide = ours.astype(np.float32), theirs.astype(np.float32)
            np.testing.assert_allclose(*wide, rtol=step, atol=tolerance, err_msg=context)
        elif theirs.dtype.type.__module__ == ml_dtypes.__name__:
            wide = ours.astype(np.float32), theirs.astype(np.float32)
            np.testing.assert_array_equal(*wide, err_msg=context)
        elif theirs.dtype.kind == "f":
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(
                ours, theirs, rtol=0, atol=tolerance * scale, err_msg=context
            )
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=context)


def compile_guarded(model, **options):
    """Each kernel runs on copies of its buffers, and a step outside one ends the process."""
    compile_module = _compiler.compile

    def with_guards(module, own, descriptor):
        own.guard = True
        return compile_module(module, own, descriptor)

    with mock.patch.object(_compiler, "compile", with_guards):
        return tenon.compile(model, **options)


def assert_agrees(model, *samples, tolerance=2e-5, guarded=True, **options):
    """One compiled model must serve every sample. Guards would hide buffers that overlap."""
    compiled = (compile_guarded if guarded else tenon.compile)(model, **options)
    for inputs in samples:
        assert_same(compiled.run(inputs), reference(model, inputs), tolerance, str(options))


def listing(model, stage, target="host", opt_level=2, disable_passes=(), offload=()):
    options = _compiler.Options("m", target, opt_level, disable_passes)
    options.backends = native_backends(offload, target)
    return _compiler.show(Source(model).read({}, {}), options, stage)


def kernel_calls(model, **options):
    """The template of each kernel that a run calls."""
    lines = listing(model, "host", **options).splitlines()
    return [line.split()[1].split("_")[0] for line in lines if line.startswith("call ")]


def assert_packs_nothing_at_run_time(model):
    """A matmul of two inputs is the control: it must pack one, so the listing has that word."""
    net = Net()
    control = net.model(net.MatMul(net.input("a", [64, 64]), net.input("b", [64, 64])))
    assert ["# packing" in listing(x, "host") for x in (control, model)] == [True, False]
