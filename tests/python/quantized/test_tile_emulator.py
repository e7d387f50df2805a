"""The emulator of AMX. On a CPU that has AMX, these tests hold its rules against the hardware."""

import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import tile_unit
from support.low_precision import codes, run_counted
from support.models import Net
from support.tile_unit import Counts, needs_emulation

# These are as in tile_program.c.
SUMS, LEFT, RIGHT = 0, 1, 7
REFUSED = 4

FULL = 16, 64
# Rows, columns, and the depth in words.
SIZES = [(16, 16, 16), (5, 3, 7), (1, 9, 1)]
INTEGER_PRODUCTS = {
    "tdpbssd": (np.int8, np.int8),
    "tdpbsud": (np.int8, np.uint8),
    "tdpbusd": (np.uint8, np.int8),
    "tdpbuud": (np.uint8, np.uint8),
}
NOISE = codes(np.uint8, 3, *FULL)


def configuration(sums=FULL, left=FULL, right=FULL, changes=None):
    """Each shape is rows and bytes. `changes` sets further bytes, by their offsets."""
    data = bytearray(64)
    data[0] = 1
    for tile, (rows, row_bytes) in {SUMS: sums, LEFT: left, RIGHT: right}.items():
        data[48 + tile], data[16 + 2 * tile] = rows, row_bytes
    for offset, value in (changes or {}).items():
        data[offset] = value
    return bytes(data)


def for_product(rows, columns, depth):
    return configuration((rows, 4 * columns), (rows, 4 * depth), (depth, 4 * columns))


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiles") / "program"
    source = Path(__file__).with_name("tile_program.c")
    flags = ["-O1", "-Wall", "-Werror", "-mamx-tile", "-mamx-bf16", "-mamx-int8", "-pthread"]
    subprocess.run(["clang-22", *flags, source, "-o", path], check=True)
    return path


@pytest.fixture
def attempt(program):
    def attempt(scenario, shapes=None, tiles=NOISE, **options):
        sent = (shapes or configuration()) + b"".join(tile.tobytes() for tile in tiles)
        return tile_unit.run(program, scenario, stdin=sent, **options)

    return attempt


@pytest.fixture
def run(attempt):
    def run(*arguments):
        done = attempt(*arguments)
        assert done.status == 0, done.stderr
        sums, left, right = np.frombuffer(done.stdout, np.uint8, offset=64).reshape(3, *FULL)
        return SimpleNamespace(sums=sums, left=left, right=right, counts=done.counts)

    return run


def with_product(sums, left, right, rows, columns, depth):
    """Adds the product to a corner of `sums`. A row of `right` has a word for each column."""
    neighbours = left.shape[1] // 16
    matrix = right.reshape(16, 16, neighbours).transpose(0, 2, 1).reshape(-1, 16)
    length = depth * neighbours
    result = sums.copy()
    result[:rows, :columns] += left[:rows, :length] @ matrix[:length, :columns]
    return result


def bfloat16(x):
    return (np.float32(x).view(np.uint32) >> 16).astype(np.uint16)


def widened(bits):
    return (bits.astype(np.uint32) << 16).view(np.float32).astype(float)


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("name", INTEGER_PRODUCTS)
def test_integer_products_are_exact_and_wrap_around(run, name, size):
    left, right = (codes(x, *FULL, seed=seed) for seed, x in enumerate(INTEGER_PRODUCTS[name]))
    sums = codes(np.int32, 16, 16)
    sums[0, :2] = np.iinfo(np.int32).max, np.iinfo(np.int32).min
    found = run(name, for_product(*size), [sums, left, right]).sums.view(np.int32)
    expected = with_product(*(x.astype(np.int64) for x in (sums, left, right)), *size)
    np.testing.assert_array_equal(found, expected.astype(np.int32))


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_bfloat16_products(run, size):
    random = np.random.default_rng(0)
    left, right = bfloat16(random.standard_normal((2, 16, 32)))
    sums = random.standard_normal((16, 16), np.float32)
    found = run("tdpbf16ps", for_product(*size), [sums, left, right]).sums.view(np.float32)
    expected = with_product(sums.astype(float), widened(left), widened(right), *size)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("a", "b"), [(2.0**-130, 2.0**100), (2.0**-70, 2.0**-70)])
def test_denormal_factors_and_sums_are_zero(run, a, b):
    tiles = [np.zeros((16, 16), np.float32), *(bfloat16(np.full((16, 32), x)) for x in (a, b))]
    assert not run("tdpbf16ps", configuration(), tiles).sums.any()


@pytest.mark.parametrize("scenario", ["zero", "reconfigure"])
def test_a_tile_is_cleared(run, scenario):
    assert not run(scenario).sums.any()


def test_the_configuration_reads_back_until_it_is_released(run):
    shapes = for_product(5, 3, 7)
    found = run("store_configuration", shapes)
    assert found.left[0].tobytes() == shapes
    assert not found.right[0].any()


def test_forms_of_address(run):
    found = run("addressing")
    np.testing.assert_array_equal(found.sums, found.left[::-1])
    np.testing.assert_array_equal(found.right, np.broadcast_to(found.left[0], FULL))


def test_each_thread_has_its_own_tiles(run):
    found = run("two_threads")
    np.testing.assert_array_equal([found.left, found.right], NOISE[1:])


@pytest.mark.parametrize(
    ("scenario", "shapes", "message"),
    [
        ("no_permission", {}, "no permission"),
        ("no_configuration", {}, "no configuration"),
        ("use_after_release", {}, "no configuration"),
        ("repeated_tile", {}, "repeated tile"),
        ("zero", {"changes": {0: 0}}, "no configuration"),
        ("zero", {"changes": {0: 9}}, "the palette"),
        ("zero", {"changes": {1: 16}}, "the start row"),
        ("zero", {"changes": {15: 1}}, "a reserved byte"),
        ("zero", {"changes": {32: 4, 56: 1}}, "more than 8 tiles"),
        ("zero", {"left": (17, 64)}, "more than 16 rows"),
        ("zero", {"left": (16, 68)}, "more than 64 bytes"),
        ("zero", {"left": (0, 64)}, "only one of two sizes"),
        ("zero", {"left": (0, 0)}, "no shape"),
        ("tdpbssd", {"left": (16, 62)}, "multiple of 4"),
        ("tdpbssd", {"left": (15, 64)}, "differ in rows"),
        ("tdpbuud", {"right": (16, 60)}, "differ in columns"),
        ("tdpbf16ps", {"right": (15, 64)}, "differ in depth"),
    ],
)
def test_what_hardware_refuses_ends_the_process(attempt, scenario, shapes, message):
    done = attempt(scenario, configuration(**shapes))
    if tile_unit.HAS_HARDWARE:
        assert -done.status in (signal.SIGILL, signal.SIGSEGV)
    else:
        assert done.status == tile_unit.FAULT_STATUS
        assert message in done.stderr


@pytest.mark.parametrize("scenario", ["load_at_guard", "store_at_guard"])
def test_memory_faults_only_within_the_rows(attempt, scenario):
    assert attempt(scenario, configuration(sums=(16, 16))).status == 0
    assert attempt(scenario, configuration(sums=(15, 64))).status == 0
    assert attempt(scenario, configuration(sums=(16, 20))).status == -signal.SIGSEGV


@pytest.mark.parametrize("scenario", ["other_instruction", "sent_signal"])
def test_any_other_sigill_still_kills(attempt, scenario):
    assert attempt(scenario).status == -signal.SIGILL


def test_the_permission_can_be_refused(attempt):
    done = attempt("zero", refuse=True)
    assert (done.status, done.counts) == (REFUSED, Counts(permission_requests=1))


@needs_emulation
@pytest.mark.parametrize(("name", "neighbours"), [("tdpbf16ps", 2), ("tdpbusd", 4)])
def test_the_counts_of_a_product(run, name, neighbours):
    assert run(name, for_product(5, 3, 7)).counts == Counts(
        permission_requests=1,
        configurations=1,
        releases=1,
        loads=3,
        stores=1,
        products=1,
        multiply_adds=5 * 3 * 7 * neighbours,
    )


@needs_emulation
@pytest.mark.parametrize(("row_bytes", "straddling"), [(64, 16 + 8), (36, 16 + 8), (32, 0)])
def test_the_count_of_straddling_rows(run, row_bytes, straddling):
    assert run("straddle", configuration(sums=(16, row_bytes))).counts.straddling_rows == straddling


@needs_emulation
def test_the_counts_of_threads_add_up(run):
    expected = Counts(permission_requests=1, configurations=2, releases=2, loads=2, stores=2)
    assert run("two_threads").counts == expected


@needs_emulation
def test_faulthandler_does_not_displace_the_emulator():
    code = """
import ctypes, faulthandler, mmap
faulthandler.enable()
tilerelease_and_return = bytes.fromhex("c4e27849c0 c3")
page = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
page.write(tilerelease_and_return)
ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()
"""
    assert tile_unit.run_python(code).counts.releases == 1


def test_the_command_runs_under_the_emulator():
    done = tile_unit.run_tenon("--help")
    assert (done.status, done.stderr) == (0, "")
    assert b"compile" in done.stdout


@pytest.mark.parametrize("threads", [1, 2])
def test_a_model_without_tiles_counts_nothing(threads):
    net = Net()
    model = net.model(net.Relu(net.input("x", [512, 512])))
    x = codes(np.int8, 512, 512).astype(np.float32)
    (y,), counts = run_counted(model, {"x": x}, target="x86-64-v3", threads=threads)
    np.testing.assert_array_equal(y, np.maximum(x, 0))
    assert counts == Counts()


def test_which_targets_are_emulated():
    assert all(map(tile_unit.is_emulated, [tile_unit.TARGET, "x86-64-v2,x86-64-v3+vnni+amx"]))
    assert not any(map(tile_unit.is_emulated, ["host", "x86-64-v3,x86-64-v4+amx"]))
