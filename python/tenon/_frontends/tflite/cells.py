"""One step of an LSTM or an RNN, in float32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tenon._frontends.tflite.call import Call

# The positions of an LSTM's inputs, from the first of its direction. In each, the gates are input,
# forget, candidate and output. The candidate has no peephole.
INPUT_WEIGHTS, RECURRENT_WEIGHTS, BIASES, NORMS = 0, 4, 11, 19
INPUT, FORGET, CANDIDATE, OUTPUT = range(4)
PEEPHOLES = {INPUT: 8, FORGET: 9, OUTPUT: 10}
PROJECTION, PROJECTION_BIAS = 15, 16
NORM_EPSILON = 1e-8


@dataclass(frozen=True)
class Cell:
    # Any work that is done on the whole sequence at once, such as the product with input weights.
    prepare: Callable[[str], str]
    # The size and type of each state.
    states: Sequence[tuple[int, str]]
    # Maps one prepared step and the states to the next states. The first is the output.
    step: Callable[[str, Sequence[str]], list[str]]


def rnn(call: Call, first: int) -> Cell:
    recurrent, bias = call.weights(first + 1, (1, 0)), call.real(first + 2)

    def step(product: str, states: Sequence[str]) -> list[str]:
        total = call.node("Add", product, call.node("MatMul", states[0], recurrent))
        return [call.recurrent_activation(call.node("Add", total, bias))]

    weights, units = call.weights(first, (1, 0)), call.shape(first, 2)[0]
    return Cell(lambda x: call.node("MatMul", x, weights), [(units, "float32")], step)


def gates_of(call: Call, first: int) -> range:
    """Without weights of its own, the input gate lets in what the forget gate lets go."""
    return range(INPUT if call.has(first + INPUT_WEIGHTS) else FORGET, OUTPUT + 1)


def lstm(call: Call, first: int) -> Cell:
    gates = gates_of(call, first)
    weights, recurrent = (
        call.node("Concat", *(call.weights(first + group + gate, (1, 0)) for gate in gates), axis=1)
        for group in (INPUT_WEIGHTS, RECURRENT_WEIGHTS)
    )
    units, width = call.shape(first + RECURRENT_WEIGHTS + OUTPUT, 2)
    cell_limit, projection_limit = call.option("CellClip"), call.option("ProjClip")
    # The bidirectional form has other inputs at the positions of the normalisation weights.
    has_norms = call.input_count == first + NORMS + 4 and call.has(first + NORMS + FORGET)

    def opened(gate: int, total: str, memory: str) -> str:
        if gate in PEEPHOLES and call.has(first + PEEPHOLES[gate]):
            peek = call.node("Mul", memory, call.real(first + PEEPHOLES[gate]))
            total = call.node("Add", total, peek)
        if has_norms:
            scale = call.real(first + NORMS + gate)
            total = call.node("LayerNormalization", total, scale, epsilon=NORM_EPSILON)
        total = call.node("Add", total, call.real(first + BIASES + gate))
        return (
            call.recurrent_activation(total) if gate == CANDIDATE else call.node("Sigmoid", total)
        )

    def projected(y: str) -> str:
        y = call.node("MatMul", y, call.weights(first + PROJECTION, (1, 0)))
        if call.has(first + PROJECTION_BIAS):
            y = call.node("Add", y, call.real(first + PROJECTION_BIAS))
        return _limited(call, y, projection_limit)

    def step(product: str, states: Sequence[str]) -> list[str]:
        hidden, memory = states
        total = call.node("Add", product, call.node("MatMul", hidden, recurrent))
        parts = call.writer.nodes("Split", len(gates), total, axis=1, num_outputs=len(gates))
        totals = dict(zip(gates, parts, strict=True))
        kept = opened(FORGET, totals[FORGET], memory)
        let_in = opened(INPUT, totals[INPUT], memory) if INPUT in gates else None
        candidate = opened(CANDIDATE, totals[CANDIDATE], memory)
        news = call.node("Mul", let_in or call.node("Sub", 1.0, kept), candidate)
        memory = _limited(call, call.node("Add", call.node("Mul", kept, memory), news), cell_limit)
        y = call.node(
            "Mul", opened(OUTPUT, totals[OUTPUT], memory), call.recurrent_activation(memory)
        )
        return [projected(y) if call.has(first + PROJECTION) else y, memory]

    forms = [(width, "float32"), (units, "float32")]
    return Cell(lambda x: call.node("MatMul", x, weights), forms, step)


def _limited(call: Call, x: str, limit: float) -> str:
    return call.clip(x, -limit, limit) if limit > 0 else x
