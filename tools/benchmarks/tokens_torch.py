"""PyTorch on tokens and images, eagerly, with whichever of its fast paths and layouts prove the fastest."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
import with_torch
from timing import Contestant, fastest, fastest_setting, repeatedly
from token_networks import Network
from torch import nn
from torch.fx.experimental.optimization import fuse
from torch.nn.attention import SDPBackend, sdpa_kernel


def forms(network: Network) -> list[str]:
    if network.is_image:
        return ["channels last", "channels first"]
    return ["flash attention", "plain attention"] if network.has_attention else ["as it is"]


def prepared(module: Any, form: str, *arrays: Any) -> tuple[Any, list[Any]]:
    """Returns a copy of the module and the arrays as tensors, both in the form's layout."""
    model = copy.deepcopy(module)
    if form == "channels last":
        return model, [with_torch.laid_out(model, array) for array in arrays]
    return model, [torch.from_numpy(array) for array in arrays]


def in_form(form: str, run: Contestant) -> Contestant:
    """The choice of attention's kernel is global, so it is made around each run, outside the time taken."""

    def within(function: Callable[[], Any]) -> Callable[[], Any]:
        def call() -> Any:
            torch.backends.mha.set_fastpath_enabled(form == "fused layers")
            kernel: AbstractContextManager[Any]
            kernel = sdpa_kernel(SDPBackend.MATH) if form == "plain attention" else nullcontext()
            with kernel:
                return function()

        return call

    return Contestant(*map(within, run))


def evaluating(network: Network, inputs: Any, calls: int) -> Contestant:
    has_norms = any(isinstance(layer, nn.BatchNorm2d) for layer in network.module.modules())
    module = fuse(network.module) if has_norms else network.module

    def variant(form: str, chunk: int) -> Contestant:
        model, (x,) = prepared(module, form, inputs)
        parts = x.split(chunk)
        run = repeatedly(lambda: [model(part) for part in parts], (), calls, np.concatenate)
        return in_form(form, Contestant(*map(torch.inference_mode(), run)))

    # In inference mode, PyTorch can also run a whole encoder layer as one native operator.
    tried = forms(network) + ["fused layers"] * network.has_attention
    chunks = network.chunks(len(inputs))
    return fastest({(form, chunk): variant(form, chunk) for form in tried for chunk in chunks})


def training(network: Network, inputs: Any, targets: Any, batch: int) -> Contestant:
    def variant(form: str, rows: int) -> Contestant:
        model, tensors = prepared(network.module, form, inputs[:rows], targets[:rows])
        batches = list(zip(*(each.split(batch) for each in tensors), strict=True))
        return in_form(form, with_torch.training_on(model.train(), batches))

    # Timing a variant trains its weights, so the fastest is made again.
    return variant(fastest_setting({form: variant(form, batch) for form in forms(network)}), len(inputs))
