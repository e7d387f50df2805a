"""The figures that the benchmark measures."""

from dataclasses import dataclass, field

# The engines' titles, by the names of their packages.
ENGINES = {"tenon": "Tenon", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
BASELINES = tuple(engine for engine in ENGINES if engine != "tenon")
# Tenon without `precision=`, which is timed beside the engines when a case has one.
FLOAT32 = "tenon-float32"
THREADS = (1, 2)


@dataclass
class Result:
    """One model's figures, by engine. Those of runs are first by the number of threads."""

    title: str
    compile_seconds: float
    load_seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    run_seconds: dict[int, dict[str, float]] = field(default_factory=dict)
    # For a model of low precision: how far the outputs are from those in float32.
    errors: dict[str, float] = field(default_factory=dict)

    def speedup(self, baseline: str, threads: int) -> float:
        """The baseline's time over Tenon's, which is above 1 if Tenon is faster."""
        return self.run_seconds[threads][baseline] / self.run_seconds[threads]["tenon"]


def threads_in_words(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"
