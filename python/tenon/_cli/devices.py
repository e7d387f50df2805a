"""The subcommand that lists what models can run on."""

import ctypes
import json

from tenon import _loader
from tenon._core.files import temporary_folder
from tenon._tools.call_graph import printable

GPU_TARGETS = ("vulkan", "opencl", "cuda")


def devices() -> None:
    """List this machine's processor and GPUs, by target."""
    from tenon import _compiler

    empty = _compiler.empty_probe()
    host = json.loads(empty.describe(_compiler.Options("probe", "host", 0, [])))["target"]
    print(f"{'host':8}{host}, {_loader.usable_cpu_count()} CPUs")
    for target in GPU_TARGETS:
        # A compiled artefact lists the devices, so these are exactly those that a model finds.
        options = _compiler.Options("probe", target, 0, [])
        options.profile = True
        with temporary_folder() as folder, (folder / "probe.so").open("w+b") as file:
            _compiler.compile(empty, options, file.fileno())
            survey = ctypes.CDLL(file.name).probe_devices
        survey.restype = ctypes.c_char_p
        for name in survey().decode(errors="replace").splitlines() or ["none"]:
            print(f"{target:8}{printable(name)}")
