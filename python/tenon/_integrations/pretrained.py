"""`tenon.from_pretrained`."""

from typing import Any

from tenon import _frontends
from tenon._core.errors import Error, ModelError, error_context
from tenon._core.files import StrPath
from tenon._driver.options import Options
from tenon._runtime.model import thread_count


def from_pretrained(
    name: StrPath, *, model_class: type | None = None, revision: str | None = None, **keywords: Any
) -> Any:
    """Loads a model of `transformers` whose `forward` runs code that Tenon compiles.

    It serves in a call, in `pipeline`, in `SentenceTransformer` and in `generate`. Each way of
    calling it is compiled when it first comes, or read from the cache.

    Args:
        name: A name on the hub, or a folder.
        model_class: Such as `transformers.AutoModel`. By default, the class that it was saved from.
        revision: A branch, tag or commit on the hub.
        **keywords: Those of `tenon.compile`.
    """
    options = Options(**keywords)
    thread_count(options.threads)
    if owned := keywords.keys() & {
        "constants",
        "dynamic_shapes",
        "example_inputs",
        "shapes",
        "state",
    }:
        raise Error(
            f"from_pretrained takes its inputs from each call; for {min(owned)}, use compile"
        )
    with _frontends.importing("pretrained"):
        from tenon._frontends import pretrained
        from tenon._integrations.compiled_forward import install
    with error_context(name, ModelError):
        model = pretrained.load(name, model_class, revision)
    install(model, keywords)
    return model
