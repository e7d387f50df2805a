"""A model's assets, each made ready on first use. A model that is fed only ids imports nothing."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from tenon._core.errors import ModelError
from tenon._core.lazy import Lazy
from tenon._language.assets import Assets
from tenon._language.extra import importing_extra

if TYPE_CHECKING:
    from tenon._language.chat_template import ChatTemplate
    from tenon._language.tokenizer import Tokenizer


class Text:
    def __init__(self, read_assets: Callable[[], Assets]) -> None:
        self._read_assets = read_assets

    @Lazy
    def assets(self) -> Assets:
        return self._read_assets()

    @Lazy
    def tokenizer(self) -> "Tokenizer":
        if self.assets.tokenizer is None:
            raise ModelError(
                "the model takes only ids: its source had no tokenizer.json or GGUF vocabulary"
            )
        with importing_extra():
            from tenon._language.tokenizer import Tokenizer
        return Tokenizer(self.assets.tokenizer)

    @Lazy
    def chat_template(self) -> "ChatTemplate":
        tokenizer = self.tokenizer
        if self.assets.chat_template is None:
            raise ModelError(
                "the model has no chat template, so it only continues text: use `generate`, or "
                "`tenon chat --raw`"
            )
        with importing_extra():
            from tenon._language.chat_template import ChatTemplate
        return ChatTemplate(self.assets.chat_template, self.assets.special_tokens, tokenizer)
