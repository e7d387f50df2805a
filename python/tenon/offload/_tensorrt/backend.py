"""Builds the engines of a compilation's regions, and the C++ that embeds and runs them.

asm("tensorrt_region_0_plan: .incbin ...");
extern "C" const char* tensorrt_region_0(TenonCall* call) {
  static SharedEngine engine{tensorrt_region_0_plan, 51234};
  return run(call, engine, {{"batch", call->sizes[0], 1, 32}},
             {{"v0", call->tensors[0], 2, {2, {call->sizes[0], 24}}}},
             {{"v5", call->tensors[1], 2, {2, {call->sizes[0], 40}}}});
}
"""

from collections.abc import Iterable, Mapping, Sequence
from importlib import resources

from tenon._core.errors import Error
from tenon._core.files import temporary_folder
from tenon.offload._backend import Backend
from tenon.offload._building import build_for_host
from tenon.offload._tensorrt.engine import Engine, build_engine
from tenon.offload._tensorrt.network import Port
from tenon.offload._tensorrt.patterns import PATTERNS
from tenon.offload._tensorrt.sdk import MAJOR, Sdk, find_sdk
from tenon.offload._tensorrt.sizes import Range, range_of, read_ranges, require_ranges
from tenon.offload._views import Region, Size

NAME = "tensorrt"
# Code reaches the engines by 32-bit offsets.
MOST_BYTES = 2_000_000_000


class TensorRT:
    """Engines are built only when a library is linked, so a report needs no TensorRT."""

    def __init__(self, ranges: str) -> None:
        self._ranges = read_ranges(ranges)
        self._regions: dict[str, Region] = {}

    def backend(self) -> Backend:
        return Backend(NAME, PATTERNS, self._note, binds_constants=True, cuda=True)

    def _note(self, region: Region) -> str:
        self._regions[region.symbol] = region
        return region.symbol

    def build(self, symbols: Sequence[str]) -> tuple[bytes, list[bytes]]:
        sdk, regions = find_sdk(), [self._regions[symbol] for symbol in symbols]
        inputs = [value for region in regions for value in region.inputs]
        require_ranges(_sizes_in(value.shape for value in inputs), self._ranges)
        sources, total = [_preamble(sdk)], 0
        with temporary_folder() as folder:
            for region in regions:
                engine = build_engine(sdk.module, region, self._ranges)
                total += (folder / f"{region.symbol}.plan").write_bytes(engine.plan)
                if total > MOST_BYTES:
                    raise Error("a model's TensorRT engines must come to less than 2 GB")
                sources.append(_function(region, engine, self._ranges))
            compiler = [*sdk.compiler, "-Xassembler", f"-I{folder}"]
            return build_for_host(NAME, sources, compiler, [sdk.library])


def _sizes_in(shapes: Iterable[Sequence[int | Size]]) -> list[Size]:
    return [*dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, Size))]


def _preamble(sdk: Sdk) -> str:
    shim = (resources.files("tenon.offload._tensorrt") / "shim.h").read_text("utf-8")
    return (
        f"{shim}\n"
        f"static_assert(NV_TENSORRT_MAJOR == {MAJOR} && NV_TENSORRT_MINOR <= {sdk.minor},\n"
        f'              "the headers must be those of TensorRT {MAJOR}, and no newer than its '
        f'Python module, {MAJOR}.{sdk.minor}: set TENSORRT_ROOT");'
    )


def _literal(text: str) -> str:
    """A C string. Only letters, digits and spaces of the user's text are left as they are."""
    parts = (
        chr(x) if bytes([x]).isalnum() or x == ord(" ") else f"\\{x:03o}" for x in text.encode()
    )
    return f'"{"".join(parts)}"'


def _braced(*items: object) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _function(region: Region, engine: Engine, ranges: Mapping[str, Range]) -> str:
    tensors = [*region.inputs, *region.outputs]

    def limit(size: Size) -> str:
        own = range_of(size, ranges)
        return _braced(_literal(size.name), size, own.least, own.most)

    def binding(port: Port) -> str:
        data = f"call->tensors[{tensors.index(port.value)}]" if port.value else "nullptr"
        shape = _braced(len(port.shape), _braced(*port.shape))
        return _braced(
            f'"{port.name}"', data, port.value.dtype.itemsize if port.value else 0, shape
        )

    limits = map(limit, _sizes_in(port.shape for port in engine.inputs))
    lists = limits, map(binding, engine.inputs), map(binding, engine.outputs)
    plan = f"{region.symbol}_plan"
    assembly = [".pushsection .rodata", ".balign 64", f".globl {plan}", f".hidden {plan}"]
    assembly += [f"{plan}:", f'.incbin \\"{region.symbol}.plan\\"', ".popsection"]
    return "\n".join(
        [
            'asm("' + "\\n".join(assembly) + '");',
            f'extern "C" const char {plan}[];',
            f'extern "C" const char* {region.symbol}(TenonCall* call) {{',
            f"  static SharedEngine engine{_braced(plan, len(engine.plan))};",
            f"  return run(call, engine, {', '.join(_braced(*items) for items in lists)});",
            "}",
        ]
    )
