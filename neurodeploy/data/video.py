"""Video files, through PyAV."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from neurodeploy_sim.core.errors import NeuroDeployError

from .extras import require
from .preprocessing import Preprocessing, Shape

USUAL_RATE = Fraction(25)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The file's first video stream. An error within the block is put down to the file."""
    require("av", "Reading video")
    import av

    try:
        # A file may be a playlist in disguise, which would name other files or addresses.
        with path.open("rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as held:
            if not held.streams.video:
                raise NeuroDeployError(f"{path} holds no video.")
            yield held.streams.video[0]
    except av.FFmpegError as error:
        raise NeuroDeployError(f"The video {path} cannot be read: {error.strerror}.") from None


class Video:
    """Its frames are prepared as image files are. `rate` counts them a second."""

    def __init__(self, path: Path, shape: Shape, steps: Preprocessing) -> None:
        self.path, self.shape, self.steps = path, shape, replace(steps, for_pixels=True)
        with _opened(path) as video:
            self.rate = video.average_rate or video.guessed_rate or USUAL_RATE
            # Headers often lack the number of frames. Counting packets decodes none.
            packets = video.container.demux(video)
            self.length = sum(each.size > 0 and not each.is_discard for each in packets)

    def __iter__(self) -> Iterator[Image]:
        """Upright, and in RGB."""
        with _opened(self.path) as video:
            for frame in video.container.decode(video):
                yield frame.to_image().rotate(frame.rotation, expand=True)

    def prepare(self, frame: Any, steps: Preprocessing) -> np.ndarray:
        return steps.image(frame, self.shape)


@contextmanager
def writing_video(path: Path, rate: Fraction) -> Iterator[Callable[[Image], None]]:
    """Yields a function that adds a frame, in H.264. All get the size of the first."""
    require("av", "Writing video")
    import av

    with av.open(path, "w") as file:
        video = file.add_stream("h264", rate, {"preset": "veryfast"})

        def add(image: Image) -> None:
            if not video.codec_context.is_open:  # Its colours come at half the resolution.
                sizes = (each + each % 2 for each in image.size)
                video.codec_context.width, video.codec_context.height = sizes
            file.mux(video.encode(av.VideoFrame.from_image(image)))

        yield add
        file.mux(video.encode())
