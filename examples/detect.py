"""Compiles torchvision's Mask R-CNN for 300 x 300 images, and checks it against PyTorch.

Usage: python detect.py [--trained] [IMAGE]. Without an image it draws some shapes. --trained
downloads weights. Without it they are seeded: the detections mean nothing, but must still agree.

How many boxes there are depends on the image, which `torch.export` refuses in this network. So it
goes through PyTorch's older ONNX exporter.
"""

import argparse
import io
import time
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from torchvision.io import decode_image
from torchvision.models import detection
from torchvision.transforms.functional import resize

import tenon

SIDE = 300
LIMITS = {
    "min_size": SIDE,
    "max_size": SIDE,
    "rpn_post_nms_top_n_test": 100,
    "box_detections_per_img": 10,
}
FIELDS = ["boxes", "labels", "scores", "masks"]


class Detector(torch.nn.Module):  # type: ignore[misc]
    """Takes one image and returns a tuple, where torchvision has lists of dicts."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Any) -> tuple[Any, ...]:
        (found,) = self.network([image])
        return tuple(found[field] for field in FIELDS)


def seeded_network() -> Any:
    torch.manual_seed(0)
    network = detection.maskrcnn_resnet50_fpn(weights_backbone=None, num_classes=4, **LIMITS)
    # Fitting the batch norms to an image keeps values in range, so that scores do not tie at 1.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            if layer.num_features >= 256:
                torch.nn.init.constant_(layer.weight, 0.3)
    network.backbone(network.transform([drawing(0)])[0].tensors)
    return network


def drawing(seed: int) -> Any:
    """Coloured rectangles over noise, which keeps any two places from scoring the same."""
    random = np.random.default_rng(seed)
    image = random.random((3, SIDE, SIDE), np.float32) / 4
    for top, left, height, width in random.integers(30, SIDE * 2 // 3, (6, 4)):
        image[:, top : top + height, left : left + width] += random.random((3, 1, 1)) / 3
    return torch.from_numpy(image.clip(0, 1))


def export(detector: Detector) -> onnx.ModelProto:
    file = io.BytesIO()
    names = {"input_names": ["image"], "output_names": FIELDS}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(detector, (drawing(0),), file, dynamo=False, opset_version=11, **names)
    return onnx.load_from_string(file.getvalue())


def main(path: str | None, trained: bool) -> None:
    torch.set_grad_enabled(False)
    if trained:
        network = detection.maskrcnn_resnet50_fpn(weights="DEFAULT", **LIMITS)
    else:
        network = seeded_network()
    detector = Detector(network).eval()
    model = tenon.compile(export(detector))

    image = resize(decode_image(path, "RGB"), [SIDE, SIDE]) / 255 if path else drawing(1)
    start = time.perf_counter()
    found = model(image)
    seconds = time.perf_counter() - start
    for box, label, score, mask in zip(*found, strict=True):
        corners = box.round().astype(int).tolist()
        print(f"class {label}, score {score:.3f}, box {corners}, {(mask > 0.5).sum()} pixels")

    for ours, theirs in zip(found, detector(image), strict=True):
        expected = theirs.numpy()
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-3 * expected.max(initial=1))
    print(f"PyTorch finds the same {len(found[0])} objects. Tenon took {seconds:.2f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("path", nargs="?", metavar="IMAGE")
    parser.add_argument("--trained", action="store_true")
    main(**vars(parser.parse_args()))
