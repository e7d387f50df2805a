"""Architectures that no default was fitted to, with seeded weights: a search for cliffs."""

import statistics
from collections.abc import Sequence

from networks.results import BASELINES, ENGINES, Result

# By their names in timm.
IMAGE_MODELS = (
    *("cspdarknet53", "densenet121", "dla34", "edgenext_xx_small", "efficientformerv2_s0"),
    *("efficientvit_b1", "fastvit_t8", "focalnet_tiny_srf", "ghostnet_100", "hrnet_w18_small"),
    *("inception_next_tiny", "inception_v3", "levit_128s", "mixer_s16_224", "mixnet_s"),
    *("mobilenetv3_large_100", "mobilevit_xs", "poolformer_s12", "pvt_v2_b0", "regnety_008"),
    *("res2net50_26w_4s", "resnest14d", "resnext26ts", "swin_tiny_patch4_window7_224"),
)
# By their model types in transformers. Each has `LAYERS` layers.
TEXT_MODELS = ("albert", "convbert", "deberta-v2", "mobilebert", "mpnet", "squeezebert")
SOUND_MODELS = ("wav2vec2",)
SWEEP = (*IMAGE_MODELS, *TEXT_MODELS, *SOUND_MODELS)
LAYERS = 2


def sweep_table(results: Sequence[Result]) -> str:
    """Slowest first, by Tenon's speed over that of the faster baseline on one thread."""
    speeds = {x.title: min(x.speedup(baseline, 1) for baseline in BASELINES) for x in results}
    lines = [
        f"| Model | {' | '.join(f'{x}, ms' for x in ENGINES.values())} | Speed | Compiled, s |"
    ]
    lines.append(f"|---|{'---:|' * (len(ENGINES) + 2)}")
    for result in sorted(results, key=lambda x: speeds[x.title]):
        times = " | ".join(f"{1000 * result.run_seconds[1][engine]:.1f}" for engine in ENGINES)
        figures = f"{speeds[result.title]:.2f} | {result.compile_seconds:.1f}"
        lines.append(f"| {result.title} | {times} | {figures} |")
    mean = statistics.geometric_mean(speeds.values())
    return "\n".join([*lines, "", f"The geometric mean of the speeds is {mean:.2f}."])
