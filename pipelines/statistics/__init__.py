"""The statistics of a data set."""

from .values import PRESETS, Statistics

__all__ = ["PRESETS", "Statistics"]
