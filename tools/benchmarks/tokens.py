"""Transformers, deep sets, U-Nets and ResNet-18 on one core, beside ONNX Runtime, JAX and PyTorch."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import flatnet
from models import export
from named_cases import PEERS, Suite, Times, cells, lead_of, share_of_peak, trained
from report import Report
from timing import Timer, repeatedly, stepping
from token_networks import RESNET, Work, drawn_works, resnet, transformer, unet, works_of

RESNET_ROWS = (1, 8)
# A timed run of a small evaluation is many calls, with about so many operations in all.
FLOPS_OF_A_RUN = 100_000_000
MOST_CALLS = 200
# A timed run of training is an epoch of so many batches. With one row to a batch, it has more of them.
BATCHES, SINGLE_ROWS = 4, 32


class Tokens(Suite):
    NAME, TITLE = "tokens", "Tokens and decoders"

    def tables(self) -> None:
        self.transformers()
        self.other_sizes()
        self.unets()
        self.pretrained()
        self.interfaces()

    def models(self, work: Work, columns: Sequence[str]) -> dict[str, tuple[flatnet.Model, str]]:
        """Returns the model and the device of each of flatnet's columns that applies to the work."""
        network, found = work.network, {}
        if "Built" in columns:
            found["Built"] = network.built(), "host"
        if "Imported" in columns and (work.kind == "evaluating" or not found):
            path = export(network.module, network.inputs(2), self.timer.folder / "model.onnx")
            found["Imported"] = flatnet.load(path), "host"
        if "OpenCL" in columns and work.rows > 1 and found:
            found["OpenCL"] = next(iter(found.values()))[0], "opencl"
        return found

    def measure(self, work: Work, own: Sequence[str], peers: Sequence[str]) -> tuple[Times, int]:
        """Returns the times of flatnet from Python and the peers, and the calls or batches in each time."""
        network, models = work.network, self.models(work, own)
        if work.kind == "evaluating":
            calls, inputs = max(1, min(MOST_CALLS, FLOPS_OF_A_RUN // work.flops())), network.inputs(work.rows)
            runs = {
                name: repeatedly(partial(model.predict, device=device), (inputs,), calls)
                for name, (model, device) in models.items()
            }
            runs |= self.peers(peers, "evaluating", network, inputs, calls)
        else:
            calls = SINGLE_ROWS if work.rows == 1 else BATCHES
            inputs = network.inputs(calls * work.rows)
            data = inputs, network.targets(inputs), work.rows
            runs = {name: trained(*each, *data) for name, each in models.items()}
            runs |= self.peers(peers, "training", network, *data)
        return self.race(work.name, runs, peak=self.timer.case("host", "peak")), calls

    def table(
        self,
        title: str,
        about: str,
        works: Sequence[Work],
        own: Sequence[str],
        peers: Sequence[str] = (*PEERS,),
    ) -> list[Times]:
        """Writes a table with flatnet's columns `own`, less those that are left out. Returns its races."""
        if not works:
            return []
        options = {"Imported": "import", "OpenCL": "opencl"}
        own = [name for name in own if options.get(name) not in self.without]
        figures = [f"{name}: {figure}" for figure in ("lead", "share of the peak") for name in own]
        about = f"Microseconds for a call or a batch, from Python. {about}"
        self.report.table(title, about, ["Case", "Work", *own, *peers, *figures])
        races = []
        for work in works:
            times, calls = self.measure(work, own, peers)
            leads = [lead_of(times, name) for name in own]
            shares = [share_of_peak(times, name, calls * work.flops()) for name in own]
            self.report.row(f"`{work.name}`", work, *cells(times, [*own, *peers], calls), *leads, *shares)
            races.append(times)
        return races

    def transformers(self) -> None:
        works = works_of("tokens16", transformer(16), (1, 1024), (1, 32, 1024))
        for tokens in (64, 128):
            works += works_of(f"tokens{tokens}", transformer(tokens), (1, 256), (32,))
        about = (
            "A mean over the tokens and one dense output follow the encoder layers. Built is the network "
            "from flatnet's builder, and Imported is the one from PyTorch's ONNX file, both on the host."
        )
        self.table("Transformers", about, self.chosen(works), ["Built", "Imported", "OpenCL"])

    def other_sizes(self) -> None:
        about = f"The sizes of these transformers and deep sets are drawn from `--seed {self.seed}`."
        races = self.table("Other sizes", about, self.chosen(drawn_works(self.seed)), ["Built", "OpenCL"])
        self.report_mean_lead(races, "Built")

    def unets(self) -> None:
        works = works_of("unet-transposed", unet(is_bilinear=False), (1, 32), (16,))
        works += works_of("unet-bilinear", unet(is_bilinear=True), (1, 32), (16,))
        about = "A row is an image of 1×64×64, and the three levels have 16, 32 and 64 channels."
        self.table("U-Nets", about, self.chosen(works), ["Imported", "OpenCL"])

    def pretrained(self) -> None:
        if not (rows := [each for each in RESNET_ROWS if self.is_chosen(f"resnet-run-{each}")]):
            return
        try:
            network = resnet()
        except OSError as error:
            cause = type(error).__name__
            self.report.line(f"\nResNet-18 is left out, since `{RESNET}` could not be downloaded ({cause}).")
            return
        about = f"The weights are those of `{RESNET}`, and a row is an image of 3×224×224."
        works = works_of("resnet", network, rows, ())
        self.table("A pretrained model", about, works, ["Imported"], ["ONNX Runtime", "PyTorch"])

    def interfaces(self) -> None:
        work = Work("call-row", "evaluating", transformer(16), 1)
        if not self.is_chosen(work.name):
            return
        model, inputs = work.network.built(), work.network.inputs(MOST_CALLS)
        model.save(self.timer.folder / "model.flatnet")
        self.timer.provide(inputs=inputs, targets=work.network.targets(inputs))
        runs = {name: self.timer.case("host", name.lower(), "by-row", MOST_CALLS, 1) for name in ("C++", "C")}
        runs["Python"] = stepping(model.predict, lambda: None, list(inputs[:, None]))
        self.report.table("Interfaces", "Microseconds for a call.", ["Case", "Work", *runs])
        self.report.row(f"`{work.name}`", work, *cells(self.race(work.name, runs), runs, MOST_CALLS))


def compare(timer: Timer, report: Report, **options: Any) -> None:
    """run.py describes the options, and confines this suite's process to one core."""
    Tokens(timer, report, **options).run()
