import numpy as np
import pytest
from support.cases import Case, Fixed, each
from support.models import noise
from support.oracle import assert_same

import tenon


def scalar(value):
    return Fixed(np.array(value, np.int64))


def joined(x):
    return x[..., 0].astype(np.float64) + 1j * x[..., 1]


def parts(z, dtype=np.float32):
    return np.stack([z.real, z.imag], -1).astype(dtype)


REAL, COMPLEX = noise(2, 90, 1), noise(6, 3, 2, dtype=np.float64)
CASES = [
    Case(
        "DFT",
        REAL,
        scalar(100),
        onesided=1,
        opset=17,
        expect=parts(np.fft.rfft(REAL[..., 0], 100)),
    ),
    Case(
        "DFT",
        COMPLEX,
        scalar(7),
        scalar(0),
        inverse=1,
        onesided=1,
        expect=np.fft.irfft(joined(COMPLEX), 7, 0)[..., None],
    ),
    Case("STFT", REAL, scalar(7), noise(16)),
    Case("HannWindow", np.array(9), periodic=0),
    Case("HammingWindow", np.array(8, np.int32)),
    Case("BlackmanWindow", np.array(8)),
    Case("MelWeightMatrix", *map(np.array, (20, 64, 16000, np.float32(90), np.float32(7600)))),
]


@each(CASES)
def test_operator(case):
    case.check()


@pytest.mark.parametrize(
    ("length", "symbolic"), [(1, False), (1009, False), (48000, False), (5003, True)]
)
def test_long_transforms_are_accurate(length, symbolic):
    x = noise(2, length, 2)
    model, feed = Case("DFT", x).build(symbolic=symbolic)
    assert_same(tenon.compile(model).run(feed), [parts(np.fft.fft(joined(x)))], 1e-6)


def test_frames_must_fit():
    model, feed = Case("STFT", REAL, np.array(0), "", scalar(16)).build()
    with pytest.raises(tenon.InputError, match="do not fit"):
        tenon.compile(model).run(feed)
