"""Small neural networks on NumPy arrays, on the CPU's vector units and on OpenCL."""

from . import _native
from ._builder import Builder
from ._errors import BuildError, DivergedError, Error, ForkError, InputError, ResourceError
from ._features import Labels
from ._model import Derivatives, Model, load
from ._options import SGD, Adam, AdamW, IRprop, Manhattan, Optimizer, Rprop, Schedule, TrainOptions
from ._population import Population, Prediction
from ._process import Device, devices, thread_limit
from ._training import EpochRecord, Progress, Trainer

__version__ = _native.version
__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "BuildError",
    "Builder",
    "Derivatives",
    "Device",
    "DivergedError",
    "EpochRecord",
    "Error",
    "ForkError",
    "IRprop",
    "InputError",
    "Labels",
    "Manhattan",
    "Model",
    "Optimizer",
    "Population",
    "Prediction",
    "Progress",
    "ResourceError",
    "Rprop",
    "Schedule",
    "TrainOptions",
    "Trainer",
    "devices",
    "load",
    "thread_limit",
]
