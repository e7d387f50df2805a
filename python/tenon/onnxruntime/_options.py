"""The options of a session and of a run. Those that only tune ONNX Runtime have no effect."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from tenon._runtime.model import MOST_THREADS
from tenon.onnxruntime.capi import onnxruntime_pybind11_state as errors

# The keywords of `tenon.compile` that a configuration entry `tenon.KEYWORD` may set.
KEYWORDS = {
    "opt_level": int,
    "padding": str,
    "precision": str,
    "target": str,
    "tuning": str,
    "weights": str,
}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    enable_profiling: bool = False

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes: dict[int | str, int] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def register_custom_ops_library(self, path: str) -> None:
        raise errors.NotImplemented(
            "ONNX Runtime's custom operators cannot be loaded; define them in tenon.te, and use "
            "tenon.compile with operators="
        )

    def _keywords(self) -> dict[str, Any]:
        """Those of `tenon.compile`."""
        if self.optimized_model_filepath:
            raise errors.NotImplemented(
                "Tenon writes no optimized_model_filepath; drop it, as compiled models are cached"
            )
        if self.enable_profiling:
            raise errors.NotImplemented("for enable_profiling, use `tenon profile MODEL --trace`")
        keywords: dict[str, Any] = {}
        if self.intra_op_num_threads > 0:
            keywords["threads"] = min(self.intra_op_num_threads, MOST_THREADS)
        for key, value in self._entries.items():
            owner, _, name = key.partition(".")
            if owner == "tenon":
                try:
                    keywords[name] = KEYWORDS[name](value)
                except (KeyError, ValueError):
                    listing = ", ".join(f"tenon.{each}" for each in KEYWORDS)
                    raise errors.InvalidArgument(
                        f"cannot set {key} to {value!r}; the entries are {listing}"
                    ) from None
        return keywords


@dataclass(slots=True)
class RunOptions:
    # A run does not start while this is set.
    terminate: bool = False

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"there is no configuration entry {key!r}")
    return entries[key]
