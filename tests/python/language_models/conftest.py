import shutil

import pytest
from support.language_models import save_folder, small_model
from support.tokenisers import byte_level

import tenon


@pytest.fixture(scope="session")
def module():
    return small_model("llama2")


@pytest.fixture(scope="session")
def folder(module, tmp_path_factory):
    """A small model that can chat. It must not be changed."""
    return save_folder(module, tmp_path_factory.mktemp("small"), byte_level())


@pytest.fixture
def own_folder(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "own")


@pytest.fixture(scope="session")
def artefact(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "chat.so"
    tenon.LanguageModel(folder).save(path)
    return path


@pytest.fixture
def model(artefact):
    """It has no caches yet."""
    return tenon.LanguageModel(artefact)
