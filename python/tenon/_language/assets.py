"""What turns text into tokens and back, in the form in which an artefact stores it.

It is a stored format, which docs/language-models.md describes.
"""

import base64
import json
import zlib
from dataclasses import dataclass, field

from tenon._core.errors import Error

VERSION = 1
# Level 6 would make it a fifth smaller, which is 0.1% of an artefact, in three times as long.
COMPRESSION_LEVEL = 2


@dataclass(frozen=True)
class Assets:
    # The text of a `tokenizer.json`. A model with none takes and gives only ids.
    tokenizer: str | None = None
    chat_template: str | None = None
    # The variables of the template that name tokens, such as `bos_token`.
    special_tokens: dict[str, str] = field(default_factory=dict)
    stop_tokens: list[int] = field(default_factory=list)

    def packed(self) -> str:
        text = json.dumps({"version": VERSION, **vars(self)})
        return base64.b64encode(zlib.compress(text.encode(), COMPRESSION_LEVEL)).decode()

    @staticmethod
    def unpacked(packed: str) -> "Assets":
        try:
            values = json.loads(zlib.decompress(base64.b64decode(packed, validate=True)))
            if (version := values["version"]) > VERSION:
                raise Error(f"the artefact's tokeniser has format {version}: upgrade Tenon")
            return Assets(**{name: values[name] for name in vars(Assets())})
        except (KeyError, TypeError, ValueError, zlib.error):
            raise Error("the artefact's tokeniser is damaged") from None
