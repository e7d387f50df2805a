"""`tenon chat`, and `tenon compile` of a language model."""

import io
import os
import pty
import re
import select
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.language_models import save_gguf
from support.terminal import TENON, on_terminal
from support.tokenisers import byte_level

import tenon


def user(text):
    return {"role": "user", "content": text}


def test_a_prompt_prints_only_the_answer(command, model, artefact):
    options = {"max_tokens": 20, "temperature": 1.2, "top_k": 50, "top_p": 0.9, "min_p": 0.01}
    options |= {"repetition_penalty": 1.2, "seed": 3, "stop": "never"}
    flags = " ".join(f"--{name.replace('_', '-')} {x}" for name, x in options.items())
    messages = [{"role": "system", "content": "Brief"}, user("Hello")]
    printed = command(f"chat {artefact} --system Brief --prompt Hello --threads 1 {flags}")
    assert (printed.out, printed.err) == ("".join(model.chat(messages, **options)) + "\n", "")
    printed = command(f"chat {artefact} --raw --prompt Hello {flags}")
    assert printed.out == "".join(model.generate("Hello", **options)) + "\n"


def test_each_line_of_a_pipe_is_a_turn(command, model, artefact, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("One\n\nTwo\n"))
    options = {"max_tokens": 8, "temperature": 0}
    first = "".join(model.chat([user("One")], **options))
    turns = [user("One"), {"role": "assistant", "content": first}, user("Two")]
    second = "".join(model.chat(turns, **options))
    assert command(f"chat {artefact} --max-tokens 8 --temperature 0").out == f"{first}\n{second}\n"


def test_a_compiled_file_is_all_that_a_chat_needs(command, module, folder, tmp_path):
    path = save_gguf(module, tmp_path / "m.gguf", byte_level())
    command("compile m.gguf -o chat.so --context 64")
    path.unlink()
    assert tenon.LanguageModel("chat.so").context == 64
    flags = "--prompt Hello --max-tokens 8 --temperature 0"
    assert command(f"chat chat.so {flags}").out == command(f"chat {folder} {flags}").out


def test_the_flags_for_compiling_apply(command, folder, artefact, tmp_path):
    command(f"compile {folder} -o small.so --weights float16")
    assert (tmp_path / "small.so").stat().st_size < 0.8 * artefact.stat().st_size


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("chat missing.gguf", 1, "missing.gguf: No such file"),
        ("compile missing.gguf -o m.so", 1, "missing.gguf: No such file"),
        ("compile modles/m.onnx -o m.so", 1, "modles/m.onnx: No such file"),
        ("compile ./owner/name -o m.so", 1, "owner/name: No such file"),
        ("compile {folder} -o m.exe", 1, "m.exe"),
        ("compile {folder} -o m.so --shape x=1", 2, "--shape"),
        ("compile m.onnx -o m.so --context 9", 2, "--context"),
        ("chat {artefact} --weights int8", 1, "compiled already"),
        ("chat {artefact} --context 4 --prompt Hello", 1, "the context holds 4"),
        ("chat {artefact} --top-p 2", 2, "top_p"),
        ("chat {artefact} --raw --system Brief", 2, "--raw"),
    ],
)
def test_mistakes(command, line, status, words, folder, artefact):
    printed = command(line.format(folder=folder, artefact=artefact), status)
    assert words in printed.err
    assert not printed.out


def test_control_characters_do_not_reach_a_terminal(command, artefact):
    line = f"chat {artefact} --prompt Hello --max-tokens 300 --temperature 5 --seed 1"
    assert "\x1b" in command(line).out
    status, shown, _ = on_terminal(line, "stdout")
    assert status == 0
    assert "\\x1b" in shown
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", shown.replace("\r\n", "\n"))


# It takes the terminal as its own, so that Ctrl-C signals it. Its model is as slow as a real one.
IN_A_TERMINAL = f"""
import fcntl, termios, time
from tenon._language.sampling import Sampler
fcntl.ioctl(0, termios.TIOCSCTTY)
# A job that a shell starts in the background ignores Ctrl-C.
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
choose = Sampler.choose
Sampler.choose = lambda *arguments: time.sleep(0.01) or choose(*arguments)
{TENON}
"""


@contextmanager
def chatting(*arguments):
    """Gives the process, and a function that types keys and returns what is shown up to a text."""
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    line = [sys.executable, "-c", IN_A_TERMINAL, "chat", *map(str, arguments)]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    process = subprocess.Popen(line, env=environment, start_new_session=True, **streams)

    def type_keys(keys, until):
        os.write(screen, keys.encode())
        shown = b""
        while not re.search(until, shown.decode(errors="replace"), re.DOTALL):
            assert select.select([screen], [], [], 30)[0], shown
            shown += os.read(screen, 4096)
        return shown.decode(errors="replace")

    try:
        yield process, type_keys
    finally:
        process.kill()
        process.wait()
        os.close(screen)
        os.close(terminal)


def test_a_conversation_in_a_terminal(artefact):
    def used(shown):
        return int(re.search(r"context (\d+) of 512", shown)[1])

    with chatting(artefact, "--temperature", 0) as (process, type_keys):
        type_keys("", until="Ctrl-D leaves.*> ")
        type_keys("Hello\n", until=r"Hello.*\n.{20}")
        shown = type_keys("\x03", until="of 512.*> ")
        assert re.search(r"\d+ tokens, [\d.]+ tokens a second", shown)
        assert used(shown) < 400
        # Elsewhere, a command that has not ended this long after Ctrl-C is made to.
        time.sleep(0.6)
        type_keys("x" * 600 + "\n", until="the context holds 512; /clear.*> ")
        type_keys("half a line", until="half a line")
        # Python's readline notices a signal only once it is waiting for the next key.
        while Path(f"/proc/{process.pid}/stat").read_text().rpartition(") ")[2][0] != "S":
            time.sleep(0.01)
        type_keys("\x03", until="> ")
        type_keys("/clear\n", until="forgotten.*> ")
        type_keys("\x04", until="\n")
        assert process.wait(10) == 0


def test_the_example(model, artefact):
    script = Path(__file__).parents[3] / "examples/generate.py"
    line = [sys.executable, script, "Why?", "--model", artefact, "--tokens", "9"]
    answer = "".join(model.chat([user("Why?")], max_tokens=9, top_p=0.95, seed=1))
    assert subprocess.check_output(line).decode() == f"{answer}\n"
