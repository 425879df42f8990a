"""An export has a copy of the whole package in this file's place."""

from neurodeploy_sim.core.exports import *  # noqa: F403
