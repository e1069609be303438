"""Streams, windows and training through time on one core, beside ONNX Runtime, JAX and PyTorch."""

import os
import runpy
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import flatnet
import numpy as np
from named_cases import PEERS, TOLERANCE, Suite, Times, cells, lead_of, share_of_peak, trained
from report import Report
from sequence_networks import Layer, Network, Ode, Work, drawn_works
from timing import Contestant, Timer, check_agreement, peer, repeatedly, stepping

ROOT = Path(__file__).parents[2]
# Other projects' models are not in this repository. tests/shared_cases takes the same folder.
MODELS = Path(os.environ.get("FLATNET_SHARED", ROOT.parent / "shared")) / "public/sequences"
SILERO_FILES = ("silero_vad.onnx", "silero_vad_openvino_16k.onnx")
AMPLIFIER_FILES = ("nam_a1_standard.nam", "nam_input.npy", "nam_last_outputs.npy")
DEVICES = {"Host": "host", "OpenCL": "opencl"}

POLICIES = (
    Work("policy-small", "streaming", Network(47, [Layer("lstm", 64)], [32, 12]), 1, 1),
    Work("policy-large", "streaming", Network(48, [Layer("lstm", 256)], [256, 128, 12]), 1, 1),
)
WINDOWS = (
    Work("window-gru", "evaluating", Network(16, [Layer("gru", 64)], [1], last=True), 256, 100),
    Work("train-lstm", "training", Network(16, [Layer("lstm", 64)], [1], last=True), 32, 100),
    Work("train-ode", "training", Ode("4-64-64-4-tanh"), 32, 100),
)
AUDIO_BLOCK = 64
AUDIO = tuple(
    Work(f"audio-{kind}-{units}", "streaming", Network(1, [Layer(kind, units)], [1]), 1, AUDIO_BLOCK)
    for kind, units in (("lstm", 16), ("lstm", 40), ("gru", 24))
)
# The multiply-adds of all the convolutions in nam_a1_standard.nam, for one sample.
AMPLIFIER_PRODUCTS = 13_320
# A timed run is so many calls of a stream, or an epoch of so many batches.
STREAM_CALLS = 200
BATCHES = 4


def streamed(model: flatnet.Model, blocks: Sequence[Any]) -> Contestant:
    """Each block is [streams, steps, values], and is one call from Python."""
    if len(blocks[0]) == 1:
        stream, blocks = model.stream(), [block[0] for block in blocks]
    else:
        stream = model.stream(len(blocks[0]))
    return stepping(stream.run, stream.reset, blocks)


def blocks_of(work: Work) -> list[Any]:
    return [work.network.data(work.rows, work.steps)[0] for _ in range(STREAM_CALLS)]


def vowels(samples: int) -> Any:
    """Returns a voice-like sound at 16 kHz, which a voice detector takes for speech some of the time."""
    seconds, harmonics = np.arange(samples) / 16000, np.arange(1, 30)[:, None]
    phase = 2 * np.pi * 110 * seconds + 12 * np.sin(2 * np.pi * seconds)
    formant = 700 + 400 * np.sin(2 * np.pi * 1.3 * seconds)
    sound = np.sum(np.sin(harmonics * phase) / (1 + ((110 * harmonics - formant) / 150) ** 2), 0)
    return (sound * np.sin(2 * np.pi * seconds) ** 2 / 10).astype(np.float32)


class Sequences(Suite):
    NAME, TITLE = "sequences", "Sequences and streams"

    def tables(self) -> None:
        self.streams()
        self.windows()
        self.audio()
        self.other_sizes()
        self.interfaces()

    def has(self, name: str, files: Iterable[str]) -> bool:
        """Returns whether a case is chosen and has its files. The page names any that are missing."""
        if not self.is_chosen(name):
            return False
        if missing := ", ".join(file for file in files if not (MODELS / file).exists()):
            self.report.line(
                f"\n`{name}` is left out, since `$FLATNET_SHARED/public/sequences` lacks {missing}."
            )
        return not missing

    def measure(
        self, work: Work, peers: Iterable[str], devices: Iterable[str] = ("Host",)
    ) -> tuple[Times, int]:
        """Returns the times of flatnet from Python and the peers, and the calls or batches in each time."""
        network, model = work.network, work.network.model(work.steps, self.timer.folder)
        arguments: tuple[Any, ...]
        if work.kind == "streaming":
            calls, arguments = STREAM_CALLS, (blocks_of(work),)
            own = {"Host": streamed(model, *arguments)}
        elif work.kind == "evaluating":
            calls, arguments = 1, network.data(work.rows, work.steps)[:1]
            own = {name: peer(partial(model.predict, *arguments, device=DEVICES[name])) for name in devices}
        else:
            inputs, targets = network.data(BATCHES * work.rows, work.steps)
            calls, arguments = BATCHES, (inputs, targets, work.rows)
            own = {name: trained(model, DEVICES[name], *arguments) for name in devices}
        runs = own | self.peers(peers, work.kind, network, *arguments)
        return self.race(work.name, runs, peak=self.timer.case("host", "peak")), calls

    def streams(self) -> None:
        has_silero, works = self.has("silero", SILERO_FILES), self.chosen(POLICIES)
        if not (has_silero or works):
            return
        about = "Microseconds for a call from Python, with the state carried over from the call before."
        self.report.table("Streams", about, ["Case", "Work", "Host", *PEERS, "Lead"])

        def row(name: str, title: object, times: Times, calls: int) -> None:
            self.report.row(
                f"`{name}`", title, *cells(times, ["Host", *PEERS], calls), lead_of(times, "Host")
            )

        if has_silero:
            row("silero", "Silero's voice detector, a chunk of 576 samples", self.silero(), STREAM_CALLS)
        for work in works:
            row(work.name, work, *self.measure(work, PEERS))

    def silero(self) -> Times:
        options: Any = {"state": {"state": "stateN"}, "shapes": {"input": [576]}, "constants": {"sr": 16000}}
        model = flatnet.load(MODELS / SILERO_FILES[0], **options)
        blocks = vowels(STREAM_CALLS * 576).reshape(STREAM_CALLS, 1, 1, 576)
        runs = {"Host": streamed(model, list(blocks))}
        files = [MODELS / name for name in SILERO_FILES]
        return self.race("silero", runs | self.peers(["ONNX Runtime"], "silero", *files, list(blocks[:, 0])))

    def windows(self) -> None:
        if not (works := self.chosen(WINDOWS)):
            return
        self.report.table(
            "Windows",
            "Microseconds for a batch, from Python. The GRU and the LSTM have one output, at the last step.",
            [
                "Case",
                "Work",
                *DEVICES,
                *PEERS,
                "Lead",
                "OpenCL's lead",
                "Share of the peak",
                "OpenCL's share",
            ],
        )
        for work in works:
            times, calls = self.measure(work, PEERS, ["Host"] if "opencl" in self.without else DEVICES)
            leads = [lead_of(times, name) for name in DEVICES]
            shares = [share_of_peak(times, name, calls * work.flops()) for name in DEVICES]
            self.report.row(f"`{work.name}`", work, *cells(times, [*DEVICES, *PEERS], calls), *leads, *shares)

    def compiled_streams(
        self, model: flatnet.Model, inputs: Any, block: int, *languages: str
    ) -> list[Contestant]:
        """Returns a case for each language that streams the inputs, so many steps to a call."""
        model.save(self.timer.folder / "model.flatnet")
        self.timer.provide(inputs=inputs)
        return [self.timer.case("host", "blocks", language, block) for language in languages]

    def audio(self) -> None:
        has_amplifier, works = self.has("audio-amplifier", AMPLIFIER_FILES), self.chosen(AUDIO)
        if not (has_amplifier or works):
            return
        self.report.table(
            "Audio",
            f"Nanoseconds for a sample of one stream, in blocks of {AUDIO_BLOCK}. flatnet is called from "
            "C++, and its activations are the exact ones.",
            ["Case", "Network", "Host", "ONNX Runtime", "Lead", "Share of the peak"],
        )

        def row(name: str, title: str, runs: Mapping[str, Contestant], samples: int, flops: int) -> None:
            times = self.race(name, runs, peak=self.timer.case("host", "peak"))
            each = (
                1e9 * np.median(times[who]) / samples if who in times else 0
                for who in ("Host", "ONNX Runtime")
            )
            figures = [f"{nanoseconds:,.1f}" if nanoseconds else "" for nanoseconds in each]
            self.report.row(
                f"`{name}`", title, *figures, lead_of(times, "Host"), share_of_peak(times, "Host", flops)
            )

        for work in works:
            blocks, model = blocks_of(work), work.network.model(work.steps, self.timer.folder)
            (own,) = self.compiled_streams(model, blocks, AUDIO_BLOCK, "c++")
            runs = {"Host": own} | self.peers(["ONNX Runtime"], "streaming", work.network, blocks)
            row(work.name, work.network.title, runs, STREAM_CALLS * AUDIO_BLOCK, STREAM_CALLS * work.flops())
        if has_amplifier:
            file, *arrays = (MODELS / name for name in AMPLIFIER_FILES)
            model = runpy.run_path(str(ROOT / "examples/amplifier.py"))["amplifier"](file)
            audio, expected = (np.load(path) for path in arrays)
            (own,) = self.compiled_streams(model, audio, AUDIO_BLOCK, "c++")
            ends = {
                "Host": peer(lambda: own.result()[-expected.size :]),
                "the reference": peer(lambda: expected),
            }
            check_agreement("audio-amplifier", ends, TOLERANCE)
            flops = 2 * AMPLIFIER_PRODUCTS * audio.size
            row("audio-amplifier", "Neural Amp Modeler's standard WaveNet", {"Host": own}, audio.size, flops)

    def other_sizes(self) -> None:
        if not (works := self.chosen(drawn_works(self.seed))):
            return
        peers, races = ["ONNX Runtime", "PyTorch"], []
        self.report.table(
            "Other sizes",
            "Microseconds for a call or a batch, from Python. "
            f"The sizes are drawn from `--seed {self.seed}`.",
            ["Case", "Work", "Host", *peers, "Lead", "Share of the peak"],
        )
        for work in works:
            times, calls = self.measure(work, peers)
            figures = *cells(times, ["Host", *peers], calls), lead_of(times, "Host")
            self.report.row(
                f"`{work.name}`", work, *figures, share_of_peak(times, "Host", calls * work.flops())
            )
            races.append(times)
        self.report_mean_lead(races, "Host")

    def interfaces(self) -> None:
        works = self.chosen([POLICIES[0]._replace(name="call-step"), WINDOWS[0]._replace(name="call-window")])
        if not works:
            return
        columns = ["C++", "C", "Python", "Program"]
        self.report.table(
            "Interfaces",
            "Microseconds for a call. The program is a new process each time, which reads and writes files. "
            f"Its time for a step is that of a file of {STREAM_CALLS * 100:,} steps, divided among them.",
            ["Case", "Work", *columns],
        )
        folder = self.timer.folder
        for work in works:
            model, is_stream = work.network.model(work.steps, folder), work.kind == "streaming"
            calls = STREAM_CALLS * 100 if is_stream else 1
            inputs, targets = work.network.data(calls * work.rows, work.steps)
            if is_stream:
                runs = [
                    *self.compiled_streams(model, inputs, 1, "c++", "c"),
                    streamed(model, list(inputs[:, None])),
                ]
            else:
                model.save(folder / "model.flatnet")
                self.timer.provide(inputs=inputs, targets=targets)
                runs = [self.timer.case("host", language, "batch", work.rows, 1) for language in ("c++", "c")]
                runs.append(repeatedly(model.predict, (inputs,), 1))
            np.save(folder / "x.npy", inputs.reshape(len(inputs), -1))
            words = ["predict", "model.flatnet", "x.npy", "-o", "y.npy", *["--stream"] * is_stream]
            runs.append(peer(partial(self.timer.run_program, *words), lambda _: np.load(folder / "y.npy")))
            times = self.race(work.name, dict(zip(columns, runs, strict=True)))
            self.report.row(f"`{work.name}`", work, *cells(times, columns, calls))


def compare(timer: Timer, report: Report, **options: Any) -> None:
    """run.py describes the options, and confines this suite's process to one core."""
    Sequences(timer, report, **options).run()
