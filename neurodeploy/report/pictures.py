"""Figures as files."""

import warnings
from pathlib import Path

from matplotlib.figure import Figure

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike, staged

FORMATS = (".png", ".svg", ".pdf")


def require_format(path: PathLike) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise NeuroDeployError(f"The picture {path} must end in one of {', '.join(FORMATS)}.")


def save_figure(figure: Figure, path: PathLike, overwrite: bool) -> None:
    require_format(path)
    with staged(path, overwrite) as fresh, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Names may be in any script.
        figure.savefig(fresh)
