import numpy as np
from support.cases import INTEGERS, Case, each, fixed, floats
from support.models import ints, noise

X, EMPTY = noise(3, 5, 19) / 2 + 1, noise(3, 0)
TIES, WHOLE = (2 * X).round(), (40 * X).astype(np.int64)
WITH_NAN = np.where(np.arange(57).reshape(3, 19) % 37 == 0, np.nan, X[:, 0])
KINDS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]

CASES = [
    *(Case(f"Reduce{kind}", X, fixed(-1)) for kind in KINDS),
    *(Case(f"Reduce{kind}", X, axes=[1, 0], keepdims=0, opset=11) for kind in KINDS),
    *(Case(f"Reduce{kind}", WHOLE, fixed(1)) for kind in ("L1", "L2", "Mean", "Prod", "Sum")),
    *(
        Case(f"Reduce{kind}", EMPTY, fixed(1))
        for kind in ("Sum", "Prod", "Max", "Min", "LogSumExp")
    ),
    *(
        Case("ReduceMax", WHOLE.astype(t), expect=WHOLE.astype(t).max(keepdims=True))
        for t in INTEGERS
    ),
    Case("ReduceMean", X, ints(-1, 0), symbolic=False),
    Case("ReduceLogSumExp", X, ints(1), keepdims=0),
    Case("ReduceSum", X, keepdims=0),
    Case("ReduceSum", X, fixed(0, 2), opset=13),
    Case("ReduceSum", X, fixed(), noop_with_empty_axes=1),
    Case("ReduceSum", EMPTY, fixed(0)),
    Case("ReduceSum", np.float32(2)),
    Case("ReduceMean", noise(4, 1000, dtype=np.float64), fixed(1)),
    Case("ReduceMax", X > 1.4, fixed(1)),
    Case("ReduceMax", WITH_NAN, fixed(1), expect=WITH_NAN.max(1, keepdims=True)),
    Case("ReduceMin", WITH_NAN, fixed(0), expect=WITH_NAN.min(0, keepdims=True)),
    Case("ReduceLogSumExp", floats(1000, 1000), expect=floats(1000 + np.log(2))),
    Case("ReduceLogSumExp", floats(-np.inf, -np.inf), expect=floats(-np.inf)),
    *(
        Case(op, TIES, axis=-1, select_last_index=last)
        for op in ("ArgMax", "ArgMin")
        for last in (0, 1)
    ),
    Case("ArgMax", WHOLE.astype(np.int32), keepdims=0),
    Case("ArgMax", floats(-np.inf, -np.inf)),
    Case("ArgMax", WITH_NAN, axis=1, keepdims=0, expect=WITH_NAN.argmax(1)),
    Case("GlobalAveragePool", noise(2, 9, 5, 7)),
    Case("GlobalMaxPool", X),
]


@each(CASES)
def test_operator(case):
    case.check()
