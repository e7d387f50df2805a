"""Finds what the user names as a language model, and describes it for the compiler."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenon._core.errors import ModelError, error_context
from tenon._core.files import StrPath, open_for_reading, refuse_bad_download
from tenon._core.model_files import is_artefact
from tenon._language import folder
from tenon._language.assets import Assets
from tenon._language.config import CONFIG
from tenon._language.extra import importing_extra

HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*", re.ASCII)
# A dot in a hub name is nearly always part of a number, as in `Qwen2.5-0.5B` or `v0.3`.
FILE_SUFFIX = re.compile(r"\.([a-z][a-z0-9]*|so[.0-9]+)$", re.IGNORECASE)


def is_hub_name(name: str) -> bool:
    """Whether it is OWNER/MODEL, and not plainly a path, even a mistyped one."""
    found = HUB_NAME.fullmatch(name)
    return bool(found and not FILE_SUFFIX.search(name) and not os.path.lexists(found[1]))


def is_checkpoint(name: str) -> bool:
    """Whether it names a language model to compile, and not a model of any other front end."""
    is_gguf = Path(name).suffix.lower() == ".gguf"
    return is_gguf or is_hub_name(name) or os.access(Path(name, CONFIG), os.F_OK)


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
