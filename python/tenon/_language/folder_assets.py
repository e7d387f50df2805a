"""Reads the tokeniser, the chat template and the stop tokens of a model's folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tenon._core.errors import ModelError, error_context
from tenon._language.assets import Assets
from tenon._language.config import CONFIG
from tenon._language.settings import Settings, is_count, read_json, read_text

TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS = "special_tokens_map.json"
TEMPLATE = "chat_template.jinja"
GENERATION_CONFIG = "generation_config.json"
FILES = (TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS, TEMPLATE, GENERATION_CONFIG)


def read_assets(folder: Path, model_type: str) -> Assets:
    def optional(name: str) -> dict[str, Any]:
        return read_json(folder / name) if (folder / name).exists() else {}

    stops = {x for name in (CONFIG, GENERATION_CONFIG) for x in _end_tokens(name, optional(name))}
    if not (folder / TOKENIZER).exists():
        return Assets(stop_tokens=sorted(stops))
    tokenizer, config = read_json(folder / TOKENIZER), optional(TOKENIZER_CONFIG)
    # Newer configs have all that the map has, and `transformers` then does not read it.
    special = _special_tokens(config)
    if "added_tokens_decoder" not in config:
        special |= _special_tokens(optional(SPECIAL_TOKENS))
    template = read_text(folder / TEMPLATE) if (folder / TEMPLATE).exists() else None
    with error_context(TOKENIZER_CONFIG):
        template = template or _template(config.get("chat_template"))
        if model_type == "llama":
            _apply_class(tokenizer, Settings(config))
    with error_context(TOKENIZER):
        for token in Settings({"added_tokens": []} | tokenizer).items("added_tokens", (dict,)):
            if token.get("content") in special.values():
                token["special"] = True
            if token.get("content") == special.get("eos_token") and is_count(token.get("id")):
                stops.add(token["id"])
    text = json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":"))
    return Assets(text, template, special, sorted(stops))


def _end_tokens(file_name: str, values: Mapping[str, Any]) -> list[int]:
    found = values.get("eos_token_id")
    tokens = [] if found is None else found if isinstance(found, list) else [found]
    if not all(map(is_count, tokens)):
        raise ModelError(f"{file_name}: eos_token_id must be a token's id or a list of them")
    return tokens


def _special_tokens(values: Mapping[str, Any]) -> dict[str, str]:
    named = {key: x for key, x in values.items() if key.endswith("_token")}
    texts = {key: x.get("content") if isinstance(x, dict) else x for key, x in named.items()}
    return {key: text for key, text in texts.items() if isinstance(text, str)}


def _template(value: object) -> str | None:
    """A config has one template, or a list of named ones."""
    if value is None or isinstance(value, str):
        return value
    for entry in value if isinstance(value, list) else ():
        match entry:
            case {"name": "default", "template": str(template)}:
                return template
    raise ModelError("chat_template is neither a string nor a list with a template named 'default'")


def _apply_class(tokenizer: dict[str, Any], config: Settings) -> None:
    """For two classes, `transformers` 5 splits text as the class does, and not as the file says."""
    name = config.text("tokenizer_class", "").removesuffix("Fast")
    if name == "GPT2Tokenizer":
        adds_space = config.flag("add_prefix_space", False)
        splitting = {"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": True}
    elif name == "LlamaTokenizer" and Settings(tokenizer).group("model").get("byte_fallback"):
        scheme = "always" if config.flag("legacy", False) else "first"
        splitting = {
            "type": "Metaspace",
            "replacement": "\N{LOWER ONE EIGHTH BLOCK}",
            "prepend_scheme": scheme if config.flag("add_prefix_space", True) else "never",
            "split": False,
        }
    else:
        return
    tokenizer |= {"normalizer": None, "pre_tokenizer": splitting}
