"""Takes a pretrained ResNet-50 to int8, and prints what that costs and saves.

Usage: python quantize.py FOLDER, where the folder has some dozens of typical photographs. Half of
them calibrate the model, and the other half test it. It needs the packages torch, torchvision and
transformers.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import PIL.Image
import torch
import torchvision
import transformers

import tenon

NETWORK = "microsoft/resnet-50"
SIZE = 224
# ImageNet's means and standard deviations, for red, green and blue.
MEANS, DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Classifier(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Any) -> Any:
        return self.network(pixels).logits


def photographs(paths: Sequence[Path]) -> Iterator[Any]:
    """Reads one at a time, as a batch of one."""
    steps = torchvision.transforms.functional
    for path in paths:
        with PIL.Image.open(path) as file:
            image = steps.to_tensor(file.convert("RGB"))
        square = steps.center_crop(steps.resize(image, SIZE), SIZE)
        yield steps.normalize(square, MEANS, DEVIATIONS)[None]


def report(network: Any, paths: Sequence[Path]) -> tenon.Comparison:
    source = Classifier(network).eval()
    model = tenon.compile(
        source,
        example_inputs=(torch.zeros(1, 3, SIZE, SIZE),),
        precision="int8",
        calibration=photographs(paths[::2]),
    )
    return tenon.compare(model, source, photographs(paths[1::2]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    files = sorted(parser.parse_args().folder.glob("*"))
    paths = [path for path in files if path.suffix.lower() in (".jpg", ".jpeg", ".png")]
    if len(paths) < 2:
        parser.error("the folder needs at least two JPEG or PNG files")
    print(report(transformers.ResNetForImageClassification.from_pretrained(NETWORK), paths))


if __name__ == "__main__":
    main()
