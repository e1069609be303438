"""Training on a raw table, as `flatnet train` does."""

import csv
import dataclasses
import io
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _features, _native
from ._errors import InputError, as_input_errors
from ._model import Data, HeldOutScore, Model, Path
from ._process import fork_checked, usable_device
from ._training import Callback, hooks

Columns: TypeAlias = str | int | Sequence[str | int] | None


@dataclasses.dataclass
class Settings:
    """The program's options, with _ for -. None keeps the default."""

    target: str | None = None
    ignore: str | None = None
    categorical: str | None = None
    numeric: str | None = None
    log_scale: str | None = None
    row_weights: str | None = None
    task: Literal["classify", "regress"] | None = None
    strict: bool | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    date_format: str | None = None
    layers: str | None = None
    input_shape: str | None = None
    precision: Literal["f32", "f64"] | None = None
    no_scaling: bool | None = None
    start: str | None = None
    seed: int | None = None
    epochs: int | None = None
    batch: int | Literal["full"] | None = None
    optimizer: str | None = None
    rate: float | None = None
    momentum: float | None = None
    weight_decay: float | None = None
    tolerance: float | None = None
    loss: str | None = None
    loss_formula: str | None = None
    huber_delta: float | None = None
    class_weights: str | None = None
    rate_decay: str | None = None
    decay_epochs: int | None = None
    decay_factor: float | None = None
    warmup: int | None = None
    clip: float | None = None
    validation: float | str | _native.Table | None = None
    split_by: str | None = None
    patience: int | None = None


def _listed(entries: Any) -> str | None:
    """Returns the entries as the program takes a list: as one line, with commas between."""
    if entries is None or isinstance(entries, str):
        return entries
    if isinstance(entries, Mapping):
        entries = [f"{name}={weight}" for name, weight in entries.items()]
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="").writerow(
        [entries] if np.isscalar(entries) else entries
    )
    return line.getvalue()


def _source(data: Data | Path) -> _native.Table | Path:
    if isinstance(data, str | os.PathLike | _native.Table):
        return data
    if not _features.is_table(data):
        raise InputError(f"the data is a {type(data).__name__}; give a data frame, a dict or a file")
    return _features.native_table(_features.table_columns(data))


def _notes_on_index(data: object) -> list[str]:
    """Returns a note that a pandas index is left out, if it has a name or holds dates."""
    index = getattr(data, "index", None)
    names = [repr(name) for name in getattr(index, "names", []) if name is not None]
    if not names and not hasattr(index, "dayofweek"):
        return []
    return [
        f"the frame's index {', '.join(names) or 'of dates'} is left out; reset_index() makes it a column"
    ]


@fork_checked
def train(
    data: Data | Path,
    target: Columns = None,
    *,
    device: str = "auto",
    quiet: bool = False,
    on_epoch: Callback | None = None,
    **options: Any,
) -> Model:
    """Does all that `flatnet train` does, on a pandas, polars or Arrow table, a dict of columns or a file.

    It takes that command's options as keywords. Unless it is `quiet`, it says on standard error what it did
    to the columns, and how the model scores on held-out rows. `Model.held_out` has that score too.
    After Ctrl-C, the `KeyboardInterrupt` has what was learnt as its `model`, which is None before any step.
    """
    options["target"] = target
    if np.size(options.get("row_weights", 0)) > 1:
        raise InputError("`row_weights` names one column of the table; add the weights to it as a column")
    for name in (
        "target",
        "ignore",
        "categorical",
        "numeric",
        "log_scale",
        "row_weights",
        "class_weights",
        "split_by",
    ):
        options[name] = _listed(options.get(name))
    validation = options.get("validation")
    if isinstance(validation, os.PathLike) or _features.is_table(validation):
        rows = _source(validation)
        options["validation"] = rows if isinstance(rows, _native.Table) else os.fspath(rows)
    settings = Settings(**options)
    source = _source(data)
    notes = _notes_on_index(data)
    so_far: list[_native.Network] = []
    try:
        with as_input_errors():
            network, score = _native.train(
                source, settings, usable_device(device), notes, so_far, hooks(on_epoch, None)
            )
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["model"] = Model(so_far[0]) if so_far else None
        raise
    model = Model(network)
    model.notes = tuple(notes)
    if score is not None:
        count, is_accuracy, own, baseline, auc, caveat = score
        model.held_out = HeldOutScore(count, "accuracy" if is_accuracy else "r2", own, baseline, auc, caveat)
        figures = f"{model.held_out.measure} is {own:.4f}; baseline {baseline:.4f}"
        notes.append(f"on {count} held-out rows, {figures}" + ("" if np.isnan(auc) else f"; AUC {auc:.4f}"))
        notes += [caveat] if caveat else []
    if notes and not quiet:
        print(*notes, sep="\n", file=sys.stderr)
    return model
