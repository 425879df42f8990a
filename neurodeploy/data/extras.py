"""Libraries that only some users need."""

from importlib.util import find_spec

from neurodeploy_sim.core.errors import NeuroDeployError

_EXTRAS = {
    "av": ("PyAV", "video"),
    "soundfile": ("soundfile", "audio"),
    "ai_edge_litert": ("LiteRT", "tflite"),
    "cv2": ("OpenCV", "opencv"),
    "imagecodecs": ("imagecodecs", "ddsm"),
    "keras": ("Keras", "keras"),
    "pydicom": ("pydicom", "dicom"),
}


def require(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        library, extra = _EXTRAS[module]
        raise NeuroDeployError(f"{purpose} needs {library}: pip install 'neurodeploy[{extra}]'.")
