"""Scaling models from a table of measurements. Nothing here knows the simulator or any file format."""

from simhpc.modeling.extrap import SearchSpace
from simhpc.modeling.models import Method, Models, fit_models

__all__ = ["Method", "Models", "SearchSpace", "fit_models"]
