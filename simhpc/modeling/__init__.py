"""Scaling models from a table of measurements. Nothing here knows the simulator or any file format."""

from simhpc.modeling.extrap import SearchSpace
from simhpc.modeling.formula import Term
from simhpc.modeling.models import METHODS, Method, Models, fit_models
from simhpc.modeling.series import Description, Prediction

__all__ = ["METHODS", "Description", "Method", "Models", "Prediction", "SearchSpace", "Term", "fit_models"]
