// A network as plain data: its layers, their shapes, and one flat array of all the weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <string>
#include "flatnet/activation.hpp"
#include "flatnet/types.hpp"
#include "flatnet/window.hpp"

namespace flatnet {

/// The comment on a kind that has weights gives their layout.
enum class LayerKind : std::uint8_t {
  input,
  dense,  ///< [input][unit], then the biases.
  activation,
  add,     ///< The element-wise sum of layers of one shape.
  concat,  ///< Joins along the channels.
  softmax,
  scaling,      ///< Frozen: what to subtract from each channel, then what to multiply by.
  scale_shift,  ///< A factor for each channel, then a shift for each.
  layer_norm,   ///< Standardises the row, or along `Layer::norm_axis`. Its factors, then its shifts.
  dropout,
  flatten,
  convolution,  ///< [window row][window column][channel of the group][filter], then the biases.
  max_pool,
  average_pool,
  multiply,  ///< The element-wise product of layers of one shape.
  reshape,   ///< The same values in the same order, as `Layer::shape`.
  rotate,    ///< Channels x height x width becomes height x width x channels.
  log_softmax,
  formula,      ///< An element-wise formula of several layers, whose axes of length 1 are broadcast.
  select,       ///< Some places along an axis, in any order.
  reduce,       ///< One value for all the places along an axis.
  rms_norm,     ///< Divides by the root of the mean square, over the same values. It has only factors.
  hash_grid,    ///< [level][entry][feature].
  embedding,    ///< [entry][feature].
  frequencies,  ///< The sine and cosine of 2^k π x.
  fourier,      ///< Frozen: [input][frequency].
  matmul,       ///< From [batch][row][k] and [batch][k][column], it gives `Layer::shape` as batches x rows x
                ///< columns.
  // These six work across the steps of a sequence. All the others work on each step by itself.
  state,      ///< The layer `next`, one step earlier. It starts at its source, or at 0 if that is a sequence.
  delay,      ///< Its source, `steps` steps earlier, or 0 before the sequence began.
  last_step,  ///< Its source at the last step, or with `reverse` at the first.
  join_steps,   ///< The same values as no sequence, but with a channel for each step.
  split_steps,  ///< The same values as a sequence of `steps` flat steps.
  /// From sequences of queries, keys and values, with `groups` heads. The scores are multiplied by `scale`. A
  /// fourth source is added to them, as [key], [query][key] or [head][query][key]. A query that sees no key
  /// gives 0.
  attention,
  // These two enlarge an image.
  transposed_convolution,  ///< [channel of the group][window row][window column][filter], then the biases.
  upsample,
};

/// A multi-resolution hash grid, as tiny-cuda-nn defines it. Level l has the scale `base` * `growth`^l - 1.
struct HashGrid {
  std::size_t levels = 16;
  std::size_t features = 2;   ///< Of each entry.
  std::size_t table = 32768;  ///< The most entries in a level.
  double base = 16;
  double growth = 1.5;
  bool smooth = false;  ///< It blends the corners by smoothstep, not linearly.

  bool operator==(const HashGrid&) const = default;
};

/// The axis along which a layer works, such as that along which a softmax sums to 1.
enum class Axis : std::uint8_t { channels, height, width };

enum class Reduce : std::uint8_t { sum, mean, max, min };

/// How `upsample` fills in the new pixels. `bilinear` lines up the outer edges of the two images, and
/// `aligned_bilinear` the centres of their corner pixels, as PyTorch's `align_corners` does.
enum class Interpolation : std::uint8_t { nearest, bilinear, aligned_bilinear };

/// A layer's kind, the earlier layers that it reads, and its attributes. A kind ignores those it has no use
/// for.
struct Layer {
  LayerKind kind = LayerKind::input;
  std::vector<std::size_t> sources{};  ///< Several for `add`, `multiply`, `concat` and `formula`.
  std::size_t units = 0;               ///< Units of a dense layer, filters of a convolution.
  bool bias = true;
  Activation activation{};  ///< Of a dense, convolution or activation layer. Softmax is a kind instead.
  Window window{};
  std::size_t groups = 1;      ///< Of a convolution. It divides both the channels and the filters.
  bool count_padding = false;  ///< Whether padding counts in the divisor of an average pool.
  Axis axis = Axis::channels;
  double rate = 0;        ///< The share of values that dropout zeroes.
  double epsilon = 1e-5;  ///< What a normalisation adds before it takes the root.
  /// A normalisation works along this axis, and has weights for each place along it. Without an axis it works
  /// on the whole row, and has weights for each channel.
  std::optional<Axis> norm_axis{};
  Shape shape{};                      ///< The result of `reshape`.
  Activation formula{};               ///< Of a formula layer: its text and any parameters.
  std::vector<std::string> names{};   ///< What the formula calls each source.
  std::vector<std::size_t> places{};  ///< The positions that `select` or an encoding takes, counted from 0.
  Reduce reduce = Reduce::sum;
  bool frozen = false;  ///< Training leaves its weights as they are.
  HashGrid grid{};
  std::size_t entries = 0;   ///< Of an embedding.
  std::size_t features = 0;  ///< The size of an embedding's entry, or the number of frequencies.
  double scale = 1;          ///< The standard deviation with which Fourier frequencies are drawn.
  /// An earlier layer whose weights this one uses, in place of its own; or 0. Both must be alike but for
  /// their sources and activations.
  std::size_t tied = 0;
  /// How far a delay looks back, or the length of the sequence that a layer makes of a source without steps.
  std::size_t steps = 0;
  std::size_t next = 0;     ///< The later layer that a state remembers. Its steps have the state's `shape`.
  bool reverse = false;     ///< The steps are taken from the last to the first.
  Pair output_padding = 0;  ///< What a transposed convolution adds below its result and to the right of it.
  Pair factor = 1;          ///< How many times `upsample` enlarges each side.
  Interpolation interpolation = Interpolation::nearest;
  bool causal = false;  ///< In attention, query i sees only the keys up to i.
  /// The matrix of a dense or convolution layer has no negative weight, and training keeps it so. The biases
  /// are free.
  bool positive = false;

  bool operator==(const Layer&) const = default;
};

/// A network as arrays. All but `weights` have an entry for each layer: layer 0 is the input, the last is the
/// output. The two index arrays have one more entry, the total.
struct FlatNetwork {
  DType precision = DType::f32;
  std::vector<Layer> layers;
  std::vector<Shape> layer_shapes;
  std::vector<std::uint32_t> layer_counts;       ///< Values that the layer gives for one row.
  std::vector<std::uint32_t> layer_feed_counts;  ///< Values that its sources feed into it.
  std::vector<std::uint32_t> layer_index;        ///< Where its values start in a row of all layers' values.
  std::vector<std::uint32_t> weight_index;       ///< Where its weights start.
  std::vector<double> weights;                   ///< Each is exact in `precision`.
};

}  // namespace flatnet
