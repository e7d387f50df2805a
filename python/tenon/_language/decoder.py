"""The one decoder that every family is a variation of, and its description for the compiler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tenon._core.errors import ModelError
from tenon._language.rotary import Rotation
from tenon._language.settings import LARGEST_INTEGER
from tenon._language.tensors import Tensor, Tensors

# More than any model has. It keeps a damaged count from filling the memory.
MOST_LAYERS = 4096


@dataclass(frozen=True)
class Family:
    """What an architecture fixes, in whichever format it is stored."""

    # Gemma scales its embeddings, uses GELU, and normalises each block's result too.
    is_gemma: bool = False
    has_head_norms: bool = False
    # Phi stores the query, key and value in one matrix, and the gate and up in another.
    is_fused: bool = False


LLAMA = Family()
QWEN3 = Family(has_head_norms=True)
GEMMA2 = Family(is_gemma=True)
GEMMA3 = Family(is_gemma=True, has_head_norms=True)
PHI3 = Family(is_fused=True)


@dataclass(frozen=True)
class Layer:
    # How many keys a query sees, its own included, or 0 for all.
    window: int
    # An index into the decoder's rotations.
    rotation: int | None


def all_but_every(period: int, count: int) -> list[bool]:
    """The usual pattern of layers, in which the last of each period is the odd one."""
    return [(index + 1) % period != 0 for index in range(count)]


def checked_layer_count(count: int) -> int:
    if count > MOST_LAYERS:
        raise ModelError(f"it claims to have {count} layers")
    return count


@dataclass(frozen=True, kw_only=True)
class Decoder:
    family: Family
    vocabulary: int
    width: int
    mlp_width: int
    heads: int
    key_heads: int
    head_width: int
    longest_context: int
    epsilon: float
    activation: str
    score_scale: float
    score_cap: float
    logit_cap: float
    norm_offset: int
    interleaved: bool
    rotations: Sequence[Rotation]
    layers: Sequence[Layer]

    def described(
        self, tensors: Tensors, names: Mapping[str, str], biased: Sequence[str], head: Tensor | None
    ) -> dict[str, object]:
        """Returns what `Engine.compile` takes, less the context and the assets.

        Args:
            names: For each role, the tensor's name before `.weight`, with `{}` for the layer.
            biased: The roles of the matrices that have a bias.
            head: None if the embedding serves as the head too.
        """
        description = {
            "vocabulary": self.vocabulary,
            "width": self.width,
            "heads": self.heads,
            "key_heads": self.key_heads,
            "head_width": self.head_width,
            "longest_context": min(self.longest_context, LARGEST_INTEGER),
            "epsilon": self.epsilon,
            "activation": self.activation,
            "embedding_scale": self.width**0.5 if self.family.is_gemma else 1.0,
            "score_scale": self.score_scale,
            "score_cap": self.score_cap,
            "logit_cap": self.logit_cap,
            "norm_offset": self.norm_offset,
            "interleaved": self.interleaved,
            "rotations": [rotation.described() for rotation in self.rotations],
            "embedding": tensors.take(f"{names['embedding']}.weight").described(),
            "final_norm": tensors.take(f"{names['final_norm']}.weight").described(),
            "layers": [self._layer(i, tensors, names, biased) for i in range(len(self.layers))],
        }
        tensors.refuse_unused()
        return description | ({"head": head.described()} if head else {})

    def _layer(
        self, index: int, tensors: Tensors, names: Mapping[str, str], biased: Sequence[str]
    ) -> dict[str, object]:
        def take(role: str, part: str = "weight") -> Tensor:
            return tensors.take(f"{names[role].format(index)}.{part}")

        roles = ["attention_norm", "output", "mlp_norm", "down"]
        if self.family.has_head_norms:
            roles += ["query_norm", "key_norm"]
        if self.family.is_gemma:
            roles += ["after_attention_norm", "after_mlp_norm"]
        fusible = ["query", "key", "value", "gate", "up"]
        if self.family.is_fused:
            queries, keys = self.heads * self.head_width, self.key_heads * self.head_width
            matrices = take("query_key_value").split([queries, keys, keys])
            matrices += take("gate_up").split([self.mlp_width] * 2)
        else:
            matrices = [take(role) for role in fusible]
        found = {role: take(role) for role in roles} | dict(zip(fusible, matrices, strict=True))
        found |= {f"{role}_bias": take(role, "bias") for role in biased}

        layer = self.layers[index]
        described: dict[str, object] = {role: x.described() for role, x in found.items()}
        described["window"] = layer.window if layer.window < self.longest_context else 0
        if layer.rotation is not None:
            described["rotation"] = layer.rotation
        return described
