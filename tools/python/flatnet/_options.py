"""Settings, as in the C++ headers. The native module reads them by name."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, TypeAlias

from ._errors import InputError


@dataclass(frozen=True)
class Adam:
    _name: ClassVar[str] = "adam"
    rate: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam, after weight *= 1 - rate * decay."""

    _name: ClassVar[str] = "adamw"
    decay: float = 0.01


@dataclass(frozen=True)
class SGD:
    _name: ClassVar[str] = "sgd"
    rate: float = 0.01
    momentum: float = 0.9


@dataclass(frozen=True)
class Rprop:
    """RPROP+, for full batches. `rate` is the first step."""

    _name: ClassVar[str] = "rprop+"
    rate: float = 0.1
    min_step: float = 1e-6
    max_step: float = 50


@dataclass(frozen=True)
class IRprop(Rprop):
    """iRPROP+: a move is undone only if the loss rose."""

    _name: ClassVar[str] = "irprop+"


@dataclass(frozen=True)
class Manhattan:
    _name: ClassVar[str] = "manhattan"
    rate: float = 1e-3


@dataclass(frozen=True)
class LBFGS:
    """This and the next two take one step on all the rows in an epoch, until they have converged."""

    _name: ClassVar[str] = "l-bfgs"
    history: int = 50
    tolerance: float = 1e-12


@dataclass(frozen=True)
class BFGS:
    """With a full matrix, by default under the self-scaled Broyden rule."""

    _name: ClassVar[str] = "bfgs"
    self_scaled: bool = True
    tolerance: float = 1e-12


@dataclass(frozen=True)
class LevenbergMarquardt:
    """For squared errors. The first `damping` is a share of the largest curvature."""

    _name: ClassVar[str] = "levenberg-marquardt"
    damping: float = 1e-3
    tolerance: float = 1e-12


Optimizer: TypeAlias = Adam | AdamW | SGD | Rprop | IRprop | Manhattan | LBFGS | BFGS | LevenbergMarquardt


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How work is laid out on a device. "auto" and 0 are chosen from the device and the model."""

    path: Literal["auto", "fused", "layered", "table"] = "auto"
    style: Literal["auto", "cpu", "gpu"] = "auto"
    products: Literal["auto", "generated", "clblast"] = "auto"
    lanes: Literal["auto", "units", "rows"] = "auto"
    launch_rows: int = 0
    tile_rows: int = 0
    group_size: int = 0
    slab_depth: int = 0
    held_values: int = 0
    fuse: bool = True
    host_layers: Sequence[int] = ()

    def __post_init__(self) -> None:
        # A model keeps a plan for each schedule, so it must hash.
        layers: object = self.host_layers
        if not isinstance(layers, Iterable) or isinstance(layers, str | bytes | Mapping):
            raise InputError(f"the option host_layers is {layers!r}; it must be a list of numbers")
        object.__setattr__(self, "host_layers", tuple(layers))
        for name, value in vars(self).items():
            try:
                hash(value)
            except TypeError:
                raise InputError(f"the option {name} cannot be {value!r}") from None


AUTOMATIC = Schedule()


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    optimizer: Optimizer = Adam()
    batch: int | None = 128
    """None is a full batch."""
    loss: Literal["auto", "mse", "huber", "cross-entropy", "binary-cross-entropy", "formula"] = "auto"
    loss_formula: str = ""
    """One cell's loss, from the output y and the target t."""
    huber_delta: float = 1
    rate_decay: Literal["constant", "cosine", "step"] = "constant"
    decay_epochs: int = 10
    """With "step", the rate is multiplied by `decay_factor` after every so many epochs."""
    decay_factor: float = 0.1
    warmup_steps: int = 0
    shuffle: bool = True
    seed: int = 1
    clip_norm: float = 0
    class_weights: Sequence[float] = ()
    validation_share: float = 0
    patience: int = 0
    schedule: Schedule = AUTOMATIC
    unknowns: Mapping[str, float] = field(default_factory=dict, hash=False)
    """Numbers that terms use by name and that are trained too, with their first values."""


DEFAULTS = TrainOptions()


def checked_schedule(schedule: object) -> Schedule:
    if not isinstance(schedule, Schedule):
        raise InputError(f"the schedule is {schedule!r}; it must be a flatnet.Schedule")
    return schedule


def checked_options(options: object) -> TrainOptions:
    """The native module checks the numbers and the choices."""
    if not isinstance(options, TrainOptions):
        raise InputError(f"the options are {options!r}; they must be flatnet.TrainOptions")
    if not isinstance(options.optimizer, Optimizer):
        raise InputError(
            f"the option optimizer is {options.optimizer!r}; it must be an optimiser such as flatnet.Adam()"
        )
    checked_schedule(options.schedule)
    return options
