"""Whole networks with oneDNN, against ONNX Runtime."""

import re

import numpy as np
import torch
import torchvision
import transformers
from support.models import noise
from support.oracle import assert_agrees, listing


def exported(module, *example, **settings):
    return torch.onnx.export(module.eval(), example, verbose=False, **settings).model_proto


def share_offloaded(model):
    return float(re.search(r"([\d.]+)% of", listing(model, "offload", offload=["dnnl"]))[1])


def test_resnet50():
    torch.manual_seed(0)
    images = noise(1, 3, 224, 224)
    model = exported(torchvision.models.resnet50(), torch.from_numpy(images), input_names=["x"])
    assert share_offloaded(model) >= 90
    assert_agrees(model, {"x": images}, tolerance=1e-4, offload=["dnnl"])


def test_minilm_with_a_symbolic_length():
    torch.manual_seed(0)
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    network = transformers.BertModel(transformers.BertConfig(vocab_size=1000, **sizes))
    length = ({1: torch.export.Dim("length", max=512)},)
    model = exported(network, torch.ones(1, 9).long(), input_names=["ids"], dynamic_shapes=length)
    samples = [{"ids": np.random.default_rng(n).integers(1000, size=(1, n))} for n in (16, 3, 77)]
    assert share_offloaded(model) >= 90
    assert_agrees(model, *samples, tolerance=1e-4, offload=["dnnl"])
