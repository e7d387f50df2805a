"""Convolutions that take Winograd's method on x86-64-v3."""

# The input's shape, the weights' shape, and the attributes.
CONVOLUTIONS = {
    "3x3": ((1, 32, 19, 22), (40, 32, 3, 3), {"pads": [1, 1, 1, 1]}),
    "unpadded": ((2, 32, 18, 13), (32, 32, 3, 3), {}),
    "lopsided padding": ((1, 32, 16, 16), (32, 32, 3, 3), {"pads": [0, 2, 1, 0]}),
    "odd channels": ((1, 37, 20, 20), (109, 37, 3, 3), {"pads": [1, 1, 1, 1]}),
    "many blocks": ((1, 32, 70, 101), (32, 32, 3, 3), {"pads": [1, 1, 1, 1]}),
    "small and deep": ((1, 256, 7, 7), (256, 256, 3, 3), {"pads": [1, 1, 1, 1]}),
    "dilated": ((1, 32, 25, 31), (32, 32, 3, 3), {"pads": [2, 3, 2, 3], "dilations": [2, 3]}),
    "5x5": ((1, 32, 21, 21), (48, 32, 5, 5), {"pads": [2, 2, 2, 2]}),
    "7x1": ((1, 64, 30, 9), (64, 64, 7, 1), {"pads": [3, 0, 3, 0]}),
    "1-D": ((2, 64, 100), (64, 64, 3), {"pads": [1, 1]}),
    "1-D, long and dilated": ((1, 64, 300), (64, 64, 11), {"pads": [15, 15], "dilations": [3]}),
    "causal": ((1, 64, 200), (64, 64, 5), {"pads": [8, 0], "dilations": [2]}),
    "groups of 16": ((1, 64, 24, 24), (64, 16, 3, 3), {"pads": [1, 1, 1, 1], "group": 4}),
    "groups of 32": ((1, 96, 24, 24), (192, 32, 3, 3), {"pads": [1, 1, 1, 1], "group": 3}),
}
