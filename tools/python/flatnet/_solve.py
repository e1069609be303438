"""Solving equations in physical units, as `flatnet solve` does."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._builder import Builder
from ._errors import ConvergenceWarning, InputError
from ._features import Labels
from ._model import Model
from ._process import fork_checked, usable_device
from ._tables import Settings
from ._terms import PointReader, Term, are_terms, unknown_list
from ._training import Callback, hooks, progress_of


def _name_list(names: str | Sequence[str]) -> list[str]:
    return names.split(",") if isinstance(names, str) else [str(name) for name in names]


@fork_checked
def solve(
    terms: Term | Sequence[Term],
    *,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    unknowns: Mapping[str, float] | None = None,
    from_model: Model | None = None,
    device: str = "auto",
    quiet: bool = False,
    on_epoch: Callback | None = None,
    **options: Any,
) -> Model:
    """Does all that `flatnet solve` does, and takes its options for the layers and the optimiser as keywords.

    The model has the `unknowns` that were found, and in `progress` the losses and why the run stopped. If a
    residual is still large, there is a `ConvergenceWarning`. After Ctrl-C, the `KeyboardInterrupt` has what
    was learnt as its `model`.
    """
    first_values = unknown_list({} if unknowns is None else unknowns)
    own = from_model.labels if from_model else Labels()
    names = Labels(inputs=_name_list(inputs) or own.inputs, targets=_name_list(outputs) or own.targets)
    if not names.inputs or not names.targets:
        raise InputError("solve needs the names of the `inputs` and the `outputs`")
    # The points are read by name, for which any network with those names will do.
    outline = Builder(len(names.inputs)).dense(len(names.targets)).build(dtype="float64").with_labels(names)
    trained = {*dict(first_values), *(from_model.unknowns if from_model else ())}
    results: list[tuple[_native.Network, _native.Progress, str, list[str]]] = []
    reader = PointReader(outline._network, sorted(trained))
    held_terms = reader.terms(options.pop("validation")) if are_terms(options.get("validation")) else []
    try:
        _native.solve(
            reader.terms(terms),
            held_terms,
            names.inputs,
            names.targets,
            first_values,
            from_model._network if from_model else None,
            Settings(**options),
            usable_device(device),
            hooks(on_epoch, None),
            results,
        )
    except KeyboardInterrupt as interrupt:
        vars(interrupt)["model"] = Model(results[0][0]) if results else None
        raise
    network, progress, warning, notes = results[0]
    if notes and not quiet:
        print(*notes, sep="\n", file=sys.stderr)
    if warning:
        warnings.warn(warning, ConvergenceWarning, stacklevel=3)
    model = Model(network)
    model.progress = progress_of(progress)
    return model
