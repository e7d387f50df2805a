"""A small attention decoder, whose state is a cache of keys and values."""

import numpy as np

from support.models import Net, ints, noise

HEADS, WIDTH, WORDS = 2, 8, 50


def decoder(reads_past=False):
    """One step of attention. Keys grow along their last axis, and values along the one before."""
    net = Net()
    ids = net.input("ids", ["batch", "new"], np.int64)
    past_keys = net.input("keys", ["batch", HEADS, WIDTH, "seen"])
    past_values = net.input("values", ["batch", HEADS, "seen", WIDTH])

    def heads(seed, perm):
        return net.Transpose(net.Gather(noise(WORDS, HEADS, WIDTH, seed=seed), ids), perm=perm)

    keys = net.Concat(past_keys, heads(1, [0, 2, 3, 1]), axis=-1)
    values = net.Concat(past_values, heads(2, [0, 2, 1, 3]), axis=2)
    y = net.MatMul(net.Softmax(net.MatMul(heads(3, [0, 2, 1, 3]), keys)), values)
    if reads_past:
        y = net.Add(y, net.ReduceSum(past_values, ints(2)))
        y = net.Add(y, net.Cast(net.Shape(past_keys, start=3), to=1))
    return net.model(y, keys, values), {"keys": keys, "values": values}


def start(batch=1, seen=0):
    return {"keys": noise(batch, HEADS, WIDTH, seen), "values": noise(batch, HEADS, seen, WIDTH)}


def words(count, batch=1, seed=0):
    return {"ids": np.random.default_rng(seed).integers(0, WORDS, (batch, count))}
