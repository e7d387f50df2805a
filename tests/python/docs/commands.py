"""The shell commands of the docs that are not run as they stand, and what is done instead."""

import re
import shlex
import tomllib
from pathlib import Path

import typer

from tenon._cli import app

ROOT = Path(__file__).parents[3]
SUBCOMMANDS = typer.main.get_command(app).commands

# A pattern, and why a command that has it is not run. `check_without_running` gets those.
NOT_RUN = {
    r"\b(ssh|ray)://": "needs another machine",
    r"--offload tensorrt:": "needs TensorRT and a GPU",
    r"\bpip install\b": "installs packages",
    r"^scripts/(setup|demo)\b": "installs packages, and builds Tenon",
    r"^scripts/fuzz\b": "builds the readers again, and searches for long",
    r"^scripts/test\b|\bpytest\b": "runs the tests",
    r"\bscripts/operators\.py": "writes to the checkout",
    r"\bbenchmarks/": "is a long benchmark",
    r"\bexamples/generate\.py": "downloads a language model",
    r"^tenon chat \S+/\S+": "downloads a language model, and waits for a question",
    r"\bexamples/web/serve\.py": "serves a page until it is stopped",
    r"\bexamples/quantize\.py": "downloads ResNet-50",
}

# A pattern, and the flags that are added to a command that has it, so that it ends soon.
SHORTENED = {
    r"\btenon tune\b": "--trials 1",
    r"\btenon (bench|profile)\b": "--seconds 0",
    r"-m fuzz --seeds\b": "--seeds 0:1",
}


def commands_in(script):
    """Each on one line, with no comment."""
    lines = re.sub(r"\\\n\s*", "", script).splitlines()
    return [command for line in lines if (command := re.sub(r"(^|\s)#.*", "", line).strip())]


def is_run(command):
    return not any(re.search(pattern, command) for pattern in NOT_RUN)


def shortened(command):
    added = (flags for pattern, flags in SHORTENED.items() if re.search(pattern, command))
    return " ".join([command, *added])


def check_without_running(command):
    match shlex.split(command):
        case ["tenon", name, *arguments]:
            SUBCOMMANDS[name].make_context(name, arguments)
        case ["pip", "install", requirement]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
            name, *extras = re.findall(r"[\w-]+", requirement)
            assert name == project["name"], command
            assert set(extras) <= set(project["optional-dependencies"]), command
        case _:
            _check_scripts(command)


def _check_scripts(command):
    """The files that it names exist, and they know its flags and its variables."""
    names = re.findall(r"\b(?:benchmarks|examples|scripts|tests)/[\w./-]+", command)
    assert names, f"nothing in `{command}` can be checked"
    paths = [ROOT / name for name in names]
    assert all(path.exists() for path in paths), f"`{command}` names a missing file"
    if "benchmarks/run" in names:
        paths += (ROOT / "benchmarks/networks").glob("*.py")
    source = "".join(path.read_text("utf-8") for path in paths if path.is_file())
    for word in re.findall(r"--[\w-]+|\bTENON_\w+", command):
        assert word in source, f"nothing that `{command}` names knows {word}"
