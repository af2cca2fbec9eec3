"""The operators' formulas, which are both the reference and the Python backend."""

from . import normalization, resampling, statistics, windows  # noqa: F401 (they fill the table)
from .table import FORMULAS, Batch, evaluate

__all__ = ["FORMULAS", "Batch", "evaluate"]
