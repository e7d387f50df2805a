"""The folders of `src`, and those of the Python package, depend on one another in one direction."""

import ast
import functools
import graphlib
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


def runtime_sources():
    """The text of each file, without comments."""
    files = [x for x in (ROOT / "runtime").rglob("*") if x.suffix in (".h", ".cpp")]
    return {x.relative_to(ROOT): re.sub(r"//.*", "", x.read_text()) for x in files}


ISO_C = {"free", "getenv", "malloc", "realloc", "snprintf", "vsnprintf"}
ISO_C |= {"memcmp", "memcpy", "memmove", "memset", "strlen", "strncmp", "strstr"}


def test_the_runtime_reaches_the_system_only_through_os_h():
    """It is built with no system headers, so it can call only the functions that it declares."""
    declared = set()
    for file, text in runtime_sources().items():
        if file.parts[1] in ("linux", "macos", "windows", "wasm", "runner"):
            continue
        assert not re.search(r'runtime/linux/|__linux__|"(syscall|svc)\b', text), file
        for declarations in re.findall(r'(?s)extern "C" (\{.*?\n\}|[^{;]*)', text):
            declared |= set(re.findall(r"(\w+)\(", declarations))
    assert {x for x in declared if not x.startswith("tenon_")} == ISO_C


def test_the_runtime_names_each_architecture_that_it_serves():
    endings = re.findall(r"#else\s+(\S+)", "".join(runtime_sources().values()))
    assert set(endings) == {"#error"}


PACKAGE = ROOT / "python/tenon"
# The parts of the Python package. Each may import those before it.
PYTHON_ORDER = [
    "_loader",
    "_compiler",
    "_core",
    "_runtime",
    "_executors",
    "ir",
    "te",
    "offload",
    "_frontends",
    "_driver",
    "_language",
    "_tools",
    "_tuning",
    "_integrations",
    "onnxruntime",
    "_pickles",
    "__init__",
    "backend",
    "_cli",
]


def module_name(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


@functools.cache
def python_imports():
    """The modules of the package that each one imports, even inside functions or only for types."""
    files = {module_name(x): x for x in PACKAGE.rglob("*.py")}
    modules = {*files, "tenon._loader", "tenon._compiler"}

    def imported_by(node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        if not isinstance(node, ast.ImportFrom):
            return []
        assert node.level == 0, "a relative import would go unchecked"
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        return [name if name in modules else node.module for name in names]

    return {
        name: modules
        & {x for node in ast.walk(ast.parse(file.read_bytes())) for x in imported_by(node)}
        for name, file in files.items()
    }


def layer_of(module):
    return PYTHON_ORDER.index(f"{module}.__init__".split(".")[1])


def test_a_python_module_imports_no_later_layer():
    pairs = [(name, x) for name, imports in python_imports().items() for x in imports]
    assert ("tenon._driver.api", "tenon._driver.compilation") in pairs
    assert [(name, x) for name, x in pairs if layer_of(x) > layer_of(name)] == []


def test_python_modules_have_no_import_cycle():
    order = [*graphlib.TopologicalSorter(python_imports()).static_order()]
    assert order.index("tenon._core.errors") < order.index("tenon._cli")
