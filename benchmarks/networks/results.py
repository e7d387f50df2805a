"""What a race measures."""

from dataclasses import dataclass, field

# By the names of their packages.
ENGINES = {"tenon": "Tenon", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
RIVALS = tuple(engine for engine in ENGINES if engine != "tenon")
THREADS = (1, 2)


@dataclass
class Result:
    """For one model. The figures are by engine, and those of runs first by number of threads."""

    title: str
    compile_seconds: float
    load_seconds: dict[str, float] = field(default_factory=dict)
    peak_bytes: dict[str, int] = field(default_factory=dict)
    run_seconds: dict[int, dict[str, float]] = field(default_factory=dict)
    # For a model of low precision: how far the outputs are from those in float32.
    errors: dict[str, float] = field(default_factory=dict)

    def speedup(self, rival: str, threads: int) -> float:
        """Above 1 if Tenon is faster."""
        return self.run_seconds[threads][rival] / self.run_seconds[threads]["tenon"]


def threads_in_words(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"
