"""Draws any result: as figures, as HTML for a notebook, or into a file."""

from typing import Any

from neurodeploy.analysis.cores import CoreMap
from neurodeploy.analysis.diagnosis import Diagnosis
from neurodeploy.analysis.energy import Energy
from neurodeploy.analysis.errors import Errors
from neurodeploy.analysis.frontier import Frontier
from neurodeploy.analysis.over_time import OverTime
from neurodeploy.analysis.parity import Parity
from neurodeploy_sim.core.files import PathLike, staged

from . import cores, examples, html, plots
from .pictures import save_figure


def figures(result: Any) -> list[Any]:
    match result:
        case Parity():
            by_layer = [plots.error_by_layer(result)] if result.layers else []
            by_layer += figures(result.over_time)
            return by_layer + ([plots.against_steps(result)] if len(result.sweep) > 1 else [])
        case Energy():
            return [plots.energy_by_layer(result), *figures(result.over_time)]
        case OverTime():
            return [plots.over_time(result)]
        case Errors():
            return [plots.costs_by_layer(result)]
        case CoreMap():
            return [cores.draw(result)]
        case Frontier():
            return [plots.frontier(result)]
    return []


def _page(found: Diagnosis, template: str, subject: str = "") -> str:
    gallery = examples.gallery(found.exhibits, found.parity.heading)
    return html.render(
        template, **vars(found), report=found, plots=plots, subject=subject, gallery=gallery
    )


def fragment(result: Any) -> str:
    if isinstance(result, Diagnosis):
        return _page(result, "diagnosis.html")
    return html.render("result.html", report=result)


def save(result: Any, path: PathLike, overwrite: bool, subject: str = "") -> None:
    """A diagnosis as a page, and any other result as its picture."""
    if not isinstance(result, Diagnosis):
        return save_figure(figures(result)[0], path, overwrite)
    with staged(path, overwrite) as fresh:
        fresh.write_text(_page(result, "page.html", subject), "utf-8", errors="backslashreplace")
