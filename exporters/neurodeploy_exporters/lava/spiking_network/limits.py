"""What a Loihi 2 takes, as far as Lava's source and Intel's saved runs show. See docs/lava.md."""

MAX_DELAY = 62
"""NetX clips delays here."""

GRADED_BITS, CONV_BITS = 24, 16
"""The widest messages in Intel's examples, and the widest into a convolution."""

COUNTERS = 900
"""The spike counters of one embedded core, which is where an output adapter runs."""
