"""Times MiniLM on a padded batch of sentences, with `padding=` and without."""

from functools import partial

import numpy as np
from huggingface_hub import hf_hub_download

import tenon
from tenon._tools.benchmark import median_times

BATCH, LONGEST = 32, 256


def main() -> None:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    lengths = np.r_[LONGEST, np.random.default_rng(0).integers(8, 120, BATCH - 1)]
    mask = (np.arange(LONGEST) < lengths[:, None]).astype(np.int64)
    feed = {"input_ids": 1000 * mask, "attention_mask": mask, "token_type_ids": 0 * mask}
    models = {
        "padded": tenon.compile(path),
        "packed": tenon.compile(path, padding="attention_mask"),
    }
    times = median_times({name: partial(x.run, feed) for name, x in models.items()}, seconds=3)
    print(f"{mask.mean():.0%} of the positions are tokens.")
    print(*(f"{name}: {1000 * seconds:.0f} ms" for name, seconds in times.items()), sep="\n")
    print(f"Packing has {times['padded'] / times['packed']:.2f} times the speed.")


if __name__ == "__main__":
    main()
