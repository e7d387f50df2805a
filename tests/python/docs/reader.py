"""Follows a page as its reader would, in the current folder."""

import io
import os
import re
import shlex
import subprocess
import sys
import textwrap
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from docs.commands import ROOT, check_without_running, commands_in, is_run, shortened
from support.targets import STRICT

from tenon import ir
from tenon._cli import main

# A fenced block, or a table's cell that holds a whole command and nothing else.
BLOCK = re.compile(
    r"^ *```(?P<language>\w*)\n(?P<text>.*?)^ *```$|\| `(?P<cell>tenon \w+ [^`\n]*)` \|$",
    re.MULTILINE | re.DOTALL,
)
NUMBER = r"\b\d(?:[\d,.]*\d)?(?:e[+-]\d+)?\b"


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int


def blocks_in(text):
    return [
        Block(
            "sh" if found["cell"] else found["language"],
            found["cell"] or textwrap.dedent(found["text"]),
            text.count("\n", 0, found.start()) + 1,
        )
        for found in BLOCK.finditer(text)
    ]


def assert_quotes(excerpt, source):
    """Its pieces, between lines of `// ...`, come in that order. Spacing is free."""
    rest = " ".join(source.split())
    for piece in excerpt.split("// ..."):
        _, found, rest = rest.partition(" ".join(piece.split()))
        assert found, f"the source does not have:\n{piece}"


class Reader:
    """What it does with a block depends on the block's language, and is in `_follow_LANGUAGE`."""

    def __init__(self, page):
        self.page = page
        self.blocks = blocks_in(page.read_text("utf-8"))
        # The variables of the Python blocks.
        self.names = {}
        # What each shell block has printed.
        self.printed = []
        # For C that is not a whole file: the header that it quotes, or else the code before it.
        self.header = None
        self.c_preamble = ""

    def follow(self, **given):
        """`given` has what the page's Python takes its reader to have, such as inputs."""
        self.names |= given
        for block in self.blocks:
            try:
                if block.language:
                    getattr(self, f"_follow_{block.language}")(block)
            except Exception as error:
                error.add_note(f"in the block at {self.page}:{block.line}")
                raise

    def text_of(self, language):
        return "".join(block.text for block in self.blocks if block.language == language)

    def _follow_python(self, block):
        exec(compile("\n" * block.line + block.text, self.page, "exec"), self.names)

    def _follow_tenon(self, block):
        ir.parse(block.text)

    def _follow_sh(self, block):
        done = run_script(block.text)
        assert done.returncode == 0, done.stderr
        self.printed.append(done.stdout)

    def _follow_console(self, block):
        """A command after `$`, and what it prints, whose numbers are the real model's."""
        command, _, shown = block.text.removeprefix("$ ").partition("\n")
        done = run_script(command)
        assert re.sub(NUMBER, "N", done.stdout) == re.sub(NUMBER, "N", shown), done.stderr

    def _follow_c(self, block):
        """One that starts with a file's name is saved, for a later command to build."""
        if named := re.match(r"/\* (\w+\.c) \*/\n", block.text):
            Path(named[1]).write_text(block.text)
        if self.header and not named:
            header = Path(self.header).read_text()
            for line in filter(None, block.text.splitlines()):
                assert_quotes(line, header)
        else:
            command = ["gcc", *STRICT, "-fsyntax-only", "-I.", f"-I{ROOT}/include", "-xc", "-"]
            subprocess.run(command, input=self.c_preamble + block.text, text=True, check=True)

    def _follow_js(self, block):
        """It is saved under the name in its first line, for a later command to run."""
        Path(block.text.partition("\n")[0].removeprefix("// ")).write_text(block.text)

    def _follow_cpp(self, block):
        """It quotes the file of Tenon's that its first line names."""
        name, _, excerpt = block.text.removeprefix("// ").partition("\n")
        assert_quotes(excerpt, (ROOT / name).read_text("utf-8"))


def run_script(script):
    """It stops at the first failure."""
    commands = []
    for command in commands_in(script):
        if is_run(command):
            commands.append(shortened(command))
        else:
            check_without_running(command)
    # A process for each command would take most of the tests' time.
    needs_no_shell = all(re.fullmatch(r"tenon [\w ./,:=+-]*", command) for command in commands)
    return _run_here(commands) if needs_no_shell else _run_in_bash(commands)


def _run_here(commands):
    out, err, status = io.StringIO(), io.StringIO(), 0
    for command in commands:
        print("+", command, file=err)
        with (
            mock.patch.multiple(sys, argv=shlex.split(command), excepthook=sys.excepthook),
            redirect_stdout(out),
            redirect_stderr(err),
            pytest.raises(SystemExit) as caught,
        ):
            main()
        if status := caught.value.code:
            break
    return subprocess.CompletedProcess(commands, status, out.getvalue(), err.getvalue())


def _run_in_bash(commands):
    """A change of folder lasts, as in the reader's shell."""
    record = Path(".folder").absolute()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # `set -e` would miss a failure on the left of `&&`.
    script = "".join(f"{command} || exit\n" for command in commands) + 'pwd >"$0"'
    done = subprocess.run(
        ["bash", "-x", "-o", "pipefail", "-c", script, record],
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode == 0:
        os.chdir(record.read_text().strip())
    return done
