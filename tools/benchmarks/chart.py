"""Draws the charts of flatnet's leads, and the picture of an equation's solution."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure


def draw(networks: Sequence[str], leads: Mapping[str, Sequence[float]], path: Path) -> None:
    """Draws a panel for each kind of work, with a bar for each network."""
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "flatnet", "font.size": 9})
    figure = Figure(figsize=(10, 0.8 + 0.3 * len(networks)), layout="constrained")
    for axes, (title, ratios) in zip(figure.subplots(1, len(leads), sharey=True), leads.items(), strict=True):
        bars = axes.barh(networks, ratios, color=["#2b6cb0" if ratio >= 1 else "#c53030" for ratio in ratios])
        axes.bar_label(bars, fmt="%.2f×", padding=3)
        axes.axvline(1, color="#1a202c", linewidth=0.8)
        axes.set(title=title, xlim=(0, 1.3 * max(ratios)), ylim=(len(networks) - 0.4, -0.6))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("flatnet's speed over that of the fastest of ONNX Runtime, JAX and PyTorch", fontsize=9)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw_fields(x: Any, t: Any, fields: Mapping[str, Any], path: Path) -> None:
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, len(fields)), fields.items(), strict=True):
        reach = abs(values).max()
        figure.colorbar(axes.pcolormesh(t, x, values, cmap="RdBu_r", vmin=-reach, vmax=reach))
        axes.set(title=title, xlabel="t", ylabel="x")
    figure.savefig(path, dpi=90, metadata={"Software": None})
