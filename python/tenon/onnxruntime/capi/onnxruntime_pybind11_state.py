"""ONNX Runtime's exceptions. Each is also the `tenon.Error` of its kind."""

from tenon._core.errors import Error, InputError, ModelError, UnsupportedError

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]


class Fail(Error):
    """Any failure that has no class of its own."""


class InvalidArgument(InputError):
    """An input, or the name of an output, does not fit the model."""


class NoSuchFile(ModelError):
    """The model's file cannot be read."""


class InvalidProtobuf(ModelError):
    """The file is no ONNX model."""


class InvalidGraph(ModelError):
    """The model breaks ONNX's rules."""


class NotImplemented(UnsupportedError):
    """Tenon does not handle the model, or the option."""


class RuntimeException(Error):
    """Programs catch this and the next two, but Tenon does not raise them."""


class EPFail(Error):
    pass


class EngineError(Error):
    pass
