"""Reads the machine code of Tenon's CUDA kernels, and counts the instructions that a warp runs.

It needs the package nvidia-cuda-nvdisasm, and no GPU.
"""

import operator
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import tenon

MASK = 0xFFFFFFFF
# How a cubin starts: an ELF header whose machine is 190.
CUBIN = re.compile(rb"\x7fELF.{14}\xbe\x00", re.DOTALL)
INSTRUCTION = re.compile(r"/\*[0-9a-f]+\*/\s+(?:@(\S+)\s+)?(\S+?)(?:\s+(.*?))?\s*;")


@dataclass(frozen=True)
class Instruction:
    """`target` is the position in its kernel to which a branch goes."""

    name: str
    operands: Sequence[str]
    predicate: str
    target: int | None

    @property
    def opcode(self) -> str:
        return self.name.partition(".")[0]


Kernel = Sequence[Instruction]


def disassemble(source: object, **options: Any) -> dict[str, Kernel]:
    """Compiles a model for the H100, and gives its kernels by name."""
    files = metadata.files("nvidia-cuda-nvdisasm") or []
    (program,) = (file.locate() for file in files if file.name == "nvdisasm")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "m.so")
        tenon.compile(source, target="cuda+sm_90", **options).save(path)
        artefact = path.read_bytes()
        parts = []
        for cubin in CUBIN.finditer(artefact):
            path.write_bytes(artefact[cubin.start() : cubin.start() + (1 << 24)])
            listing = subprocess.check_output([str(program), "--print-code", path], text=True)
            parts += re.split(r"^\.text\.(\w+):$", listing, flags=re.MULTILINE)[1:]
    return {name: _parse(text) for name, text in zip(parts[::2], parts[1::2], strict=True)}


def _parse(text: str) -> Kernel:
    labels: dict[str, int] = {}
    found: list[tuple[str, ...]] = []
    for line in text.splitlines():
        if match := INSTRUCTION.search(line):
            found.append(match.groups(""))
        elif line.endswith(":"):
            labels[line[:-1]] = len(found)
    return [
        Instruction(
            name,
            [*operands.replace(".reuse", "").split(", ")],
            predicate or "PT",
            labels.get(operands.rpartition("`(")[2][:-1]) if name.startswith("BRA") else None,
        )
        for predicate, name, operands in found
    ]


def main_loop(kernel: Kernel, opcode: str) -> Kernel:
    """The smallest of the loops that have the most of an instruction."""
    loops = [
        kernel[one.target : end + 1]
        for end, one in enumerate(kernel)
        if one.target is not None and one.target < end
    ]
    return max(loops, key=lambda loop: (sum(one.opcode == opcode for one in loop), -len(loop)))


def count_issued(kernel: Kernel, unknown_trips: int) -> Counter[str]:
    """Follows the first thread of the first group, as far as integer arithmetic tells its way.

    Where data or an argument decides, it enters all code but the rare paths that call a routine,
    and goes round a loop `unknown_trips` times.
    """
    registers, counts, visits = _Registers(), Counter[str](), Counter[int]()
    position = 0
    while counts.total() < 10_000_000:
        one = kernel[position]
        counts[one.opcode] += 1
        is_taken = registers.read(one.predicate)
        if one.opcode == "EXIT" and is_taken:
            return counts
        if one.target is None:
            registers.apply(one, is_taken)
            position += 1
            continue
        if is_taken and len(one.operands) > 1:
            is_taken = registers.read(one.operands[0])
        if is_taken is None and one.target <= position:
            visits[position] += 1
            is_taken = visits[position] % unknown_trips != 0
        elif is_taken is None:
            skipped = kernel[position : one.target]
            is_taken = len(skipped) < 16 and any(x.opcode == "CALL" for x in skipped)
        position = one.target if is_taken else position + 1
    raise RuntimeError("the kernel's loops cannot be followed")


def _signed(value: int) -> int:
    return value - (value >> 31 << 32)


def _look_up(table: int, *bits: int) -> int:
    """Applies the function of three bits that LOP3's table gives, to each place of three words."""
    a, b, c = bits
    rows = (row for row in range(8) if table >> row & 1)
    return sum((a if n & 4 else ~a) & (b if n & 2 else ~b) & (c if n & 1 else ~c) for n in rows)


def _shift(name: str, low: int, count: int, high: int) -> int:
    pair = (_signed(high) if ".S" in name else high) << 32 | low
    moved = pair << count if ".L" in name else pair >> count
    return moved >> 32 if ".HI" in name else moved


_ARITHMETIC: dict[str, Callable[..., int]] = {
    "MOV": lambda _, a: a,
    "R2UR": lambda _, a: a,
    "S2R": lambda _, a: a,
    "S2UR": lambda _, a: a,
    "CS2R": lambda _, a: a,
    "VIADD": lambda _, a, b: a + b,
    "IADD3": lambda _, a, b, c: a + b + c,
    "IMAD": lambda _, a, b, c: a * b + c,
    "LEA": lambda _, a, b, count: (a << count) + b,
    "SEL": lambda _, a, b, test: a if test else b,
    "SHF": _shift,
    "LOP3": lambda _, a, b, c, table, __: _look_up(table, a, b, c),
}
_COMPARISONS = {
    name: getattr(operator, name.lower()) for name in ["LT", "LE", "GT", "GE", "EQ", "NE"]
}


class _Registers:
    """The values of one thread's registers, of which None is unknown."""

    def __init__(self) -> None:
        self._values: dict[str, int | None] = {}

    def read(self, operand: str) -> int | None:
        if re.fullmatch(r"-?0x[0-9a-f]+|0", operand):
            return int(operand, 16) & MASK
        if operand[:1] in ("!", "-", "~"):
            value = self.read(operand[1:])
            if value is None:
                return None
            return {"!": int(not value), "-": -value, "~": ~value}[operand[0]] & MASK
        if operand in ("RZ", "URZ", "SRZ") or operand.startswith(("SR_TID", "SR_CTAID")):
            return 0
        return 1 if operand in ("PT", "UPT") else self._values.get(operand)

    def apply(self, one: Instruction, is_taken: int | None) -> None:
        if is_taken == 0:
            return
        value = self._compute(one) if is_taken else None
        for written in _written_by(one):
            self._values[written] = None
        if value is not None:
            self._values[one.operands[0]] = value & MASK

    def _compute(self, one: Instruction) -> int | None:
        opcode, (_, *flags) = one.opcode.removeprefix("U"), one.name.split(".")
        if opcode == "HFMA2" and [*one.operands[1:]] == ["-RZ", "RZ", "0", "0"]:
            return 0
        is_test = opcode in ("ISETP", "PLOP3")
        x: list[Any] = [*map(self.read, one.operands[1 + is_test :])]
        is_wide = {"X", "EX", "WIDE"} & {*flags} or ("HI" in flags and opcode != "SHF")
        if None in x or is_wide or (not is_test and "P" in "".join(one.operands[:2])):
            return None
        if opcode == "PLOP3":
            return _look_up(x[3], *x[:3]) & 1
        if opcode == "ISETP":
            holds = _COMPARISONS[flags[0]](*(x[:2] if "U32" in flags else map(_signed, x[:2])))
            return int({"AND": operator.and_, "OR": operator.or_}[flags[-1]](holds, x[2]))
        return _ARITHMETIC[opcode](one.name, *x) if opcode in _ARITHMETIC else None


def _written_by(one: Instruction) -> Iterator[str]:
    """The leading predicates and the first register, with those after it if the result is wide."""
    for operand in one.operands[:2]:
        if re.fullmatch(r"U?P\d", operand):
            yield operand
        elif (match := re.fullmatch(r"(U?R)(\d+)", operand)) and (
            operand == one.operands[0] or ("SETP" not in one.name and "P" in one.operands[0])
        ):
            count = 2 if re.search(r"\.(64|WIDE)|CS2R", one.name) else 1
            count = 4 if re.search(r"\.128|MMA\.1|LDSM", one.name) else count
            yield from (f"{match[1]}{int(match[2]) + i}" for i in range(count))
