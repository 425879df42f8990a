"""Shows where a lesion detector, and its spiking network, looked. For research only."""

from .explanation import Explanation, explain
from .maps import eigen_cam, occlusion

__all__ = ["Explanation", "eigen_cam", "explain", "occlusion"]
