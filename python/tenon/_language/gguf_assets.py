"""Rebuilds a `tokenizer.json` from the vocabulary in a GGUF file's metadata."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gguf import TokenType

from tenon._core.errors import UnsupportedError
from tenon._language.assets import Assets
from tenon._language.settings import Settings

# Plain integers, since finding an enum's member for each of 262,144 tokens is slow.
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED = (
    TokenType[name].value for name in ("NORMAL", "UNKNOWN", "CONTROL", "USER_DEFINED", "UNUSED")
)
PREFIX = "tokenizer.ggml."
SPACE = "\N{LOWER ONE EIGHTH BLOCK}"
# A template's variables, and what GGUF calls those tokens.
ROLES = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
# A file has room for few stop tokens, and often lacks the one that ends a turn of a chat.
STOP_TOKENS = (
    *("<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>"),
    "<end_of_turn>",
)


@dataclass(frozen=True)
class _Splitting:
    """How a byte-level tokeniser cuts text into words, within which it merges."""

    # None stands for GPT-2's pattern.
    pattern: str | None = None
    isolates_digits: bool = False
    is_nfc: bool = False
    # Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
    ignores_merges: bool = False
    adds_start: bool = False


_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORDS = (_CONTRACTION, _LEAD + r"\p{L}+")
_CASED_WORDS = (f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*")


def _pattern(words: Sequence[str], digits: int, after_marks: str = r"\r\n") -> str:
    marks = rf" ?[^\s\p{{L}}\p{{N}}]+[{after_marks}]*"
    return "|".join([*words, rf"\p{{N}}{{1,{digits}}}", marks, r"\s*[\r\n]+|\s+(?!\S)|\s+"])


_LLAMA3 = _Splitting(_pattern(_WORDS, 3), ignores_merges=True, adds_start=True)
_QWEN2 = _Splitting(_pattern(_WORDS, 1), is_nfc=True)
SPLITTINGS = {
    "gpt-2": _Splitting(),
    "smollm": _Splitting(isolates_digits=True),
    "llama-bpe": _LLAMA3,
    "llama3": _LLAMA3,
    "llama-v3": _LLAMA3,
    # SmolLM 3 has this name.
    "smaug-bpe": _Splitting(_pattern(_WORDS, 3), ignores_merges=True),
    "dbrx": _Splitting(_pattern(_WORDS, 3)),
    "qwen2": _QWEN2,
    "deepseek-r1-qwen": _QWEN2,
    "tekken": _Splitting(_pattern(_CASED_WORDS, 1, r"\r\n/"), ignores_merges=True, adds_start=True),
    "gpt-4o": _Splitting(_pattern([f"{x}{_CONTRACTION}?" for x in _CASED_WORDS], 3, r"\r\n/")),
}


def read_assets(settings: Settings, architecture: str) -> Assets:
    builders = {"gpt2": _byte_level, "llama": _sentencepiece, "none": None, "no_vocab": None}
    if not (build := settings.choice(f"{PREFIX}model", builders, "none")):
        return Assets()
    tokens: list[str] = settings.items(f"{PREFIX}tokens", (str,))
    kinds = [NORMAL] * len(tokens)
    if f"{PREFIX}token_type" in settings:
        kinds = settings.items(f"{PREFIX}token_type", (int,), len(tokens))
    ids = _named_ids(settings, len(tokens))
    special = {variable: tokens[ids[role]] for variable, role in ROLES.items() if role in ids}
    stops = {ids[role] for role in ("eos", "eot", "eom") if role in ids}

    vocabulary: dict[str, int] = {}
    added = []
    for index, (token, kind) in enumerate(zip(tokens, kinds, strict=True)):
        if kind == UNUSED or vocabulary.setdefault(token, index) != index:
            continue
        if kind in (CONTROL, UNKNOWN, USER_DEFINED):
            if token in STOP_TOKENS:
                stops.add(index)
            is_special = kind != USER_DEFINED or index in stops
            added.append(_added_token(index, token, is_special))

    tokenizer, adds_start = build(settings, vocabulary, kinds)
    if architecture == "phi3" and build is _sentencepiece:
        # Phi 3's tokens swallow the white space after them, which the file does not record.
        for entry in added:
            entry["rstrip"] = entry["content"] not in ("<unk>", "<s>", "<|endoftext|>")
    around = {
        role: (tokens[ids[role]], ids[role])
        for role, default in (("bos", adds_start), ("eos", False))
        if settings.flag(f"{PREFIX}add_{role}_token", default) and role in ids
    }
    tokenizer |= {"version": "1.0", "added_tokens": added, "post_processor": _framing(around)}
    text = json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":"))
    template = settings.text("tokenizer.chat_template", "") or None
    return Assets(text, template, special, sorted(stops))


def _named_ids(settings: Settings, count: int) -> dict[str, int]:
    keys = {role: f"{PREFIX}{role}_token_id" for role in (*ROLES.values(), "eot", "eom")}
    kind = f"the id of one of the {count} tokens"
    return {
        role: settings.checked(key, None, kind, lambda x: type(x) is int and 0 <= x < count)
        for role, key in keys.items()
        if key in settings
    }


def _added_token(index: int, text: str, is_special: bool) -> dict[str, object]:
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": index, "content": text, "special": is_special, **flags}


def _framing(around: Mapping[str, tuple[str, int]]) -> dict[str, Any]:
    """Puts the start and end tokens, of those given, around a text."""
    marks = {role: [{"SpecialToken": {"id": role, "type_id": 0}}] for role in around}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [*marks.get("bos", ()), first, *marks.get("eos", ())],
        "pair": [first, second],
        "special_tokens": {
            role: {"id": role, "ids": [index], "tokens": [text]}
            for role, (text, index) in around.items()
        },
    }


def _byte_level(
    settings: Settings, vocabulary: dict[str, int], _kinds: Sequence[int]
) -> tuple[dict[str, Any], bool]:
    """Returns the tokeniser's own parts, and whether a text has a start token by default."""
    splitting: _Splitting = settings.choice(f"{PREFIX}pre", SPLITTINGS, "default")
    steps: list[dict[str, Any]] = []
    if splitting.isolates_digits:
        steps.append({"type": "Digits", "individual_digits": True})
    if splitting.pattern:
        pattern = {"Regex": splitting.pattern}
        steps.append({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False})
    as_bytes = {
        "type": "ByteLevel",
        "add_prefix_space": settings.flag(f"{PREFIX}add_space_prefix", False),
        "trim_offsets": False,
        "use_regex": not splitting.pattern,
    }
    merges = settings.items(f"{PREFIX}merges", (str,))
    model = {"vocab": vocabulary, "merges": merges, "ignore_merges": splitting.ignores_merges}
    parts = {
        "normalizer": {"type": "NFC"} if splitting.is_nfc else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, as_bytes]},
        "model": {"type": "BPE", **model},
        "decoder": as_bytes,
    }
    return parts, splitting.adds_start


def _sentencepiece(
    settings: Settings, vocabulary: dict[str, int], kinds: Sequence[int]
) -> tuple[dict[str, Any], bool]:
    """SentencePiece's BPE has no list of merges: it joins the neighbours that score best as one."""
    if settings.flag(f"{PREFIX}remove_extra_whitespaces", False):
        raise UnsupportedError(f"the setting '{PREFIX}remove_extra_whitespaces' is not supported")
    scores = settings.items(f"{PREFIX}scores", (float, int), len(kinds))
    pieces = {token: index for token, index in vocabulary.items() if kinds[index] == NORMAL}
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(pieces, key=lambda piece: -scores[pieces[piece]])
        for cut in range(1, len(piece))
        if piece[:cut] in pieces and piece[cut:] in pieces
    ]
    unknown = next((x for x, index in vocabulary.items() if kinds[index] == UNKNOWN), None)
    encoding: list[dict[str, Any]] = [_replacement(" ", SPACE)]
    decoding = [_replacement(SPACE, " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    if settings.flag(f"{PREFIX}add_space_prefix", True):
        encoding.append({"type": "Prepend", "prepend": SPACE})
        decoding.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    model = {"vocab": vocabulary, "merges": merges, "unk_token": unknown}
    parts = {
        "normalizer": {"type": "Sequence", "normalizers": encoding},
        "model": {"type": "BPE", "byte_fallback": True, "fuse_unk": True, **model},
        "decoder": {"type": "Sequence", "decoders": decoding},
    }
    return parts, True


def _replacement(old: str, new: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}
