"""The command line of `benchmarks/run`."""

import argparse
import os
import platform
import re
import sys
from importlib import metadata
from pathlib import Path

from networks import race
from networks.cases import CASES
from networks.chart import chart
from networks.results import ENGINES, RIVALS
from networks.tables import tables, with_section

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benchmarks/run",
        description="Races Tenon, ONNX Runtime and OpenVINO, and prints the results. "
        "If no model is named, it races all of them and updates docs/performance.md.",
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(CASES))
    parser.add_argument("--build", action="store_true", help="only build, and print the paths")
    parser.add_argument("--cache", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in CASES]:
        parser.error(f"there is no model {', '.join(unknown)}; the models are {', '.join(CASES)}")
    return arguments


def _machine() -> str:
    cpu = Path("/proc/cpuinfo").read_text()
    name = next(iter(re.findall(r"model name\s*: (.*)", cpu)), platform.machine())
    vectors = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    widest = [title for flag, title in vectors.items() if flag in cpu.split()][:1]
    details = ", ".join([f"CPUs in use: {len(os.sched_getaffinity(0))}", *widest])
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    rivals = " and ".join(f"{ENGINES[rival]} {metadata.version(rival)}" for rival in RIVALS)
    return f"Measured on {name} ({details}), under {system},\nagainst {rivals}."


def main() -> None:
    arguments = _arguments()
    cache = arguments.cache
    cases = [CASES[name] for name in arguments.models or CASES]
    for case in cases:
        case.build(cache)
    if arguments.build:
        print(*dict.fromkeys(case.model(cache) for case in cases), sep="\n")
        return

    results, failures = [], []
    for case in cases:
        print(f"Racing {case.title}.", file=sys.stderr)
        try:
            results.append(race.measure(case.title, case.model(cache), case.inputs(cache)))
        except race.RaceError as error:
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
