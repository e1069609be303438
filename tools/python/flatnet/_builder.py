"""Builds a model layer by layer."""

import copy
import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Self, TypeAlias, TypedDict, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _arrays, _native
from ._arrays import Shape, count
from ._errors import InputError
from ._model import Model, is_float64
from ._process import fork_checked

# One number stands for all sides.
Sides: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Sides | Literal["same", "same_lower"]
Places: TypeAlias = int | Iterable[int] | None
Axis: TypeAlias = Literal["channels", "height", "width"]
Start: TypeAlias = Literal["auto", "glorot", "he", "lecun", "zeros"]


def _sides(value: Sides, needed: int, role: str) -> list[int]:
    sides = list(value) if isinstance(value, Sequence) else [value] * needed
    if len(sides) != needed:
        raise InputError(f"{role} is {value!r}; it must be one number" + f" or {needed}" * (needed > 1))
    return [count(side, role) for side in sides]


def _is_signal(shape: Sides) -> bool:
    return isinstance(shape, Sequence) and len(shape) == 2


def _shape(value: Sides) -> list[int]:
    sides = list(value) if isinstance(value, Sequence) else [value, 1, 1]
    if len(sides) not in (2, 3):
        raise InputError(f"the shape is {value!r}; it must be one number, 2 for a signal or 3 for an image")
    return _sides([sides[0], 1, sides[1]] if _is_signal(value) else sides, 3, "the shape")


def _encoded(inputs: Places) -> list[int]:
    if inputs is None:
        return []
    places = [count(place, "an input") for place in (inputs if isinstance(inputs, Iterable) else [inputs])]
    if not places:
        raise InputError("an encoding needs at least one input; leave `inputs` out for all of them")
    return places


class Recurrence(TypedDict, total=False):
    """How a recurrent layer goes through its sequence."""

    reverse: bool
    bidirectional: bool
    start: str
    """Names the layer whose values are the first state, in place of zeros."""
    steps: int
    """The steps to take, if the current layer is no sequence."""


def _recurrence(
    *, reverse: bool = False, bidirectional: bool = False, start: str = "", steps: int = 0
) -> _native.Recurrence:
    return _native.Recurrence(reverse, bidirectional, start, count(steps, "the number of steps"))


_Class = TypeVar("_Class", bound=type)


def _entangled() -> InputError:
    return InputError(
        "one builder got two sets of layers before the first was built, which may mean one model or two; "
        "for two, begin each with start.copy(), and for one, write builder = builder.dense(...) throughout"
    )


def _reusable(append: Callable[..., "Builder"]) -> Callable[..., "Builder"]:
    """Lets a call that changes its builder work on a copy instead, if that builder is reusable."""

    @functools.wraps(append)
    def call(builder: "Builder", /, *args: Any, **options: Any) -> "Builder":
        if not builder._is_reusable:
            return append(builder, *args, **options)
        try:
            result = append(builder._clone(), *args, **options)
        except BaseException:
            # A chain that fails is no statement, so none of it stays in the builder that it began at.
            builder._leave_sources()
            raise
        builder._continue_with(result)
        return result

    return call


def _with_reusable_calls(cls: _Class) -> _Class:
    """Applies `_reusable` to every call that appends, so that a new one cannot be forgotten."""
    for name, member in list(vars(cls).items()):
        if callable(member) and not name.startswith("_") and name not in ("build", "copy"):
            setattr(cls, name, _reusable(member))
    return cls


@_with_reusable_calls
class Builder:
    """Each call appends a layer that reads the current one, and returns the builder to go on with.

    A builder from `sequence` can start several models: `start.lstm(8).build()` leaves `start` as it was.
    A call whose result is dropped, such as the statement `start.dense(8)`, stays in it as in any builder.

    An activation is a built-in's name, such as "relu" or "leaky_relu(slope=0.2)", or a formula in x.
    """

    def __init__(self, shape: Sides) -> None:
        """`shape` is the number of inputs, a signal's (channels, length), or (channels, height, width)."""
        self._builder = _native.Builder(_shape(shape))
        self._has_signals = _is_signal(shape)
        self._dtype: DTypeLike = np.float32
        # A reusable builder cannot know yet whether its latest call was a statement or the start of a model.
        # So it keeps its own layers, and that call's result beside them. Building from the result cuts the
        # link. Another call on the builder takes the result's layers over.
        self._is_reusable = False
        self._result: Callable[[], Builder | None] | None = None
        self._kept_sources: tuple[Builder, ...] = ()
        self._source: weakref.ref[Builder] | None = None
        self._is_taken_over = False
        # The results that were taken over on the way to these layers. One that is still held may have
        # been meant as a model of its own.
        self._statements: tuple[weakref.ref[Builder], ...] = ()

    @classmethod
    def sequence(cls, steps: int, values: int) -> Self:
        """Starts a model whose arrays are [rows, steps, values]."""
        builder = cls(1)
        builder._builder = _native.Builder.sequence(
            count(steps, "the number of steps"), count(values, "the number of values")
        )
        builder._is_reusable = True
        return builder

    def copy(self) -> Self:
        """A builder with the same layers, which goes on by itself."""
        self._loosen_sources()
        return self._clone()

    def _clone(self) -> Self:
        other, latest = copy.copy(self), self._chain()[-1]
        other._builder, other._dtype = latest._builder.copy(), latest._dtype
        other._statements, other._has_signals = latest._statements, latest._has_signals
        other._result = other._source = None
        other._kept_sources = ()
        return other

    def _chain(self) -> "list[Builder]":
        """Returns this builder, the result of its latest call, the result of that one's, and so on."""
        if self._is_taken_over:
            raise _entangled()
        chain = [self]
        while (link := chain[-1]._result) is not None and (result := link()) is not None:
            chain.append(result)
        return chain

    def _continue_with(self, result: "Builder") -> None:
        if taken := self._chain()[1:]:
            self._builder, self._dtype = taken[-1]._builder, taken[-1]._dtype
            self._has_signals = taken[-1]._has_signals
            self._statements = result._statements = (*result._statements, *map(weakref.ref, taken))
        for earlier in taken:
            earlier._is_taken_over = True
        self._result, result._source = lambda: result, weakref.ref(self)

    def _links(self) -> "list[tuple[Builder, Builder]]":
        """Returns this builder and its source, that one and its own source, and so on."""
        links: list[tuple[Builder, Builder]] = []
        builder: Builder = self
        while not builder._is_taken_over and builder._source is not None:
            if (source := builder._source()) is None:
                break
            links.append((builder, source))
            builder = source
        return links

    def _leave_sources(self) -> None:
        for builder, source in self._links():
            builder._source = source._result = None

    def _loosen_sources(self) -> None:
        """The chain that led here was no statement, so its sources keep it only while it is held."""
        links = self._links()
        self._kept_sources = tuple(source for _, source in links)
        for builder, source in links:
            source._result = weakref.ref(builder)

    def _is_on_signal(self) -> bool:
        """A signal is an image of height 1, on which one number stands for the width alone."""
        return self._has_signals and self._builder.shape()[1] == 1

    def _pair(self, value: Sides, role: str, neutral: int = 1) -> list[int]:
        if self._is_on_signal() and not (isinstance(value, Sequence) and len(value) == 2):
            return [neutral, *_sides(value, 1, role)]
        return _sides(value, 2, role)

    def _window(
        self, size: Sides, stride: Sides, padding: Padding, dilation: Sides, ceil: bool
    ) -> _native.Window:
        mode: str = "given"
        if isinstance(padding, str):
            mode, pads = "same_upper" if padding == "same" else padding, [0] * 4
        elif self._is_on_signal() and not (isinstance(padding, Sequence) and len(padding) == 4):
            before, after = _sides(padding, 2, "the padding")
            pads = [0, before, 0, after]
        else:
            pads = _sides(padding, 4, "the padding")
        pairs = (
            self._pair(size, "the size"),
            self._pair(stride, "the stride"),
            self._pair(dilation, "the dilation"),
        )
        return _native.Window(*pairs, pads, mode, ceil)

    @property
    def shape(self) -> Shape:
        """The current layer's shape, as (channels, height, width)."""
        channels, height, width = self._chain()[-1]._builder.shape()
        self._loosen_sources()
        return channels, height, width

    def dense(self, units: int, activation: str = "linear", *, bias: bool = True) -> Self:
        self._builder.dense(count(units, "the number of units"), activation, bias)
        return self

    def convolution(
        self,
        filters: int,
        size: Sides,
        activation: str = "linear",
        *,
        stride: Sides = 1,
        padding: Padding = 0,
        dilation: Sides = 1,
        ceil: bool = False,
        groups: int = 1,
        bias: bool = True,
    ) -> Self:
        """Four numbers of `padding` are top, left, bottom and right. A signal has two."""
        window = self._window(size, stride, padding, dilation, ceil)
        self._builder.convolution(
            count(filters, "the number of filters"),
            window,
            activation,
            count(groups, "the number of groups"),
            bias,
        )
        return self

    def transposed_convolution(
        self,
        filters: int,
        size: Sides,
        activation: str = "linear",
        *,
        stride: Sides = 1,
        padding: Padding = 0,
        output_padding: Sides = 0,
        dilation: Sides = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> Self:
        """As in PyTorch, `padding` is cut off the result. With "same", a side grows by the stride."""
        self._builder.transposed_convolution(
            count(filters, "the number of filters"),
            self._window(size, stride, padding, dilation, False),
            activation,
            count(groups, "the number of groups"),
            bias,
            self._pair(output_padding, "the output padding", 0),
        )
        return self

    def upsample(
        self, factor: Sides, mode: Literal["nearest", "bilinear"] = "nearest", *, align_corners: bool = False
    ) -> Self:
        """Enlarges each side by a whole factor, as PyTorch's `Upsample` does."""
        if align_corners and mode != "bilinear":
            raise InputError(f'align_corners needs the mode "bilinear", not {mode!r}')
        self._builder.upsample(
            self._pair(factor, "the factor"), "aligned_bilinear" if align_corners else mode
        )
        return self

    def max_pool(
        self, size: Sides, *, stride: Sides = 0, padding: Padding = 0, dilation: Sides = 1, ceil: bool = False
    ) -> Self:
        """A stride of 0 is the window's size."""
        self._builder.max_pool(self._window(size, stride, padding, dilation, ceil))
        return self

    def average_pool(
        self,
        size: Sides,
        *,
        stride: Sides = 0,
        padding: Padding = 0,
        dilation: Sides = 1,
        ceil: bool = False,
        count_padding: bool = False,
    ) -> Self:
        self._builder.average_pool(self._window(size, stride, padding, dilation, ceil), count_padding)
        return self

    def global_max_pool(self) -> Self:
        self._builder.global_max_pool()
        return self

    def global_average_pool(self) -> Self:
        self._builder.global_average_pool()
        return self

    def activation(self, activation: str) -> Self:
        self._builder.activation(activation)
        return self

    def softmax(self, axis: Axis = "channels") -> Self:
        self._builder.softmax(axis)
        return self

    def log_softmax(self, axis: Axis = "channels") -> Self:
        self._builder.log_softmax(axis)
        return self

    def flatten(self) -> Self:
        self._builder.flatten()
        return self

    def reshape(self, shape: Sides, *, steps: int = 0) -> Self:
        """With `steps`, it gives a sequence, and `shape` is that of one step."""
        self._builder.reshape(_shape(shape), count(steps, "the number of steps"))
        self._has_signals |= _is_signal(shape)
        return self

    def rotate(self) -> Self:
        """Channels x height x width becomes height x width x channels."""
        self._builder.rotate()
        return self

    def dropout(self, rate: float) -> Self:
        self._builder.dropout(rate)
        return self

    def layer_norm(self, epsilon: float = 1e-5, axis: Axis | None = None) -> Self:
        """Standardises the whole row, with a factor and a shift for each channel.

        With an axis it standardises along that axis, with a factor and a shift for each place along it.
        """
        self._builder.normalize("layer_norm", epsilon, axis)
        return self

    def rms_norm(self, epsilon: float = 1e-5, axis: Axis | None = None) -> Self:
        """Like `layer_norm`, but it only divides by the root of the mean square, and has no shifts."""
        self._builder.normalize("rms_norm", epsilon, axis)
        return self

    def scale_shift(self) -> Self:
        self._builder.scale_shift()
        return self

    def scaling(self, subtract: ArrayLike, multiply: ArrayLike) -> Self:
        """Freezes (value - subtract) * multiply for each channel."""
        lists = [_arrays.numeric(values, "the scaling").ravel().tolist() for values in (subtract, multiply)]
        self._builder.scaling(*lists)
        return self

    def select(self, places: Iterable[int], axis: Axis = "channels") -> Self:
        """Takes these places along an axis, counted from 0, in any order and as often as they are named."""
        self._builder.select([count(place, "a place") for place in places], axis)
        return self

    def reduce(self, how: Literal["sum", "mean", "max", "min"], axis: Axis | None = None) -> Self:
        """The axis stays, with a length of 1. By default it is a sequence's steps, or else the channels."""
        self._builder.reduce(how, axis)
        return self

    def hash_grid(
        self,
        levels: int = 16,
        features: int = 2,
        table: int = 2**15,
        base: float = 16,
        growth: float = 1.5,
        *,
        smooth: bool = False,
        inputs: Places = None,
    ) -> Self:
        """A multi-resolution hash grid of 1 to 4 coordinates in [0, 1].

        Like the next three, it encodes the places `inputs` of the row, or all. The others come last.
        """
        counts = count(levels, "the levels"), count(features, "the features"), count(table, "the table")
        self._builder.hash_grid(*counts, base, growth, bool(smooth), _encoded(inputs))
        return self

    def embedding(self, entries: int, features: int, *, inputs: Places = None) -> Self:
        """Looks each input up among the entries, by its number from 0. Any other value gives NaN."""
        self._builder.embedding(
            count(entries, "the entries"), count(features, "the features"), _encoded(inputs)
        )
        return self

    def frequencies(self, octaves: int, *, inputs: Places = None) -> Self:
        """The sine and the cosine of 2^k pi x, for each k below `octaves`."""
        self._builder.frequencies(count(octaves, "the octaves"), _encoded(inputs))
        return self

    def fourier(self, frequencies: int, scale: float = 1, *, inputs: Places = None) -> Self:
        """The sines of 2 pi x B, then the cosines. B is a frozen normal matrix with the spread `scale`."""
        self._builder.fourier(count(frequencies, "the frequencies"), scale, _encoded(inputs))
        return self

    def start(self, how: Start) -> Self:
        """Chooses the starting weights of the latest dense or convolution layer."""
        self._builder.start(how)
        return self

    def positive(self) -> Self:
        """Keeps the matrix of the latest dense or convolution layer from being negative, also in training."""
        self._builder.positive()
        return self

    def tie(self, name: str) -> Self:
        """Makes the latest layer that has weights use those of a named layer of the same kind and size."""
        self._builder.tie(name)
        return self

    def lstm(self, units: int, **how: Unpack[Recurrence]) -> Self:
        self._builder.lstm(count(units, "the number of units"), _recurrence(**how))
        return self

    def gru(self, units: int, **how: Unpack[Recurrence]) -> Self:
        self._builder.gru(count(units, "the number of units"), _recurrence(**how))
        return self

    def rnn(self, units: int, activation: str = "tanh", **how: Unpack[Recurrence]) -> Self:
        self._builder.rnn(count(units, "the number of units"), activation, _recurrence(**how))
        return self

    def scan(self, cell: Model, state: int, **how: Unpack[Recurrence]) -> Self:
        """`cell` maps [a step's values, state] to [the step's outputs, next state]. It is copied."""
        self._builder.scan(cell._network, count(state, "the size of the state"), _recurrence(**how))
        if cell.dtype == np.float64:
            self._dtype = cell.dtype
        return self

    def causal_convolution(
        self, filters: int, size: int, activation: str = "linear", *, dilation: int = 1, bias: bool = True
    ) -> Self:
        filters, size = count(filters, "the number of filters"), count(size, "the size")
        self._builder.causal_convolution(filters, size, activation, count(dilation, "the dilation"), bias)
        return self

    def attention(
        self, heads: int, *, causal: bool = False, mask: str | None = None, context: str | None = None
    ) -> Self:
        """Multi-head attention over the steps, as PyTorch's MultiheadAttention computes it.

        `mask` names a layer that is 0 for each key to hide. `context` names another sequence to attend to.
        """
        self._builder.attention(count(heads, "the number of heads"), causal, mask or "", context or "")
        return self

    def transformer(
        self,
        heads: int,
        inside: int,
        activation: str = "relu",
        *,
        causal: bool = False,
        mask: str | None = None,
        context: str | None = None,
    ) -> Self:
        """One layer of an encoder, as PyTorch's default TransformerEncoderLayer without dropout."""
        heads, inside = count(heads, "the number of heads"), count(inside, "the number of units")
        self._builder.transformer(heads, inside, activation, causal, mask or "", context or "")
        return self

    def matmul(self, name: str) -> Self:
        """The matrix product with the named layer. Each channel of the two is a matrix of height x width."""
        self._builder.matmul(name)
        return self

    def delay(self, steps: int = 1) -> Self:
        self._builder.delay(count(steps, "the number of steps"))
        return self

    def last(self) -> Self:
        self._builder.last()
        return self

    def first(self) -> Self:
        self._builder.first()
        return self

    def name(self, name: str) -> Self:
        """Names the current layer, for the calls below. The input is named "input"."""
        self._builder.name(name)
        return self

    def branch(self, name: str) -> Self:
        """Makes a named layer the current one."""
        self._builder.branch(name)
        return self

    def add(self, name: str) -> Self:
        self._builder.add(name)
        return self

    def multiply(self, name: str) -> Self:
        self._builder.multiply(name)
        return self

    def concat(self, name: str) -> Self:
        """The current layer's channels, then the named layer's."""
        self._builder.concat(name)
        return self

    def formula(self, formula: str) -> Self:
        """An element-wise formula in the names of layers, such as "x * (1 - x) * u".

        Unless a layer has that name, x is the current layer. A side of 1 is repeated to fit the other layers.
        """
        self._builder.formula(formula)
        return self

    @fork_checked
    def build(self, *, dtype: DTypeLike | None = None, seed: int = 1, start: Start = "auto") -> Model:
        """By default in float32, or after `Model.up_to` in that model's type."""
        latest = self._chain()[-1]
        if any(statement() is not None for statement in latest._statements):
            raise _entangled()
        self._leave_sources()
        dtype = latest._dtype if dtype is None else dtype
        return Model(latest._builder.build(is_float64(dtype), count(seed, "the seed"), start))
