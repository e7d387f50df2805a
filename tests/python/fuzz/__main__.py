"""The fuzzer's command line. It exits with 1 if it finds anything."""

import argparse
import sys
import time
from pathlib import Path

from fuzz.check import Case
from fuzz.search import every_variant, try_seed
from fuzz.worker import Worker

PROGRESS_EVERY = 250


def seed_range(text):
    first, last = text.split(":")
    return range(int(first), int(last))


def search(worker, options):
    start = time.monotonic()
    programs = findings = 0

    def report():
        seconds = time.monotonic() - start
        print(f"{programs} programs, {findings} findings, {seconds:.0f} s", flush=True)

    for seed in options.seeds:
        if time.monotonic() - start > options.seconds or findings == options.findings:
            break
        if programs and programs % PROGRESS_EVERY == 0:
            report()
        programs += 1
        if found := try_seed(worker, seed, options.out, options.offloading, options.target):
            findings += 1
            print(f"seed {seed}, {found[0]}\n  {found[1]}", flush=True)
    report()
    return findings


def replay(worker, path):
    finding = worker.check(Case.load(path), every_variant())
    print(finding or "no finding")
    return finding


def main():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=seed_range, default="0:1000", metavar="FIRST:END", help="default: 0:1000")
    add("--out", type=Path, default="build/fuzz", help="for shrunk programs; default: build/fuzz")
    add("--seconds", type=float, default="inf", help="start no seed after this long")
    add("--findings", type=int, help="stop after this many")
    add("--offloading", action="store_true", help="run only the way that has back ends")
    add("--target", help="run only one compiled way, for this target")
    add("--replay", type=Path, metavar="FILE", help="check a shrunk program instead")
    options = parser.parse_args()
    with Worker() as worker:
        return bool(replay(worker, options.replay) if options.replay else search(worker, options))


if __name__ == "__main__":
    sys.exit(main())
