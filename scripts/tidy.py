"""Runs clang-tidy on every C and C++ file, but not again on one whose inputs it has passed."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenon" / "tidy"
TIDY = "clang-tidy-22"


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT).stdout


def fingerprint(command: list[str], settings: str) -> str:
    """A hash of the flags, the file and its headers, which ignores where the checkout is."""
    flags = command[: command.index("-o")]
    files = shlex.split(output_of(*flags, "-MM", command[-1]).replace("\\\n", " "))[1:]
    digest = hashlib.sha256((settings + shlex.join(flags + files)).replace(str(ROOT), "").encode())
    for name in files:
        digest.update(Path(name).read_bytes())
    return digest.hexdigest()


def passes(path: str, command: list[str], settings: str) -> bool:
    stamp = PASSED / fingerprint(command, settings)
    if stamp.exists():
        return True
    flags = command[1 : command.index("-o")]
    done = subprocess.run([TIDY, "--quiet", path, "--", *flags], capture_output=True, text=True)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main() -> None:
    PASSED.mkdir(parents=True, exist_ok=True)
    entries = json.loads((ROOT / "build" / "compile_commands.json").read_text())
    commands = {entry["file"]: shlex.split(entry["command"]) for entry in entries}
    settings = output_of(TIDY, "--version").splitlines()[0] + (ROOT / ".clang-tidy").read_text()
    chosen = [path for path in commands if not sys.argv[1:] or any(x in path for x in sys.argv[1:])]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda path: passes(path, commands[path], settings), chosen))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
