"""Downloads the files of a model that Tenon reads, into the hub's own cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.utils import tqdm

from tenon._core.errors import ModelError
from tenon._language import folder_assets, safetensors_file
from tenon._language.config import CONFIG, read_config

SMALL_FILES = [CONFIG, safetensors_file.INDEX, *folder_assets.FILES]


class _NoBar(tqdm):  # type: ignore[misc]
    """A snapshot would show its bars even if every file is in the cache."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords | {"disable": True})


@contextmanager
def _failing_as(summary: str) -> Iterator[None]:
    try:
        yield
    except (
        Exception
    ) as error:  # Those of the hub's HTTP client have no base in common with its own.
        raise ModelError(f"{summary}: {' '.join(str(error).split())}") from None


def download_settings(name: str) -> Path:
    """Returns the folder, which may still lack the weights."""
    with _failing_as("no such file, and it cannot be had from the hub"):
        found = huggingface_hub.snapshot_download(
            name, allow_patterns=SMALL_FILES, tqdm_class=_NoBar
        )
    folder = Path(found)
    if not (folder / CONFIG).exists():
        raise ModelError(f"it has no {CONFIG}; for GGUF, download the file and give its path")
    return folder


def download(name: str) -> Path:
    """Returns the folder. An unsupported model is refused before its weights are fetched."""
    folder = download_settings(name)
    read_config(folder)
    for file_name in safetensors_file.file_names(folder):
        with _failing_as(f"cannot download {file_name}"):
            # The folder is named for its commit.
            huggingface_hub.hf_hub_download(name, file_name, revision=folder.name)
    return folder
