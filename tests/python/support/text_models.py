"""Models in ONNX's text syntax, which suits those with subgraphs."""

import onnx.parser

EXECUTIONS = [{}, {"opt_level": 0}, {"executor": "vm"}, {"executor": "interpreter"}]


def parse(text, opset=20):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> graph '
    return onnx.parser.parse_model(header + text)


def branching_loop():
    """Takes `turns` tangents of `x`, and then its sine or its cosine."""
    return parse("""(float[8] x, int64 turns, bool flag) => (float[8] z) {
        y = Loop(turns, , x) <body = body (int64 i, bool go, float[8] a) => (bool on, float[8] b) {
            on = Identity(go)
            b = Tanh(a)
        }>
        z = If(flag) <
            then_branch = yes () => (float[8] s) { s = Sin(y) },
            else_branch = no () => (float[8] c) { c = Cos(y) }
        >
    }""")
