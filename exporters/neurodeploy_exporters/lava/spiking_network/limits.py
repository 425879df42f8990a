"""What a Loihi 2 takes, as far as Lava's source and Intel's saved runs show. See docs/lava.md."""

WEIGHT_EXPONENTS = range(-8, 8)
"""Of Lava's `weight_exp`. Our mantissas go in doubled, so our own exponents are one higher."""

EXPONENTS = range(WEIGHT_EXPONENTS.start + 1, WEIGHT_EXPONENTS.stop + 1)

MAX_DELAY = 62
"""NetX clips delays here."""

LIF_INPUT_LIMIT = 1 << 15
"""Lava declares a LIF's input of one step as 16 bits."""

GRADED_BITS, CONV_BITS = 24, 16
"""The widest messages in Intel's examples, and the widest into a convolution."""

COUNTERS = 900
"""The spike counters of one embedded core, which is where an output adapter runs."""
