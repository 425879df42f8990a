"""Public functions that take an application's files as well as a model."""

from functools import wraps
from pathlib import Path
from typing import Any

from . import deployment
from .runs import conversion_of_run, is_run


@wraps(deployment.deploy)
def deploy(model: Any, calibration: Any, test: Any, *more: Any, **keywords: Any) -> Any:
    if is_run(model):
        from .training import open_run

        # Of a folder, the images that the training saw calibrate, and the others test.
        run, keywords = open_run(model), conversion_of_run(keywords)
        if isinstance(calibration, str | Path):
            calibration = run.images(calibration, "fitted")
        model, test = (
            run.source,
            run.images(test, "unseen") if isinstance(test, str | Path) else test,
        )
    return deployment.deploy(model, calibration, test, *more, **keywords)
