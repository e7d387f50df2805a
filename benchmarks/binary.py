"""A sign and a 3 x 3 convolution by XOR and popcount, against float32, on one thread."""

import runpy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tenon
from tenon._tools.benchmark import median_times

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "quicknet.py"))
CHANNELS = 256
SECONDS = 1


def layer(shape: tuple[int, ...], pad_with_ones: bool) -> Any:
    """Channels are last in its input and output, so that no change of layout is timed."""
    net = EXAMPLE["Network"]()
    x = net.node("Transpose", "x", perm=[0, 3, 1, 2])
    x = net.binary_conv(x, CHANNELS, pad_with_ones=pad_with_ones)
    return net.model(shape, net.node("Transpose", x, perm=[0, 2, 3, 1]))


def measure(size: int, pad_with_ones: bool) -> dict[str, float]:
    x = np.random.default_rng(0).standard_normal((1, size, size, CHANNELS), np.float32)
    source = layer(x.shape, pad_with_ones)
    models = {
        "binary": tenon.compile(source, threads=1),
        "float32": tenon.compile(source, threads=1, disable_passes=["binary"]),
    }
    exact = np.asarray(tenon.compile(source, disable_passes=["binary"], opt_level=1)(x))
    np.testing.assert_array_equal(models["binary"](x), exact)
    # Winograd's algorithm rounds, so its results are only close to the integers.
    np.testing.assert_array_equal(np.asarray(models["float32"](x)).round(), exact)
    runs = {name: partial(model.run, {"x": x}) for name, model in models.items()}
    return median_times(runs, SECONDS)


def main() -> None:
    """Each ratio is for one graph, so it includes whatever its padding costs in float32."""
    print("image    padding  binary, ms  float32, ms  ratio")
    for size in (14, 28):
        for padding in ("ones", "zeros"):
            times = measure(size, pad_with_ones=padding == "ones")
            binary, floating = 1000 * times["binary"], 1000 * times["float32"]
            figures = f"{binary:10.3f}  {floating:11.3f}  {floating / binary:5.2f}"
            print(f"{size} x {size}  {padding:7}  {figures}")


if __name__ == "__main__":
    main()
