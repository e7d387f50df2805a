"""The command line of `benchmarks/run`."""

import argparse
import os
import platform
import re
import sys
from importlib import metadata
from pathlib import Path

from networks import measurement
from networks.cases import ALL_CASES, CASES, QUANTIZED
from networks.chart import chart
from networks.results import BASELINES, ENGINES
from networks.tables import tables, with_section

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")
CPU_INFO = Path("/proc/cpuinfo")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run",
        description="Benchmarks Tenon, ONNX Runtime and OpenVINO, and prints the results. "
        "If no model is named, it runs those in float32 and updates docs/performance.md.",
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(ALL_CASES))
    parser.add_argument("--quantized", action="store_true", help="name every int8 and int4 model")
    parser.add_argument("--build", action="store_true", help="only build, and print the paths")
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in ALL_CASES]:
        known = ", ".join(ALL_CASES)
        parser.error(f"there is no model {', '.join(unknown)}; the models are {known}")
    if arguments.quantized:
        arguments.models += QUANTIZED
    return arguments


def _has_bfloat16() -> bool:
    return bool({"avx512_bf16", "bf16"} & set(CPU_INFO.read_text().split()))


def _machine() -> str:
    cpu = CPU_INFO.read_text()
    name = next(iter(re.findall(r"model name\s*: (.*)", cpu)), platform.machine())
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    widest = [title for flag, title in vectors.items() if flag in cpu.split()][:1]
    details = ", ".join([f"CPUs in use: {len(os.sched_getaffinity(0))}", *widest])
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    baselines = " and ".join(
        f"{ENGINES[baseline]} {metadata.version(baseline)}" for baseline in BASELINES
    )
    return f"Measured on {name} ({details}), under {system},\nagainst {baselines}."


def main() -> None:
    arguments = _arguments()
    cache = arguments.cache
    cases = [ALL_CASES[name] for name in arguments.models or CASES]
    if any(case.precision for case in cases) and not (arguments.build or _has_bfloat16()):
        sys.exit("This CPU has no instruction for bfloat16 matmuls, so there is nothing to time.")
    for case in cases:
        case.build(cache)
    if arguments.build:
        print(*dict.fromkeys(case.model(cache) for case in cases), sep="\n")
        return

    results, failures = [], []
    for case in cases:
        print(f"Measuring {case.title}.", file=sys.stderr)
        try:
            results.append(measurement.measure(case, cache))
        except measurement.EngineError as error:
            failures.append(f"{case.title}: {error}")
    report = f"{_machine()}\n\n{tables(results)}" if results else ""
    print(report)
    if failures:
        sys.exit("\n".join([*failures, "Nothing was written."]))
    if not arguments.models:
        picture = f"![Tenon's speed against each engine's]({CHART.name})"
        PAGE.write_text(with_section(PAGE.read_text(), f"{picture}\n\n{report}"))
        CHART.write_text(chart(results))
        print(f"Wrote {PAGE} and {CHART}.", file=sys.stderr)


if __name__ == "__main__":
    main()
