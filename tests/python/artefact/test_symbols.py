"""A model's functions take the place of no other model's, and of none of the C library's."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.models import Net
from support.targets import STRICT

import tenon

LIBRARY_CALLER = """
#include "{header}"
int {function}(void) {{
  float x[32] = {{0}};
  int64_t shape[] = {{32}};
  DLTensor input = {{x, {{kDLCPU, 0}}, 1, {{kDLFloat, 32, 1}}, shape, NULL, 0}}, y = {{0}};
  TenonContext* context;
  if ({name}_create(NULL, &context) || {name}_run(context, &input, &y)) return -1;
  const int result = (int)((float*)y.data)[31];
  {name}_release(&y);
  {name}_destroy(context);
  return result;
}}
"""
SOURCE_CALLER = """
#include "{header}"
int {function}(void) {{
  static double workspace[{name}_WORKSPACE_BYTES / 8 + 1];
  float x[32] = {{0}}, y[32];
  const void* inputs[] = {{x}};
  void* outputs[] = {{y}};
  return {name}_run(inputs, outputs, workspace, sizeof workspace) ? -1 : (int)y[31];
}}
"""
BOTH = "int a(void), b(void);\nint main(void) { return 10 * a() + b(); }\n"
PLUGINS = """
#include <dlfcn.h>
static int call(const char* path, const char* name) {
  return ((int (*)(void))dlsym(dlopen(path, RTLD_NOW | RTLD_GLOBAL), name))();
}
int main(void) {
  const int first = call("./a.so", "a");
  return 10 * first + call("./b.so", "b");
}
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_part(function, number, suffix, name="model"):
    """A model and a C function that gives `number`. Such models differ in one weight alone."""
    net = Net()
    model = net.model(net.Add(net.input("x", [32]), np.float32([*range(31), number])))
    Path(function).mkdir(exist_ok=True)
    target = "c" if suffix == "c" else "host"
    tenon.compile(model, name=name, target=target).save(f"{function}/model.{suffix}")
    caller = SOURCE_CALLER if suffix == "c" else LIBRARY_CALLER
    text = caller.format(header="model.h", function=function, name=name)
    Path(function, "part.c").write_text(text)
    return [f"{function}/part.c", f"./{function}/model.{suffix}"]


def status_of(main, *arguments):
    Path("main.c").write_text(main)
    subprocess.run(["gcc", "main.c", *arguments, "-lm"], check=True)
    return subprocess.run(["./a.out"]).returncode


@pytest.mark.parametrize("suffixes", ["so so", "a a", "c c", "so a", "a so", "c so"])
def test_two_models_of_one_name(suffixes):
    first, second = suffixes.split()
    (a, of_a), (b, of_b) = save_part("a", 2, first), save_part("b", 3, second)
    assert status_of(BOTH, *STRICT, a, b, of_a, of_b) == 23


@pytest.mark.parametrize("suffix", ["so", "a", "c"])
def test_two_plugins_whose_symbols_are_global(suffix):
    for function, number in (("a", 2), ("b", 3)):
        files = save_part(function, number, suffix)
        subprocess.run(["gcc", "-shared", "-fPIC", *files, "-o", f"{function}.so"], check=True)
    assert status_of(PLUGINS) == 23


def test_a_header_does_not_link_with_another_model_or_compile_with_its_header():
    (a, _), (_, of_b) = save_part("a", 2, "so"), save_part("b", 3, "so")
    done = subprocess.run(["gcc", "-shared", "-fPIC", "-Wl,-z,defs", a, of_b], capture_output=True)
    assert b"undefined reference to `model_" in done.stderr
    Path("both.c").write_text('#include "a/model.h"\n#include "b/model.h"\n')
    assert subprocess.run(["gcc", "-c", "both.c"], capture_output=True).returncode == 1


def test_with_plain_names_a_retrained_model_needs_no_new_link():
    main = "int a(void);\nint main(void) { return a(); }\n"
    assert status_of(main, "-DTENON_PLAIN_NAMES", *save_part("a", 2, "a")) == 2
    assert status_of(main, "-DTENON_PLAIN_NAMES", *save_part("a", 2, "so")) == 2
    save_part("a", 7, "so")
    assert subprocess.run(["./a.out"]).returncode == 7
    context = ctypes.c_void_p()
    library = ctypes.CDLL(Path("a/model.so").absolute())
    assert library.model_create(None, ctypes.byref(context)) == 0
    library.model_destroy(context)


@pytest.mark.parametrize("suffix", ["so", "a"])
@pytest.mark.parametrize("order", ["before", "after"])
def test_a_model_named_timer(suffix, order):
    part, library = save_part("a", 2, suffix, name="timer")
    header, system = '#include "model.h"\n', "#include <time.h>\n"
    both = system + header if order == "before" else header + system
    Path(part).write_text(Path(part).read_text().replace(header, both))
    main = """
#include <time.h>
int a(void);
int main(void) {
  timer_t timer;
  return timer_create(CLOCK_MONOTONIC, NULL, &timer) || timer_delete(timer) ? 99 : a();
}
"""
    assert status_of(main, "-DTENON_PLAIN_NAMES", part, library) == 2
    assert tenon.load(save_part("b", 3, "so", name="timer")[1])(np.zeros(32, np.float32))[31] == 3


def defined_in(library):
    listed = subprocess.check_output(["nm", "-Dj", "--defined-only", library], text=True)
    return {symbol.partition("@")[0] for symbol in listed.split()}


def test_no_name_exports_a_function_of_the_c_library():
    taken = set()
    for name in ("libc.so.6", "libm.so.6"):
        taken |= defined_in(
            subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        )
    ending = re.compile(r"(\w+)_(create|run|release|error|pool|destroy)")
    names = {found[1] for symbol in taken if (found := ending.fullmatch(symbol))}
    assert {"timer", "pthread", "memfd"} <= names
    for name in names:
        library = save_part("a", 2, "so", name=name)[1]
        assert not defined_in(library) & taken, name
        assert tenon.load(library)(np.zeros(32, np.float32))[31] == 2
