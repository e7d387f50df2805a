"""The README and every page of docs/ are followed from top to bottom."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import typer
from docs.commands import NOT_RUN, ROOT, SHORTENED, SUBCOMMANDS, commands_in
from docs.reader import BLOCK, Reader, blocks_in
from docs.scenes import SCENES

from tenon import _compiler

PAGES = {page.stem.lower(): page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
# Its blocks make a CMake project against an installed Tenon, which a test of its own builds.
FOLLOWED = sorted(PAGES.keys() - {"cpp"})


def text_of(name):
    return PAGES[name].read_text("utf-8")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """The current folder, with what the pages use of a checkout."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    Path(".venv").symlink_to(sys.prefix)


@pytest.mark.usefixtures("checkout")
@pytest.mark.filterwarnings(r"ignore:`torch\.jit\.\w+` is deprecated:FutureWarning")
@pytest.mark.filterwarnings("ignore:__array__ implementation doesn't accept:DeprecationWarning")
@pytest.mark.parametrize(
    "name", [name for name in FOLLOWED if any(x.language for x in blocks_in(text_of(name)))]
)
def test_a_page_can_be_followed(name):
    SCENES.get(name, Reader.follow)(Reader(PAGES[name]))


def test_every_scene_and_exception_is_still_needed():
    assert SCENES.keys() <= PAGES.keys()
    scripts = [x.text for name in FOLLOWED for x in blocks_in(text_of(name)) if x.language == "sh"]
    commands = [command for script in scripts for command in commands_in(script)]
    for pattern in NOT_RUN | SHORTENED:
        assert any(re.search(pattern, command) for command in commands), pattern


def test_every_fence_is_part_of_a_block():
    assert not [name for name in FOLLOWED if re.search("```|~~~", BLOCK.sub("", text_of(name)))]


def test_the_commands_in_prose_and_synopses_have_their_flags():
    for name in PAGES:
        for subcommand, rest in re.findall(r"(?m)(?:^|`)tenon ([a-z]+)([^`\n#]*)", text_of(name)):
            known = {flag for each in SUBCOMMANDS[subcommand].params for flag in each.opts}
            assert set(re.findall(r"--[\w-]+", rest)) <= known, f"{name}: {subcommand}{rest}"


def test_the_table_of_passes_is_the_compilers():
    table = text_of("command-line").partition("| Pass | Job |")[2]
    assert re.findall(r"(?m)^\| `(\S+)` \|", table) == _compiler.optional_passes()


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_and_paths_lead_somewhere():
    for name, page in PAGES.items():
        prose = BLOCK.sub("", text_of(name))
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{name}: {path}"
            assert not anchor or anchor in anchors_in(target), f"{name}: {path}#{anchor}"
        folders = "benchmarks|cmake|examples|include|python|runtime|scripts|src|tests"
        for path in re.findall(rf"`((?:{folders})/[\w./-]*)`", prose):
            assert (ROOT / path).exists(), f"{name}: {path}"


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize(
    ("language", "text", "error"),
    [
        ("python", "tenon.compile", NameError),
        ("sh", "false && true\ntrue", AssertionError),
        ("sh", "tenon show missing.onnx\ntenon --version", AssertionError),
        ("sh", "false | true", AssertionError),
        ("sh", "tenon bench m.so --no-such-flag --runner ssh://board", typer.TyperException),
        ("sh", "pip install 'tenon-compiler[no-such-extra]'", AssertionError),
        ("sh", "python benchmarks/no_such_script.py", AssertionError),
        ("sh", "python examples/generate.py --no-such-flag", AssertionError),
        ("console", "$ echo one\ntwo", AssertionError),
        ("cpp", "// src/graph/op.h\nclass NoSuchClass {", AssertionError),
        ("no_such_language", "", AttributeError),
    ],
)
def test_a_wrong_block_fails(language, text, error):
    page = Path("page.md")
    page.write_text(f"# Title\n\n```{language}\n{text}\n```\n")
    with pytest.raises(error, match=r"in the block at page\.md:3"):
        Reader(page).follow()
