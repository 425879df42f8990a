"""Lossless JPEG as Stanford's PVRG codec writes it, which made DDSM's films.

It departs from the standard in the first row, where it predicts from a mid-grey row above instead
of from the left alone. With most predictors, a standard decoder then gets every pixel wrong.
"""

import re

import imagecodecs
import numba
import numpy as np

from neurodeploy_sim.engines.compile_cache import cached

_FRAME = re.compile(rb"\xff\xc3\x00\x0b([\x09-\x10])(..)(..)\x01", re.DOTALL)
_SCAN = re.compile(rb"\xff\xda\x00\x08\x01..([\x01-\x07]).\x00", re.DOTALL)
_RESTARTS = re.compile(rb"\xff[\xd0-\xd7]")


@cached
@numba.njit
def _predicted(differences: np.ndarray, predictor: int, middle: int) -> np.ndarray:
    height, width = differences.shape
    rows = np.full((height + 1, width), middle, np.uint16)
    for y in range(height):
        rows[y + 1, 0] = rows[y, 0] + differences[y, 0]
        for x in range(1, width):
            a, b, c = np.int64(rows[y + 1, x - 1]), np.int64(rows[y, x]), np.int64(rows[y, x - 1])
            guesses = a, b, c, a + b - c, a + (b - c >> 1), b + (a - c >> 1), a + b >> 1
            rows[y + 1, x] = guesses[predictor - 1] + differences[y, x]
    return rows[1:]


def decode(content: bytes, pixels: int) -> np.ndarray:
    """The grey levels of an image that must have so many `pixels`, or a ValueError."""
    frame, scan = _FRAME.search(content), _SCAN.search(content)
    if not (frame and scan):
        raise ValueError("it is no lossless JPEG of one channel with 9 to 16 bits")
    if content.find(b"\xff\xd9", scan.end()) < 0:  # The library would make the rest up.
        raise ValueError("it is cut short")
    if (count := int.from_bytes(frame[2]) * int.from_bytes(frame[3])) != pixels:
        raise ValueError(f"it has {count:,} pixels, but its .ics file says {pixels:,}")
    bits, predictor, plain = frame[1][0], scan[1][0], bytearray(content)
    if predictor != 1:
        if _RESTARTS.search(content, scan.end()):
            raise ValueError("it has restart markers")
        # So the library gives running sums, and from those come the differences that were coded.
        plain[frame.start(1)], plain[scan.start(1)] = 16, 1
    try:
        sums = imagecodecs.jpeg8_decode(plain)
    except imagecodecs.Jpeg8Error as error:
        raise ValueError(error) from None
    if predictor == 1:
        return sums
    before = np.insert(sums[:-1, :1], 0, 1 << 15, axis=0)
    return _predicted(np.diff(sums, prepend=before), predictor, 1 << bits - 1)
