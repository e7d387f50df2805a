"""Reads the log of the mock CUDA driver."""

import itertools
from collections import Counter


def steps_in(log):
    """Counts the calls in each of the steps that the driver's user has marked."""
    marks = [i for i, call in enumerate(log) if call == "step"]
    return [Counter(log[start + 1 : end]) for start, end in itertools.pairwise(marks)]
