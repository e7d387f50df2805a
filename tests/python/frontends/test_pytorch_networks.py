"""Small seeded versions of well-known networks, against eager PyTorch."""

import pytest
import torch
import torchvision
import transformers

import tenon


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def check(module, examples, others=(), dynamic_shapes=None):
    model = tenon.compile(module.eval(), example_inputs=examples, dynamic_shapes=dynamic_shapes)
    for inputs in (examples, *others):
        with torch.no_grad():
            expected = module(**inputs)
        actual = model(**inputs)
        assert type(actual) is type(expected)
        for ours, theirs in zip(
            *map(torch.utils._pytree.tree_leaves, (actual, expected)), strict=True
        ):
            spread = float(theirs.max() - theirs.min())
            torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * spread)
    return model


def calibrated(module, images):
    """Untrained statistics would let the activations vanish."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module.train()(images)
    return module


def tokens(batch, length):
    return torch.randint(100, (batch, length))


def test_resnet():
    resnet = torchvision.models.resnet
    module = resnet.ResNet(resnet.Bottleneck, [2, 1, 1, 1], num_classes=10, width_per_group=8)
    images = torch.randn(4, 3, 64, 64)
    check(calibrated(module, images), {"x": images[:1]})


def test_mobilenet_v3():
    family = torchvision.models.mobilenetv3
    blocks, width = family._mobilenet_v3_conf("mobilenet_v3_small")
    images = torch.randn(4, 3, 64, 64)
    module = family.MobileNetV3(blocks[:4], width, num_classes=10)
    check(calibrated(module, images), {"x": images[:1]})


def test_vit():
    module = torchvision.models.VisionTransformer(32, 8, 1, 2, 32, 64, num_classes=10)
    torch.nn.init.normal_(module.heads.head.weight)
    check(module, {"x": torch.randn(1, 3, 32, 32)})


def test_bert_with_a_symbolic_length():
    def inputs(length):
        mask = torch.ones(2, length, dtype=torch.int64)
        mask[1, length // 2 + 1 :] = 0
        return {"input_ids": tokens(2, length), "attention_mask": mask}

    config = transformers.BertConfig(
        vocab_size=100,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
    )
    length = torch.export.Dim("length", max=512)
    shapes = {name: {1: length} for name in inputs(1)}
    model = check(transformers.BertModel(config), inputs(8), [inputs(1), inputs(21)], shapes)
    assert [(each.name, tuple(each.shape)) for each in (*model.inputs, *model.outputs)] == [
        ("input_ids", (2, "length")),
        ("attention_mask", (2, "length")),
        ("last_hidden_state", (2, "length", 32)),
        ("pooler_output", (2, 32)),
    ]


def test_gpt2():
    config = transformers.GPT2Config(
        vocab_size=100, n_embd=32, n_layer=1, n_head=2, use_cache=False
    )
    shapes = {"input_ids": {1: torch.export.Dim("length", max=1024)}}
    others = [{"input_ids": tokens(1, length)} for length in (1, 19)]
    check(transformers.GPT2LMHeadModel(config), {"input_ids": tokens(1, 8)}, others, shapes)


def test_whisper_encoder():
    config = transformers.WhisperConfig(
        d_model=32,
        encoder_layers=1,
        encoder_attention_heads=2,
        encoder_ffn_dim=64,
        num_mel_bins=16,
        max_source_positions=20,
    )
    module = transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
    check(module, {"input_features": torch.randn(1, 16, 40)})
