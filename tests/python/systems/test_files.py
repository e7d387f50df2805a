"""What can be told from a library's file, which for macOS is all that is tested."""

import hashlib
import re
import struct
import subprocess

import numpy as np
import pytest
from support.c_programs import stateful_models
from support.language_models import save_gguf, small_model
from support.models import Net, cnn_model, dense_model, noise

import tenon

SUFFIXES = {"windows": ".dll", "macos": ".dylib", "android": ".so"}
PAGE = 16384
# Each name was looked up in the system's own headers or documentation.
ISO_C = """free malloc memcmp memcpy memmove memset snprintf strlen strncmp vsnprintf
    cos cosf exp2 exp2f fmod fmodf ldexp ldexpf pow powf sin sinf"""
POSIX = """getpid mmap mprotect munmap posix_memalign pthread_create pthread_join pthread_self
    sched_yield"""
MACOS = """__exp10 __exp10f __sincos_stret __sincosf_stret _tlv_bootstrap arc4random_buf bzero
    clock_gettime_nsec_np getpagesize os_sync_wait_on_address os_sync_wake_by_address_all
    sysctlbyname"""
ANDROID = "clock_gettime fclose fopen fscanf getauxval madvise sincos sincosf strstr syscall"


def llvm(tool, *arguments):
    return subprocess.check_output([f"llvm-{tool}-22", *arguments], text=True)


def mathematics():
    net = Net()
    values = [net.input(f"x{i}", ["n"], x) for i, x in enumerate([np.float32, np.float64])]
    unary = [op(x) for x in values for op in (net.Sin, net.Cos, net.Exp, net.Round)]
    return net.model(*unary, *(net.Pow(x, net.Mod(x, net.Tanh(x), fmod=1)) for x in values))


@pytest.fixture(scope="module", params=["macos", "android"])
def libraries(request, tmp_path_factory):
    """The platform, and libraries that between them use all of the runtime."""
    platform, folder = request.param, tmp_path_factory.mktemp("libraries")
    gguf = save_gguf(small_model("qwen3"), folder / "m.gguf", kind="Q4_0")
    models = stateful_models(platform=platform, executor="vm")
    models["cnn"] = tenon.compile(cnn_model(), platform=platform)
    models["mathematics"] = tenon.compile(mathematics(), platform=platform)
    models["chat"] = tenon.LanguageModel(gguf, platform=platform)
    paths = [folder / f"{name}{SUFFIXES[platform]}" for name in models]
    for model, path in zip(models.values(), paths, strict=True):
        model.save(path)
    return platform, paths


def test_only_reviewed_names_are_imported(libraries):
    platform, paths = libraries
    is_macos = platform == "macos"
    printed = llvm(
        "nm", "--undefined-only", "--no-weak", "-j", *([] if is_macos else ["-D"]), *paths
    )
    names = {x[1:] if is_macos else x for x in printed.split() if not x.endswith(":")}
    assert {"pthread_create", "pow"} <= names
    assert names <= {*f"{ISO_C} {POSIX} {MACOS if is_macos else ANDROID}".split()}


def test_the_platforms_register_is_left_alone(libraries):
    code = llvm("objdump", "--disassemble", "--no-show-raw-insn", *libraries[1])
    assert re.search(r"\bx19\b", code)
    assert not re.search(r"\b[xw]18\b", code)


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cnn")
    for platform, suffix in SUFFIXES.items():
        tenon.compile(cnn_model(), name="cnn", platform=platform).save(folder / f"cnn{suffix}")
    return folder


def test_an_android_library(cnn):
    printed = llvm("readelf", "--dynamic", "--program-headers", "--relocs", cnn / "cnn.so")
    assert set(re.findall(r"NEEDED.*\[(.*)\]", printed)) - {"libm.so"} == {"libc.so"}
    assert re.search(r"SONAME.*\[cnn.so\]", printed)
    assert "TLSDESC" in printed
    assert "TEXTREL" not in printed
    loads = [line.split() for line in printed.splitlines() if line.startswith("  LOAD")]
    assert len(loads) >= 3
    for _, offset, address, *rest, alignment in loads:
        assert int(alignment, 16) % PAGE == (int(address, 16) - int(offset, 16)) % PAGE == 0
        assert not {"W", "E"} <= {*"".join(rest[3:])}
    ((address, size),) = re.findall(r"GNU_RELRO +\S+ (\S+) \S+ \S+ (\S+)", printed)
    assert (int(address, 16) + int(size, 16)) % PAGE == 0


def test_a_macos_library(cnn):
    printed = llvm("objdump", "--macho", "--private-headers", "--exports-trie", cnn / "cnn.dylib")
    assert re.findall(r" name (\S+)", printed) == ["@rpath/cnn.dylib", "/usr/lib/libSystem.B.dylib"]
    assert re.search(r"platform macos\s+sdk 14.4\s+minos 14.4", printed)
    assert "MH_HAS_TLV_DESCRIPTORS" in printed
    places = re.findall(r"(?:vmaddr|fileoff) (\w+)", printed)
    assert len(places) >= 8
    assert all(int(x, 0) % PAGE == 0 for x in places)
    exported = re.findall(r"(?m)^0x\w+ +(\w+)", printed)
    assert "_cnn_run" in exported
    assert all(name.startswith("_cnn_") for name in exported)


def test_the_signature_covers_every_page_with_the_weights(tmp_path):
    tenon.compile(dense_model(1, 500, 480), platform="macos").save(tmp_path / "m.dylib")
    file = (tmp_path / "m.dylib").read_bytes()
    commands = llvm("objdump", "--macho", "--private-headers", tmp_path / "m.dylib")
    found = re.search(r"LC_CODE_SIGNATURE.*?dataoff (\d+)\s+datasize (\d+)", commands, re.DOTALL)
    start, size = map(int, found.groups())
    assert start + size == len(file)
    assert start > noise(500, 480).nbytes
    magic, _, _, _, offset = struct.unpack_from(">5I", file, start)
    directory = file[start + offset :]
    kind, _, _, flags, hashes, _, _, count, limit, *rest = struct.unpack_from(">9I4B", directory)
    page, is_ad_hoc = 1 << rest[3], flags & 2
    assert (magic, kind, limit, rest[:2]) == (0xFADE0CC0, 0xFADE0C02, start, [32, 2])
    assert is_ad_hoc
    pages = [file[i : min(i + page, limit)] for i in range(0, limit, page)]
    assert directory[hashes:][: 32 * count] == b"".join(hashlib.sha256(x).digest() for x in pages)


def test_a_windows_library(cnn):
    printed = llvm("readobj", "--file-headers", "--coff-imports", cnn / "cnn.dll")
    imported = set(re.findall(r"Name: (\S+\.dll)", printed))
    assert imported == {
        "kernel32.dll",
        "ntdll.dll",
        "ucrtbase.dll",
        "api-ms-win-core-synch-l1-2-0.dll",
    }
    assert re.search(r"(?s)DYNAMIC_BASE.*NX_COMPAT", printed)
    assert not re.search(r"(Exception|TLS)TableSize: 0x0\n", printed)


@pytest.mark.parametrize(
    ("options", "file", "system"),
    [
        ({"platform": "windows"}, "m.dll", "Windows"),
        ({"platform": "macos"}, "m.dylib", "macOS"),
        ({"platform": "android"}, "m.so", "Android"),
        ({"target": "wasm"}, "m.wasm", "WebAssembly"),
    ],
)
def test_what_is_for_another_system_says_so(options, file, system, tmp_path):
    model = tenon.compile(dense_model(), **options)
    with pytest.raises(tenon.Error, match=f"compiled for {system}: save it"):
        model(noise(2, 24))
    model.save(tmp_path / file)
    with pytest.raises(tenon.Error, match=f"for {system}"):
        tenon.load(tmp_path / file)
    first = (tmp_path / file).read_bytes()
    tenon.compile(dense_model(), **options).save(tmp_path / file)
    assert (tmp_path / file).read_bytes() == first
