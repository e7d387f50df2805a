"""Finds what the user names as a language model, and describes it for the compiler."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenon._core.errors import ModelError, error_context
from tenon._core.files import StrPath, open_for_reading, refuse_bad_download
from tenon._core.model_files import is_artefact, is_checkpoint, is_hub_name
from tenon._language import folder
from tenon._language.assets import Assets
from tenon._language.config import has_known_decoder
from tenon._language.extra import importing_extra


def is_language_model(name: str) -> bool:
    """Whether it names a GGUF file, or a checkpoint of a decoder that `LanguageModel` defines."""
    if not is_checkpoint(name):
        return Path(name).suffix.lower() == ".gguf"
    with error_context(name, ModelError):
        if not is_hub_name(name):
            return has_known_decoder(Path(name))
        with importing_extra():
            from tenon._language import hub
        return has_known_decoder(hub.download_settings(name))


@dataclass(frozen=True)
class Source:
    """A file or a folder on this machine."""

    # As the user gave it.
    name: str
    path: Path

    @staticmethod
    def find(source: StrPath) -> "Source":
        """Downloads it, if it is a hub name. Only a string can be one."""
        if isinstance(source, Source):
            return source
        if not isinstance(source, str | os.PathLike):
            raise ModelError(f"expected a hub name or a path, not a {type(source).__name__}")
        if not (name := os.fsdecode(source)) or "\0" in name:
            raise ModelError(f"{name!r} is not the name of a file")
        if not isinstance(source, str) or not is_hub_name(name):
            return Source(name, Path(name))
        with importing_extra():
            from tenon._language import hub
        with error_context(name, ModelError):
            return Source(name, hub.download(name))

    def __fspath__(self) -> str:
        return str(self.path)

    def is_artefact(self) -> bool:
        with error_context(self.name, ModelError):
            return not self.path.is_dir() and is_artefact(self.path)

    def describe(self) -> tuple[dict[str, Any], Assets]:
        """Returns what `Engine.compile` takes, less the context and with the assets apart."""
        with error_context(self.name, ModelError):
            if self.path.is_dir():
                return folder.describe(self.path)
            with open_for_reading(self.path) as file:
                refuse_bad_download(file, ModelError)
                if file.read(4) != b"GGUF":
                    raise ModelError(
                        "the file is neither GGUF nor an artefact; for safetensors, give the folder"
                    )
            with importing_extra():
                from tenon._language import gguf_model
            return gguf_model.describe(self.path)
