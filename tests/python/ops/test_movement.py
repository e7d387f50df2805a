import numpy as np
from support.cases import INTEGERS, Case, each, fixed
from support.models import ints, noise

X, MATRIX = noise(3, 4, 10), noise(4, 5)
END = 2**63 - 1
WHOLE = (100 * abs(MATRIX)).astype(np.int64)


def slice_case(start, end, step):
    return Case("Slice", X, fixed(start), fixed(end), fixed(-1), fixed(step))


CASES = [
    Case("Transpose", X),
    Case("Transpose", X, perm=[1, 2, 0]),
    Case("Transpose", noise(33, 18, dtype=np.float64)),
    Case("Transpose", noise(0, 3)),
    *(Case("Transpose", WHOLE.astype(t), expect=WHOLE.astype(t).T) for t in INTEGERS),
    Case("Concat", X, noise(3, 4, 7), X, axis=-1),
    Case("Concat", MATRIX, noise(0, 5), noise(1, 5), axis=0),
    Case("Concat", MATRIX > 0, MATRIX < 0, axis=1),
    Case("Expand", noise(3, 1), fixed(2, 1, 5)),
    Case("Expand", MATRIX, fixed(1)),
    Case("Expand", noise(3, 1), fixed(3, 0)),
    Case("Tile", MATRIX, fixed(2, 3)),
    Case("Tile", MATRIX, fixed(0, 1)),
    slice_case(1, END, 1),
    slice_case(-7, -1, 2),
    slice_case(-1, -END - 1, -1),
    slice_case(END, 2, -3),
    slice_case(-99, 99, 4),
    slice_case(-99, -99, -1),
    slice_case(7, 2, 1),
    Case("Slice", X, fixed(1, 1), fixed(2, 3)),
    Case("Slice", noise(0, 2), fixed(-1), fixed(-END), fixed(0), fixed(-1)),
    Case("Slice", X, starts=[1, -3], ends=[9, -1], axes=[0, 2], opset=9),
    Case("Split", X, fixed(3, 0, 7), axis=2, outputs=3),
    Case("Split", X, axis=-1, num_outputs=3, outputs=3),
    Case("Split", X, axis=1, outputs=2, opset=13),
    Case("Split", X, split=[1, 2], outputs=2, opset=11),
    *(
        Case("Pad", MATRIX, fixed(1, 2, 3, 0), mode=m)
        for m in ("constant", "edge", "reflect", "wrap")
    ),
    Case("Pad", MATRIX, fixed(-1, 2, 1, -2), np.float32(7)),
    Case("Pad", MATRIX, fixed(-1, 2, 1, -2), mode="edge"),
    Case(
        "Pad",
        MATRIX,
        fixed(0, 11, 0, 9),
        mode="reflect",
        expect=np.pad(MATRIX, [(0, 0), (11, 9)], "reflect"),
    ),
    Case("Pad", X, fixed(1, 2), "", fixed(-2)),
    Case("Pad", noise(0, 2), fixed(1, 0, 1, 0)),
    Case("Pad", MATRIX, pads=[1, 0, 0, 2], value=1.5, opset=7),
    Case("Gather", X, ints(2, -3, 0, 0).reshape(2, 2)),
    Case("Gather", X, np.int32(-1), axis=-1),
    Case("Gather", X, ints(), axis=1),
    Case("Gather", ints(5, 6, 7), ints(-1, 0)),
    Case("GatherElements", MATRIX, ints(0, -1, 4, 2, 2, -5).reshape(3, 2), axis=1),
    Case("GatherND", X, ints(0, 1, -1, 3).reshape(2, 2), symbolic=False),
    Case("GatherND", X, ints(1, -1, 0).reshape(3, 1), batch_dims=1),
]


@each(CASES)
def test_operator(case):
    case.check()
