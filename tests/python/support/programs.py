"""Runs programs in Tenon's language."""

import numpy as np

import tenon
from tenon import ir

EXECUTORS = ["interpreter", "vm", "aot"]
# Each executor, and optimisation on and off.
VARIANTS = [
    {"executor": "interpreter", "opt_level": 0},
    {"executor": "vm", "opt_level": 0},
    {"executor": "aot"},
]


def module(text):
    return ir.parse(f"tenon 1\n{text}")


def compiled(text, **options):
    return tenon.compile(module(text), **options)


def plain(value):
    """With lists for arrays, and a name before the fields of each `Data`, so that `==` serves."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, tenon.Data):
        return (value.constructor, *map(plain, value.fields))
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


def assert_gives(text, *cases):
    """A case is the inputs, and then what is expected, exactly."""
    for options in VARIANTS:
        model = compiled(text, **options)
        for *inputs, expected in cases:
            assert plain(model(*inputs)) == expected, options
