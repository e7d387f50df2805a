"""Models in ONNX's text syntax, which suits those with subgraphs."""

import onnx.parser

EXECUTIONS = [{}, {"opt_level": 0}, {"executor": "interpreter"}]


def parse(text, opset=20):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> graph '
    return onnx.parser.parse_model(header + text)
