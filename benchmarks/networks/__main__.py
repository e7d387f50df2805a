"""The command line of `benchmarks/run`."""

import argparse
import os
import platform
import re
import sys
from importlib import metadata
from pathlib import Path

from networks import measurement
from networks.cases import ALL_CASES, CASES, LOWERED, PRECISIONS, QUANTIZED, build_sweep
from networks.chart import chart
from networks.results import BASELINES, ENGINES, THREADS
from networks.sweep import SWEEP, sweep_table
from networks.tables import tables, with_section

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")
CPU_INFO = Path("/proc/cpuinfo")
# The flags of CPUs that multiply in bfloat16, and their titles.
BFLOAT16_UNITS = {"avx512_bf16": "bfloat16", "bf16": "bfloat16", "amx_bf16": "AMX"}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run",
        description="Benchmarks Tenon, ONNX Runtime and OpenVINO, and prints the results. "
        "If no model is named, it runs those in float32 and updates docs/performance.md.",
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(ALL_CASES))
    parser.add_argument("--quantized", action="store_true", help="name every int8 and int4 model")
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        help="name every model in this precision, against OpenVINO's default and Tenon's float32",
    )
    parser.add_argument(
        "--sweep",
        action="store_true",
        help="race on one thread, by default on every model with seeded weights",
    )
    parser.add_argument("--build", action="store_true", help="only build, and print the paths")
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in ALL_CASES]:
        known = ", ".join(ALL_CASES)
        parser.error(f"there is no model {', '.join(unknown)}; the models are {known}")
    if arguments.sweep and not arguments.models:
        arguments.models += SWEEP
    if arguments.quantized:
        arguments.models += QUANTIZED
    arguments.models += [
        name for name, case in LOWERED.items() if case.precision == arguments.precision
    ]
    return arguments


def _bfloat16_units() -> list[str]:
    flags = CPU_INFO.read_text().split()
    return [title for flag, title in BFLOAT16_UNITS.items() if flag in flags]


def _machine() -> str:
    cpu = CPU_INFO.read_text()
    name = next(iter(re.findall(r"model name\s*: (.*)", cpu)), platform.machine())
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    widest = [title for flag, title in vectors.items() if flag in cpu.split()][:1]
    details = ", ".join(
        [f"CPUs in use: {len(os.sched_getaffinity(0))}", *widest, *_bfloat16_units()]
    )
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    baselines = " and ".join(
        f"{ENGINES[baseline]} {metadata.version(baseline)}" for baseline in BASELINES
    )
    return f"Measured on {name} ({details}), under {system},\nagainst {baselines}."


def main() -> None:
    arguments = _arguments()
    cache = arguments.cache
    cases = [ALL_CASES[name] for name in arguments.models or CASES]
    needs_bfloat16 = any(case.precision == "bfloat16" for case in cases)
    if needs_bfloat16 and not (arguments.build or _bfloat16_units()):
        sys.exit("This CPU has no instruction for bfloat16 matmuls, so there is nothing to time.")
    build_sweep(cases, cache)
    for case in cases:
        case.build(cache)
    if arguments.build:
        print(*dict.fromkeys(case.model(cache) for case in cases), sep="\n")
        return

    results, failures = [], []
    for case in cases:
        print(f"Measuring {case.title}.", file=sys.stderr)
        try:
            results.append(measurement.measure(case, cache, (1,) if arguments.sweep else THREADS))
        except measurement.EngineError as error:
            failures.append(f"{case.title}: {error}")
    table = sweep_table if arguments.sweep else tables
    report = f"{_machine()}\n\n{table(results)}" if results else ""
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
