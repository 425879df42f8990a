"""Breast images with their lesions, in the layouts of the public data sets. For research only."""

from .cases import Case, Collection
from .layouts import open_cases

__all__ = ["Case", "Collection", "open_cases"]
