"""The folders of `src` depend on one another in one direction."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Each may include those before it.
ORDER = [
    "runtime",
    "support",
    "loader",
    "expr",
    "target",
    "graph",
    "ops",
    "interpreter",
    "import",
    "lang",
    "gradient",
    "passes",
    "offload",
    "kernel",
    "loop",
    "schedule",
    "host",
    "codegen",
    "driver",
    "api",
]


def includes(folder, pattern):
    files = [x for x in folder.rglob("*") if x.suffix in (".h", ".cpp")]
    assert files
    return {(x, name) for x in files for name in re.findall(pattern, x.read_text())}


@pytest.mark.parametrize(
    "folder", [ROOT / "runtime", *sorted((ROOT / "src").iterdir())], ids=lambda x: x.name
)
def test_a_folder_includes_none_that_comes_after_it(folder):
    later = ORDER[ORDER.index(folder.name) + 1 :]
    assert not {x for x in includes(folder, r'#include "(\w+)/') if x[1] in later}


def test_llvm_stays_in_one_folder():
    found = includes(ROOT / "src", r'#include [<"](llvm|lld)/')
    assert {file.parent for file, _ in found} == {ROOT / "src/codegen/llvm"}
