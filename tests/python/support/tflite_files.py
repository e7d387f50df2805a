"""Builds `.tflite` files directly, and runs them on LiteRT's reference kernels."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import tenon

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4


@dataclass
class Tensor:
    """An input of the model with its sample, a constant, or (with no data) a result."""

    data: np.ndarray | None = None
    dtype: type | None = None
    scale: object = None
    zero: object = 0
    axis: int = 0
    is_input: bool = False
    # Attributes of the schema's tensor.
    fields: dict = field(default_factory=dict)


def sample(shape, dtype=np.float32, seed=0):
    """Floats are about 1, bytes span their type, and wider integers are small."""
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind in "fb":
        values = random.standard_normal(shape)
        return np.asarray(values > 0 if dtype.kind == "b" else values, dtype)
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize < 4 else (-50, 50)
    return np.asarray(random.integers(low, high, shape, endpoint=True), dtype)


def given(data, scale=None, zero=0, **fields):
    return Tensor(np.asarray(data), None, scale, zero, is_input=True, fields=fields)


def result(dtype=np.float32, scale=None, zero=0, **fields):
    return Tensor(None, dtype, scale, zero, fields=fields)


def options(kind, **values):
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in values.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


class File:
    """Each subgraph is a list of operators: `(kind, inputs, outputs, options, intermediates)`.

    An input that is no `Tensor` is a constant: int32 if it is not an array.
    """

    def __init__(self, *operators, outputs=None):
        self.model = schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        self.samples = [x.data for x in self.subgraph(*operators, outputs=outputs)]

    def subgraph(self, *operators, inputs=None, outputs=None):
        graph = schema.SubGraphT([], [], [], [])
        self.model.subgraphs.append(graph)
        tensors, places = [], {}

        def place(x):
            if x is None:
                return -1
            if not isinstance(x, Tensor):
                x = Tensor(np.asarray(x, getattr(x, "dtype", np.int32)))
            if id(x) not in places:
                places[id(x)] = len(tensors)
                graph.tensors.append(self._tensor(x, f"t{len(tensors)}"))
                tensors.append(x)
            return places[id(x)]

        for kind, reads, writes, *table in operators:
            operator = schema.OperatorT(self._code(kind), [*map(place, reads)])
            operator.outputs = [*map(place, writes)]
            if table and table[0] is not None:
                name = type(table[0]).__name__.removesuffix("T")
                union = "Options" if hasattr(schema.BuiltinOptions, name) else "Options2"
                code = getattr(getattr(schema, f"Builtin{union}"), name)
                setattr(operator, f"builtin{union}Type", code)
                setattr(operator, f"builtin{union}", table[0])
            if table[1:]:
                operator.intermediates = [*map(place, table[1])]
            graph.operators.append(operator)
        inputs = inputs or [x for x in tensors if x.is_input]
        graph.inputs = [*map(place, inputs)]
        graph.outputs = [*map(place, outputs or operators[-1][2])]
        return inputs

    def _code(self, kind):
        """A name that the schema lacks is that of a custom operator."""
        number = kind if isinstance(kind, int) else getattr(schema.BuiltinOperator, kind, 32)
        name = kind if number == schema.BuiltinOperator.CUSTOM else None
        version = 2 if kind == "BROADCAST_TO" else 1
        code = schema.OperatorCodeT(min(number, 127), name, version, number)
        self.model.operatorCodes.append(code)
        return len(self.model.operatorCodes) - 1

    def _tensor(self, x, name):
        dtype = np.dtype(x.dtype or x.data.dtype)
        shape = [] if x.data is None else [*x.data.shape]
        tensor = schema.TensorT(shape, getattr(schema.TensorType, dtype.name.upper()), 0, name)
        if x.data is not None and not x.is_input:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(x.data.tobytes(), np.uint8)))
        if x.scale is not None:
            scale = np.ravel(x.scale).astype(np.float32)
            zero = np.resize(x.zero, scale.shape).astype(np.int64)
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale, zeroPoint=zero, quantizedDimension=x.axis
            )
        vars(tensor).update(x.fields)
        return tensor

    def sign(self, key, inputs, outputs, subgraph=0):
        """`inputs` and `outputs` give each name's position among the subgraph's."""
        graph = self.model.subgraphs[subgraph]
        maps = [
            [schema.TensorMapT(name, tensors[at]) for name, at in names.items()]
            for names, tensors in [(inputs, graph.inputs), (outputs, graph.outputs)]
        ]
        signature = schema.SignatureDefT(*maps, key, subgraph)
        self.model.signatureDefs = [*(self.model.signatureDefs or []), signature]

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(self.content())
        return path


def interpreter(path, inputs, resolver=OpResolverType.BUILTIN_REF, **keywords):
    """After a run."""
    engine = Interpreter(str(path), experimental_op_resolver_type=resolver, **keywords)
    places = [details["index"] for details in engine.get_input_details()]
    for place, x in zip(places, inputs, strict=True):
        engine.resize_tensor_input(place, x.shape)
    engine.allocate_tensors()
    for place, x in zip(places, inputs, strict=True):
        engine.set_tensor(place, x)
    engine.invoke()
    return engine


def assert_agrees(path, *samples, steps=0, tolerance=1e-5, **litert):
    """Integers may be `steps` apart, and floats `tolerance` of the largest. Gives the model."""
    model = tenon.compile(path)
    for inputs in samples:
        engine = interpreter(path, inputs, **litert)
        names = [x.name for x in model.inputs if x.name not in model.state]
        found = model.session({}).run(dict(zip(names, inputs, strict=True)))
        for actual, details in zip(found, engine.get_output_details(), strict=True):
            is_empty = 0 in details["shape"]
            expected = (
                np.empty(details["shape"], details["dtype"])
                if is_empty
                else engine.get_tensor(details["index"])
            )
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            is_float = actual.dtype.kind == "f"
            limit = tolerance * np.abs(expected).max(initial=0) if is_float else steps
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), 0, limit)
    return model


def assert_streams(path, pieces, tolerance=0, oracle=None, **keywords):
    """A session's outputs and state follow LiteRT's over `pieces` of a file's one input.

    `tolerance` is a fraction of the largest value. LiteRT runs the file `oracle`, if there is one.
    """
    model = tenon.compile(path, **keywords)
    session, engine = model.session({}), interpreter(oracle or path, pieces[:1])
    engine.reset_all_variables()
    places = {details["name"]: details["index"] for details in engine.get_tensor_details()}
    for piece in pieces:
        engine.set_tensor(engine.get_input_details()[0]["index"], piece)
        engine.invoke()
        outputs = [engine.get_tensor(each["index"]) for each in engine.get_output_details()]
        pairs = [*zip(session.run({model.inputs[0].name: piece}), outputs, strict=True)]
        if oracle is None:
            pairs += [(x, engine.get_tensor(places[name])) for name, x in session.state.items()]
        for actual, expected in pairs:
            limit = tolerance * np.abs(expected.astype(float)).max()
            np.testing.assert_allclose(actual, expected, 0, limit, strict=True)
    return model
