"""Programs that use Tenon must keep working. So a line of `public_names.txt` is never removed or
changed, and each new name, argument or flag is added to it."""

import inspect
import re
from pathlib import Path

import typer
from support.models import dense_model

import tenon
import tenon.backend
import tenon.onnxruntime
from tenon._cli.commands import app

LISTED = Path(__file__).with_name("public_names.txt")
ONNX_BACKEND = ["prepare", "run_model", "run_node", "supports_device"]


def arguments_of(name, function):
    """With the place of each that may be given by position, and `=` if it may be left out."""
    parameters = inspect.signature(function).parameters.values()
    for place, one in enumerate(x for x in parameters if x.name not in ("self", "cls")):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            yield f"{name}({'*' if one.kind == one.VAR_POSITIONAL else '**'})"
        else:
            position = "" if one.kind == one.KEYWORD_ONLY else f"{place}: "
            yield f"{name}({position}{one.name}{'=' * (one.default is not one.empty)})"


def names_in(name, value):
    yield name
    if inspect.isfunction(value):
        yield from arguments_of(name, value)
    elif inspect.isclass(value):
        for member in {*vars(value), *inspect.get_annotations(value)}:
            if not member.startswith("_"):
                yield from names_in(f"{name}.{member}", getattr(value, member, None))
    elif inspect.ismodule(value):
        for member in value.__all__:
            yield from names_in(f"{name}.{member}", getattr(value, member))


def python_names():
    yield from names_in("tenon", tenon)
    classes = [tenon.Data, tenon.ir.Builder, tenon.offload.Backend, tenon.te.Function]
    for constructor in (*classes, tenon.LanguageModel):
        yield from arguments_of(constructor.__name__, constructor)
    yield from names_in("tenon.onnxruntime", tenon.onnxruntime)
    for name in ONNX_BACKEND:
        yield from names_in(f"tenon.backend.{name}", getattr(tenon.backend, name))


def command_lines():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"$ tenon {name}"
        flags = (flag for one in command.params for flag in [*one.opts, *one.secondary_opts])
        yield from (f"$ tenon {name} {flag}" for flag in flags if flag.startswith("-"))


def c_functions(folder):
    tenon.compile(dense_model(), name="m").save(folder / "m.so")
    return re.findall(r"^\w[^(\n]* m_\w+\(.*\);$", (folder / "m.h").read_text(), re.MULTILINE)


def cpp_declarations():
    header = (Path(__file__).parents[3] / "include/tenon/compiler.h").read_text()
    lines = (line.partition("//")[0].strip() for line in header.splitlines())
    return {f"C++ {line}" for line in lines if re.match(r"\w", line) and not line.endswith("_;")}


def test_they_are_as_listed(tmp_path):
    found = {*python_names(), *command_lines(), *c_functions(tmp_path), *cpp_declarations()}
    listed = {*LISTED.read_text().splitlines()}
    assert not listed - found, "these are gone"
    assert not found - listed, f"add these to {LISTED.name}"
