import re

import ml_dtypes
import numpy as np
import pytest
from support.models import noise
from support.programs import module, plain

import tenon
from tenon import ir

# Every form of version 1, as it prints. Later versions must still read this.
VERSION_1 = r"""tenon 1

type Unit = Unit
type Pair[a, b] = Both(a, (b,), ()) | Call(fn(a, float32[?, 2]) -> fn() -> b)

def swap[a, b]((x, y): (a, b), _) -> (b, a) {
  let Unit() = Unit;
  (y, x)
}

export def main(x: float32[n, 2], flag: bool) -> (first: float32[?], second: int64) {
  let (a, b): (int64, float32[k]) = swap((x[0, ::-1], 3), [1e-3, inf, nan]);
  let f = fn(y: float32[?]) -> float32[?] { -(y - (y - w)) ** 2 ** -1 };
  let c = match (Some(a), [b[:1], b[1:]]) {
    (Some(i), Cons(_, Nil)) => fail("a \"text\" \\ \x0a\xc3\xa9"),
    _ => { sum(x, keep=true)[0] },
  };
  if flag & ((a < 1) == false) { (f(b + 4), ~a) } else if true { (c, k) } else { (c, 0) }
}

weight w: float32[2] = [1, 16]
weight flags: bool[1, 9] = [
  true, false, true, true, true, true, true, true,
  false
]
weight scalar: uint64 = [18446744073709551615]
"""


def weighted(*arrays):
    builder = ir.Builder()

    @builder.entry()
    def main():
        return arrays

    return builder.build()


def test_version_1_prints_as_it_reads_and_runs():
    program = ir.parse(VERSION_1)
    assert str(program) == VERSION_1
    x = np.array([[1, 2], [3, 4]], np.float32)
    model = tenon.compile(program)
    assert plain(model(x, True)) == ([-1, -4], -4)
    assert plain(model(x, False)) == ([10], 2)


@pytest.mark.parametrize("inline", [True, False])
def test_weights_come_back_bit_for_bit(inline, tmp_path):
    bits = np.random.default_rng(0).integers(256, size=800, dtype=np.uint8)
    names = "int8 uint16 int32 int64 uint64 float16 float32 float64"
    kinds = [*names.split(), ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
    arrays = [bits.view(kind) for kind in kinds]
    arrays = [x[~np.isnan(x)] for x in arrays]
    arrays += [bits > 99, np.array([-0.0, np.inf, -np.inf, np.nan, 1e-45], "f"), np.zeros((0, 3))]
    program = weighted(*arrays)
    program.save(tmp_path / "m é.tenon", inline_weights=inline)
    assert len(list(tmp_path.iterdir())) == (1 if inline else 2)
    assert str(ir.load(tmp_path / "m é.tenon")) == str(program)
    found = tenon.compile(tmp_path / "m é.tenon", executor="interpreter").run({})
    assert [(x.dtype, x.shape, x.tobytes()) for x in found] == [
        (x.dtype, x.shape, x.tobytes()) for x in arrays
    ]


def test_saving_again_spoils_no_earlier_copy(tmp_path):
    first, second = noise(40), noise(40, seed=1)
    weighted(first).save(tmp_path / "m.tenon")
    (tmp_path / "copy.tenon").write_text((tmp_path / "m.tenon").read_text())
    opened = ir.load(tmp_path / "m.tenon")
    weighted(second).save(tmp_path / "m.tenon")
    for source, expected in ((opened, first), ("copy.tenon", first), ("m.tenon", second)):
        model = tenon.compile(tmp_path / source if isinstance(source, str) else source)
        np.testing.assert_array_equal(model(), expected)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ('"none.weights" at 0', "cannot read its data from 'none.weights'"),
        ('"m.weights" at 1', "ends at byte 9, but the file has 8"),
        ('"../m.weights" at 0', "the same folder"),
        ('".." at 0', "cannot read"),
    ],
)
def test_a_bad_file_of_weights_is_refused(where, message, tmp_path):
    (tmp_path / "m.weights").write_bytes(bytes(8))
    (tmp_path / "m.tenon").write_text(f"tenon 1 weight w: float32[2] = {where}")
    with pytest.raises(tenon.ModelError, match=rf"m\.tenon: line 1.*{re.escape(message)}"):
        ir.load(tmp_path / "m.tenon")


def test_a_module_does_not_depend_on_its_files_once_loaded(tmp_path):
    weighted(noise(5000)).save(tmp_path / "m.tenon")
    program = ir.load(tmp_path / "m.tenon")
    next(tmp_path.glob("*.weights")).write_bytes(b"")
    np.testing.assert_array_equal(tenon.compile(program)(), noise(5000))


def test_a_long_program_needs_no_deep_stack():
    program = module(f"export def main(x: int64[2]) {{ {'let x = x * 3 + 1;' * 3000} x }}")
    expected = np.array([1, 2])
    for _ in range(3000):
        expected = expected * 3 + 1
    np.testing.assert_array_equal(tenon.compile(ir.parse(str(program)))([1, 2]), expected)
