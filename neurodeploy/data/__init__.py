"""Users' data: files and folders, their preprocessing, and chunks of bounded size."""

from typing import Literal

Letterbox = Literal["centre", "top-left", "darknet"]
