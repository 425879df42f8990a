"""From stored pixels or numbers to what a model takes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from math import isqrt
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.schema import validated

from . import Letterbox

if TYPE_CHECKING:
    from PIL.Image import Image

Shape = tuple[int, ...]

_ROUNDING = 0.1
"""Of a grey level: more than half precision loses."""


def is_pixels(dtype: np.dtype) -> bool:
    return dtype.kind == "u" and dtype.itemsize <= 2


def _channels_last(shape: Shape) -> bool:
    return len(shape) == 3 and shape[2] in (1, 3) and shape[0] not in (1, 3)


def _channel_axis(shape: Shape) -> int:
    return -1 if _channels_last(shape) else -len(shape)


def image_shape(shape: Shape) -> tuple[int, int, int] | None:
    """The channels, height and width of the image that fills a model's input, if one does."""
    if _channels_last(shape):
        return shape[2], shape[0], shape[1]
    if len(shape) == 3 and shape[0] in (1, 3):
        return shape[0], shape[1], shape[2]
    if len(shape) == 2:
        return 1, shape[0], shape[1]
    if len(shape) == 1 and isqrt(shape[0]) ** 2 == shape[0]:
        return 1, isqrt(shape[0]), isqrt(shape[0])
    return None


def _arranged(array: np.ndarray, shape: Shape) -> np.ndarray:
    """The batch in the model's layout: axes of length 1 come and go, and channels change sides."""

    def core(sizes: Shape) -> Shape:
        return tuple(size for size in sizes if size != 1)

    given = array.shape[1:]
    if core(given) == core(shape) or (len(shape) == 1 and core(given) == (shape[0] ** 0.5,) * 2):
        return array.reshape(len(array), *shape)
    if given[1:] == shape:
        return array  # It has a time axis.
    if len(given) == len(shape) == 3:
        if (given[2], *given[:2]) == shape and not _channels_last(shape):
            return np.moveaxis(array, -1, 1)
        if (*given[1:], given[0]) == shape and shape[0] not in (1, 3):
            return np.moveaxis(array, 1, -1)
    raise NeuroDeployError(f"Its samples have shape {given}, but the model takes {shape}.")


@dataclass(frozen=True)
class Preprocessing:
    """Each value becomes (value * scale - mean) / std, laid out as the model's input is.

    Without `scale`, images and 8-bit or 16-bit arrays run from 0 to 1, and other arrays keep their
    values. `mean` and `std` hold one number, or one for each of the model's channels. Image files
    are stretched to the model's size; with `crop` they keep their proportions, and that share of
    the largest centred piece is used. `bgr` reverses the colours. `for_pixels` says that all this
    was stated for pixels, which a later array may have been made from already: see `made`.
    `scan` makes image files grey and resizes them with Lanczos; `clahe` equalises them first.
    `letterbox` fits the whole image on grey, unless there is a `crop`: in the "centre" as YOLOv5
    and YOLOv8 do, "top-left" as YOLOX does, or as "darknet" does, for which True stands too. None
    leaves that to the model's file. A sound file of `rate` samples a second gives a frame every
    `hop` samples: those samples or, with `spectrum`, the magnitudes of their FFT.
    Events are counted in bins of `bin_length` seconds.
    """

    scale: float | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    crop: float | None = None
    bgr: bool = False
    for_pixels: bool = False
    scan: bool = False
    clahe: bool = False
    letterbox: bool | Letterbox | None = None
    hop: int | None = None
    spectrum: bool = False
    rate: int | None = None
    bin_length: float | None = None

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            object.__setattr__(self, name, tuple(map(float, np.ravel(getattr(self, name)))))
        positive = (*self.std, 1 if self.scale is None else self.scale)
        if not np.isfinite([*self.mean, *positive]).all() or min(positive) <= 0:
            raise NeuroDeployError("mean must be finite, and scale and std finite and above 0.")
        if self.crop is not None and not 0 < self.crop <= 1:
            raise NeuroDeployError(f"crop must lie above 0 and at most at 1, not at {self.crop}.")
        if self.letterbox not in (None, True, False, *get_args(Letterbox)):
            choices = ", ".join(map(repr, get_args(Letterbox)))
            raise NeuroDeployError(f"letterbox is {self.letterbox!r}. Choose from {choices}.")
        if any(x is not None and (type(x) is not int or x < 1) for x in (self.hop, self.rate)):
            raise NeuroDeployError("hop and rate must be whole numbers of at least 1.")
        if self.bin_length is not None and not 1e-6 <= self.bin_length <= 10:
            raise NeuroDeployError(f"bin_length is {self.bin_length}. Give 1e-6 to 10 seconds.")
        if self.crop:
            object.__setattr__(self, "letterbox", False)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any] | None) -> "Preprocessing":
        """From `network.metadata["preprocessing"]`."""
        return validated(dict(stored or {}), cls, "The stored preprocessing")

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "mean": list(self.mean), "std": list(self.std)}

    @property
    def normalises(self) -> bool:
        return any(self.mean) or set(self.std) != {1}

    @property
    def letterbox_style(self) -> Letterbox | None:
        return "darknet" if self.letterbox is True else self.letterbox or None

    def unscaled(self) -> "Preprocessing":
        """The same layout, with the values left as they are stored."""
        return replace(self, scale=1.0, mean=(0.0,), std=(1.0,))

    def __str__(self) -> str:
        steps = ["pixels from 0 to 1" if self.for_pixels else "values as stored"]
        if self.scale is not None:
            steps = [f"values times {self.scale:.6g}"]
        steps += [f"centre crop of {self.crop:g}"] if self.crop else []
        steps += [f"letterboxed ({self.letterbox_style})"] if self.letterbox else []
        steps += [f"events in bins of {1e3 * self.bin_length:g} ms"] if self.bin_length else []
        steps += ["BGR"] * self.bgr + ["CLAHE"] * self.clahe + ["grey, Lanczos"] * self.scan
        steps += [f"a frame every {self.hop} samples"] * bool(self.hop) + ["FFT"] * self.spectrum
        for name, values, neutral in (("mean", self.mean, 0), ("std", self.std, 1)):
            if set(values) != {neutral}:
                steps.append(f"{name} {' '.join(f'{value:g}' for value in values)}")
        return ", ".join(steps)

    def image(self, image: "Image", shape: Shape) -> np.ndarray:
        """One sample of `shape`, from what `open_image` returns."""
        from .images import equalised, fitted_pixels
        from .letterbox import letterboxed

        size = image_shape(shape)
        if size is None:
            raise NeuroDeployError(
                f"The model takes {shape}, which is no grey or colour image. Pass a .npy file."
            )
        image = equalised(image) if self.clahe else image
        if style := self.letterbox_style:
            pixels = letterboxed(image, *size, style)
        else:
            pixels = fitted_pixels(image, *size, self.crop, self.scan)
        return self._normalised(_arranged(pixels[None], shape), shape, 255)[0]

    def array(self, batch: np.ndarray, shape: Shape) -> np.ndarray:
        """A batch of samples of `shape`. Arrays are never resized."""
        white = np.iinfo(batch.dtype).max if is_pixels(batch.dtype) else 1
        return self._normalised(_arranged(batch, shape), shape, white)

    def made(self, batch: np.ndarray, shape: Shape) -> bool:
        """Whether the batch is what these steps make of 8-bit pixels, and so needs none of them.

        Undoing them must give a whole grey level for every value, which no other data does.
        """
        # Pixels themselves are not so far below zero, even after resizing.
        if not self.for_pixels or batch.dtype.kind != "f" or not batch.min() < -0.25:
            return False
        mean, std = self._mean_and_std(shape)
        levels = (_arranged(batch, shape) * std + mean) / (self.scale or 1 / 255)
        return bool((np.abs(levels - np.rint(levels).clip(0, 255)) < _ROUNDING).all())

    def centred(self, scaled: np.ndarray, shape: Shape) -> np.ndarray:
        """The last step alone: mean and std."""
        mean, std = self._mean_and_std(shape)
        return np.ascontiguousarray((scaled - mean) / std)

    def _mean_and_std(self, shape: Shape) -> list[np.ndarray]:
        axis = _channel_axis(shape)
        channels = shape[axis]
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, channels):
                raise NeuroDeployError(
                    f"{name} has {len(values)} numbers, but the model's input of {shape} takes "
                    f"{'one' if channels == 1 else f'1 or {channels}'}."
                )
        along = (-1, *[1] * (-axis - 1))
        return [np.array(each, np.float32).reshape(along) for each in (self.mean, self.std)]

    def _normalised(self, batch: np.ndarray, shape: Shape, white: int) -> np.ndarray:
        if self.bgr:
            size = image_shape(shape)
            if size is None:
                raise NeuroDeployError(f"bgr needs an image, but the model takes {shape}.")
            batch = np.flip(batch, _channel_axis(shape)) if size[0] == 3 else batch
        batch = batch.astype(np.float32)
        scaled = batch / np.float32(white) if self.scale is None else batch * np.float32(self.scale)
        return self.centred(scaled, shape)
