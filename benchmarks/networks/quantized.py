"""Quantises an export with ONNX Runtime. Usage: python -m networks.quantized SCHEME IN OUT.

Each function in `SCHEMES` writes the model, and samples of its inputs lie beside both files.
"""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer  # type: ignore[import-untyped]

CALIBRATION_IMAGES = 8
FEW_TOKENS = 4


def static(source: Path, path: Path) -> None:
    """Static int8 in the QDQ form, calibrated on noise like that of the sample, which it saves."""
    images = np.random.default_rng(0).standard_normal((CALIBRATION_IMAGES, 1, 3, 224, 224))
    (folder := path.with_name("calibration")).mkdir()
    for number, image in enumerate(images.astype(np.float32)):
        np.savez(folder / f"{number}.npz", pixels=image)
    samples = ({"pixels": image} for image in images.astype(np.float32))
    quantization.quantize_static(
        source,
        path,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )


def dynamic(source: Path, path: Path) -> None:
    quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QInt8)


def nbits(source: Path, path: Path) -> None:
    """Four bits in groups of 32. It adds a short sample, for which the weights' size matters."""
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        str(source), block_size=32, is_symmetric=True
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    with np.load(source.with_name("inputs.npz")) as sample:
        short = {name: x[:, :FEW_TOKENS] for name, x in sample.items()}
    np.savez(path.with_name(f"{FEW_TOKENS}.npz"), **short)


SCHEMES = {"static": static, "dynamic": dynamic, "nbits": nbits}


def main(scheme: str, source: Path, path: Path) -> None:
    for sample in source.parent.glob("*.npz"):
        shutil.copy(sample, path.parent)
    SCHEMES[scheme](source, path)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
