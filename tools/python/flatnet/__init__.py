"""Small neural networks on NumPy arrays, on the CPU's vector units and on OpenCL."""

from . import _native
from ._builder import Builder
from ._errors import (
    BuildError,
    ConvergenceWarning,
    DivergedError,
    Error,
    ForkError,
    InputError,
    ResourceError,
    TableWarning,
)
from ._features import Labels
from ._model import ColumnImportance, Derivatives, HeldOutScore, Model, load
from ._options import (
    BFGS,
    LBFGS,
    SGD,
    Adam,
    AdamW,
    IRprop,
    LevenbergMarquardt,
    Manhattan,
    Optimizer,
    Rprop,
    Schedule,
    TrainOptions,
)
from ._population import Population, Prediction
from ._process import Device, devices, thread_limit
from ._solve import solve
from ._stream import Stream
from ._tables import train
from ._terms import Box, Term
from ._training import EpochRecord, Gradient, Progress, Trainer

__version__ = _native.version
__all__ = [
    "BFGS",
    "LBFGS",
    "SGD",
    "Adam",
    "AdamW",
    "Box",
    "BuildError",
    "Builder",
    "ColumnImportance",
    "ConvergenceWarning",
    "Derivatives",
    "Device",
    "DivergedError",
    "EpochRecord",
    "Error",
    "ForkError",
    "Gradient",
    "HeldOutScore",
    "IRprop",
    "InputError",
    "Labels",
    "LevenbergMarquardt",
    "Manhattan",
    "Model",
    "Optimizer",
    "Population",
    "Prediction",
    "Progress",
    "ResourceError",
    "Rprop",
    "Schedule",
    "Stream",
    "TableWarning",
    "Term",
    "TrainOptions",
    "Trainer",
    "devices",
    "load",
    "solve",
    "thread_limit",
    "train",
]
