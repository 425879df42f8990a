"""Made-up scans: dark spots are benign, and bright ones malignant."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

SIDE = 64


def tissue(seed, side=SIDE):
    return 120 + 60 * gaussian_filter(np.random.default_rng(seed).normal(size=(side, side)), 1.2)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels if pixels.dtype.kind in "ub" else np.uint8(pixels.clip(0, 255))).save(
        path
    )
    return path


def write_busi(root, counts=(24, 24, 8)):
    rng, (y, x) = np.random.default_rng(0), np.ogrid[:SIDE, :SIDE]
    kinds = {"benign": -90, "malignant": 110, "normal": 0}
    for (kind, contrast), count in zip(kinds.items(), counts, strict=True):
        for number in range(1, count + 1):
            (row, column), radius = rng.integers(14, SIDE - 14, 2), rng.integers(7, 12)
            mask = (np.hypot(y - row, x - column) < radius) & bool(contrast)
            save(root / kind / f"{kind} ({number}).png", tissue(rng) + contrast * mask)
            save(root / kind / f"{kind} ({number})_mask.png", mask)
    return root
