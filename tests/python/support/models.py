"""Builds small ONNX models."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

IR_VERSION = 10


def noise(*shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(-1, 1, shape), dtype)


def ints(*values):
    return np.array(values, np.int64)


class Net:
    """`net.Relu(x)` adds a node and returns its output's name. An array input is a weight."""

    def __init__(self, opset=20):
        self.opset = opset
        self.nodes, self.inputs, self.weights = [], [], []

    def input(self, name, shape, dtype=np.float32):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def weight(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, op_type, *inputs, outputs=1, **attributes):
        names = [x if isinstance(x, str) else self.weight(x) for x in inputs]
        results = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        attributes.setdefault("name", f"n{len(self.nodes)}")
        self.nodes.append(helper.make_node(op_type, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def __getattr__(self, op_type):
        return lambda *inputs, **attributes: self.node(op_type, *inputs, **attributes)

    def model(self, *outputs):
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", self.inputs, results, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets += [helper.make_opsetid(domain, 1) for domain in domains]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def dense_model(rows="rows", depth=24, columns=40):
    net = Net()
    product = net.MatMul(net.input("x", [rows, depth]), noise(depth, columns))
    return net.model(net.Relu(net.Add(product, noise(columns))))


def embedding_model():
    """Takes ids below 10 and a mask, each [batch, length]."""
    net = Net()
    ids = net.input("ids", ["batch", "length"], np.int64)
    mask = net.input("mask", ["batch", "length"])
    rows = net.Gather(noise(10, 12), ids, name="lookup")
    return net.model(net.Mul(rows, net.Unsqueeze(mask, ints(2))))


def cnn_model(batch="batch", size=20):
    """Has a kernel of each template."""
    net = Net()
    pads = [1, 1, 1, 1]
    x = net.input("x", [batch, 3, size, size])
    x = net.Relu(net.Conv(x, noise(24, 3, 3, 3), noise(24), pads=pads))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=pads)
    y = net.Gelu(net.Conv(x, noise(24, 1, 3, 3), group=24, pads=pads))
    x = net.Add(x, net.Conv(y, noise(24, 24, 3, 3) / 8, pads=pads))
    x = net.Flatten(net.GlobalAveragePool(x))
    return net.model(net.Softmax(net.Gemm(x, noise(10, 24) / 8, noise(10), transB=1)))


def sparse_table_model(folder, rows):
    """The path of a model that looks up rows of 1000 floats. Only the last is on disk."""
    net = Net()
    model = net.model(net.Gather("table", net.input("ids", ["n"], np.int64)))
    table = model.graph.initializer.add(name="table", data_type=1, dims=[rows, 1000])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    onnx.save(model, folder / "table.onnx")
    with (folder / "table.bin").open("wb") as file:
        file.seek((rows - 1) * 4000)
        file.write(np.arange(1000, dtype=np.float32))
    return folder / "table.onnx"


AWKWARD_NAME = "</text><b>&[red]'\\\x1b[2J\n\u202e\ufffe漢"
AWKWARD_NAME_AS_SHOWN = "</text><b>&[red]'\\\\x1b[2J\\n\\u202e\\ufffe漢"


def awkwardly_named_model():
    """Its node, input, output and symbol have markup and control characters in their names."""
    net = Net()
    net.Tanh(net.input(f"in{AWKWARD_NAME}", [f"size{AWKWARD_NAME}"]), name=AWKWARD_NAME)
    net.nodes[0].output[0] = f"out{AWKWARD_NAME}"
    return net.model(f"out{AWKWARD_NAME}")
