"""Builds a region's engine, through TensorRT's Python API, on this machine's GPU."""

import functools
import logging
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from tenon._core.errors import Error
from tenon.offload._tensorrt.network import Network, Port, RefusedError, is_static
from tenon.offload._tensorrt.patterns import RULES
from tenon.offload._tensorrt.precision import compute_types
from tenon.offload._tensorrt.rules import Step
from tenon.offload._tensorrt.sizes import Range, range_of
from tenon.offload._views import Region

# TensorRT chooses kernels by timing them, so two builds at once would mislead each other.
_building = threading.Lock()


@dataclass(frozen=True)
class Engine:
    plan: bytes
    inputs: list[Port]
    outputs: list[Port]


def build_engine(trt: ModuleType, region: Region, ranges: Mapping[str, Range]) -> Engine:
    with _building:
        logger, errors = _logger(trt)
        errors.clear()
        try:
            return _build(trt, _builder(trt, logger, errors), region, ranges)
        except RefusedError:
            first, last = region.composites[0].nodes[0], region.composites[-1].nodes[-1]
            raise Error(
                f"TensorRT cannot build {region.symbol}, from {first.origin} to {last.origin}: "
                + ("; ".join(errors) or "it gives no reason")
            ) from None


@functools.cache
def _logger(trt: ModuleType) -> tuple[Any, list[str]]:
    """A logger, which must outlive all that TensorRT makes with it, and the errors that it gets."""
    errors: list[str] = []

    def log(_: object, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.ERROR):
            errors.append(message)
        elif severity == trt.ILogger.Severity.WARNING:
            logging.getLogger("tenon").info("TensorRT: %s", message)

    return type("Logger", (trt.ILogger,), {"log": log})(), errors


def _builder(trt: ModuleType, logger: Any, errors: list[str]) -> Any:
    try:
        return trt.Builder(logger)
    except TypeError:
        # This is how the bindings report a constructor that gives null.
        raise Error(
            f"TensorRT needs an NVIDIA GPU and its driver to build engines: {'; '.join(errors)}"
        ) from None


def _build(trt: ModuleType, builder: Any, region: Region, ranges: Mapping[str, Range]) -> Engine:
    # From TensorRT 11, every network is strongly typed.
    network = Network(trt, builder.create_network(0))
    _translate(region, network)
    config = builder.create_builder_config()
    # TF32 would round the operands of float32 products to 11 bits.
    config.clear_flag(trt.BuilderFlag.TF32)
    if symbolic := [port for port in network.inputs if not is_static(port.shape)]:
        profile = builder.create_optimization_profile()
        for port in symbolic:
            points = zip(*(range_of(size, ranges) for size in port.shape), strict=True)
            profile.set_shape(port.name, *points)
        if config.add_optimization_profile(profile) < 0:
            raise RefusedError
    plan = builder.build_serialized_network(network.definition, config)
    if plan is None:
        raise RefusedError
    return Engine(bytes(plan), network.inputs, network.outputs)


def _translate(region: Region, network: Network) -> None:
    for value in region.inputs:
        network.add_input(value)
    nodes = [node for composite in region.composites for node in composite.nodes]
    types = compute_types(nodes)
    for node in nodes:
        (result,) = node.outputs
        tensor = RULES[node.operator].translate(Step(network, node, types[result]))
        network.define(result, tensor, "bool" if result.dtype == np.bool_ else types[result])
    for value in region.outputs:
        network.add_output(value)
