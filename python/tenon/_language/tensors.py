"""Where a checkpoint's tensors lie in its files. The compiler maps and reads them itself."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from tenon._core.errors import ModelError, UnsupportedError

MOST_NAMES_SHOWN = 5
CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Tensor:
    name: str
    file: Path
    offset: int
    size: int  # In bytes.
    format: str
    shape: tuple[int, ...]

    def described(self) -> dict[str, object]:
        return {
            "name": self.name,
            "file": str(self.file.absolute()),
            "offset": self.offset,
            "format": self.format,
            "shape": list(self.shape),
        }

    def split(self, heights: Sequence[int]) -> list["Tensor"]:
        """Cuts a fused matrix into runs of rows. No block of a quantised format spans two rows."""
        if len(self.shape) != 2 or self.shape[0] != sum(heights):
            raise ModelError(
                f"tensor {self.name!r} has the shape {list(self.shape)}, but the settings give it "
                f"{sum(heights)} rows"
            )
        row_bytes, start, parts = self.size // self.shape[0], 0, []
        for height in heights:
            part = replace(
                self,
                name=f"{self.name}[{start}:{start + height}]",
                offset=self.offset + start * row_bytes,
                size=height * row_bytes,
                shape=(height, self.shape[1]),
            )
            parts.append(part)
            start += height
        return parts

    def has_contents_of(self, other: "Tensor") -> bool:
        if (self.format, self.shape) != (other.format, other.shape):
            return False
        with self.file.open("rb") as ours, other.file.open("rb") as theirs:
            ours.seek(self.offset)
            theirs.seek(other.offset)
            sizes = (min(CHUNK_BYTES, self.size - at) for at in range(0, self.size, CHUNK_BYTES))
            return all(ours.read(size) == theirs.read(size) for size in sizes)


class Tensors:
    """Each tensor is taken once, so that those left over can be refused."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._left: dict[str, Tensor] = {}
        for tensor in tensors:
            if self._left.setdefault(tensor.name, tensor) is not tensor:
                raise ModelError(f"two files have the tensor {tensor.name!r}")

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._left:
            raise ModelError(f"the tensor {name!r} is missing")
        return self._left[name]

    def take(self, name: str) -> Tensor:
        tensor = self[name]
        del self._left[name]
        return tensor

    def ignore(self, *patterns: str) -> None:
        for name in [x for x in self._left if any(fnmatchcase(x, y) for y in patterns)]:
            del self._left[name]

    def refuse_unused(self) -> None:
        if names := sorted(self._left):
            shown = ", ".join(map(repr, names[:MOST_NAMES_SHOWN]))
            if len(names) > MOST_NAMES_SHOWN:
                shown += f" and {len(names) - MOST_NAMES_SHOWN} more"
            raise UnsupportedError(f"the architecture has no use for these tensors: {shown}")
