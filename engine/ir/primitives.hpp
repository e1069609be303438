// The primitives: the few operations that every layer, loss and derivative is built from. A network becomes a
// graph of them (graph.hpp), derivatives.hpp differentiates that graph, and the back ends run what the
// planner makes of it. So a new layer needs no kernel and no derivative of its own.
// `flatnet inspect MODEL --graph` prints a model's graph.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <variant>
#include <vector>

#include "core/basics.hpp"
#include "expr/graph.hpp"
#include "ir/geometry.hpp"

/// A graph describes the work on one row of a batch, so it has no batch axis. Each node's value is a flat row
/// of elements, and a primitive that needs a shape carries it as an attribute. An image is stored pixel by
/// pixel, with each pixel's channels together.
///
/// Weights are not operands: a primitive names a range of the network's one flat array of weights. The "job"
/// is what one call gives the back end: its inputs and targets, and the places for its results. A "delta" is
/// the derivative of the loss by a value. A "role" picks between an operation and the forms that its
/// derivatives take, so that differentiating a primitive needs no new primitive.
namespace flatnet::ir {

/// Views a row as [outer][length][inner], in order to work along the middle axis. A slice is the `length`
/// elements that share an outer and an inner index. For example, an image of 10 pixels with 3 channels is
/// {10, 3, 1} along its channels, which gives 10 slices, and {1, 10, 3} along its pixels, which gives 3.
struct AxisView {
  std::size_t outer = 1;
  std::size_t length = 1;
  std::size_t inner = 1;

  [[nodiscard]] std::size_t size() const { return outer * length * inner; }
  /// Returns the number of slices.
  [[nodiscard]] std::size_t count() const { return outer * inner; }
  auto operator<=>(const AxisView&) const = default;
};

/// Places evenly spaced runs of elements in a row: run k starts at `offset + k * stride`.
struct Runs {
  std::size_t stride = 0;
  std::size_t offset = 0;
  std::size_t per_step = 0;  ///< In a loop over a sequence, what each step adds to `offset`.
};

/// Reads a row of the job's inputs or targets. A Jacobian is computed in one pass for each direction, and
/// `direction` is the one-hot row that says which pass this is.
struct Load {
  enum class Port : std::uint8_t { inputs, targets, direction };
  Port port = Port::inputs;
};

/// Fills a row with a number that the job gives at run time. `loss_scale` is the factor that turns the sum of
/// the losses into their mean, and starts the backward pass. `report_scale` multiplies the targets' units in
/// the loss that is reported.
struct Scalar {
  enum class Name : std::uint8_t { loss_scale, report_scale };
  Name name = Name::loss_scale;
};

/// Reads a range of the weights, and repeats it to fill the row. This is how one bias for each channel covers
/// all the pixels of an image.
struct Parameter {
  Range weights;
  bool trainable = true;
};

/// Gives the same numbers in every row. With no `values`, it gives 0, 1, 2 and so on.
struct Constant {
  std::vector<double> values{};
};

/// Gives dropout's random factors: 0 with the probability `rate`, and otherwise 1 / (1 - rate).
struct Mask {
  std::size_t layer = 0;  ///< Part of the random numbers' key, so that each dropout layer has its own mask.
  double rate = 0;
  std::size_t pixels = 1;
  std::size_t channels = 1;
};

/// Writes its operand to one of the job's results, and has no value itself. `losses` takes two operands: the
/// row's loss as it is trained on, and the same loss in the targets' units.
struct Store {
  enum class Port : std::uint8_t { outputs, derivatives, losses };
  Port port = Port::outputs;
  Runs to{1, 0};  ///< For `derivatives`: element i of direction d goes to `d * offset + i * stride`.
};

/// Adds its operand, summed over all rows, to the gradient of a range of weights. It is the derivative of
/// `Parameter` in reverse mode, and has no value itself.
struct Accumulate {
  Range weights;
};

/// Computes an element-wise formula, such as an activation. Operand k is the program's input k, and every
/// operand has the width of the result.
struct Map {
  expr::Program program;
  bool differentiable = true;  ///< If false, the map is detached: its derivative counts as 0.
  /// A later map chooses whether to use this map's result. Where it does not, the delta that comes back is 0,
  /// and a guarded map keeps it 0 even if its own slope is infinite or NaN.
  bool guarded = false;
};

/// Repeats each element of its operand along an axis, so that the element fills one slice of the result.
struct Broadcast {
  AxisView axis;
};

/// Reduces each slice of its operand to one element. A slice that contains NaN gives NaN.
struct Reduction {
  enum class Kind : std::uint8_t { sum, max };
  Kind kind = Kind::sum;
  AxisView axis;
};

/// Reorders a row from [outer][length] to [length][outer].
struct Transpose {
  std::size_t outer = 1;
  std::size_t length = 1;
};

/// The part of a `Copy` that comes from one operand: `runs` runs of `length` consecutive elements each.
struct Piece {
  std::size_t runs = 1;
  std::size_t length = 0;
  Runs from{};
  Runs to{};
};

/// Copies piece k from operand k into the result. It serves to cut rows and to concatenate them. The elements
/// that no piece covers are 0.
struct Copy {
  std::vector<Piece> pieces;
};

/// Selects elements along an axis, by a fixed list. Element j of a result's slice is the sum of the elements
/// `sources[k]` of the operand's slice, for k from `starts[j]` up to, but not including, `starts[j + 1]`. A
/// plain selection has one source for each element. Its derivative needs the sums.
struct Gather {
  AxisView from;
  std::vector<std::uint32_t> starts;
  std::vector<std::uint32_t> sources;
  std::vector<double> factors{};  ///< Empty, or what each source is multiplied by. None is negative.

  /// Returns the length of the result's slices.
  [[nodiscard]] std::size_t length() const { return starts.size() - 1; }
  /// Returns the gather that hands each element back to its sources.
  [[nodiscard]] Gather transposed() const;
};

/// A matrix product or a convolution with the weights W, without a bias. Below, x is the layer's input and dy
/// is the delta of its output.
struct Contract {
  enum class Role : std::uint8_t {
    forward,     ///< From x, it gives x W.
    transposed,  ///< From dy, it gives dy Wᵀ, which is the delta of x.
    gradient,    ///< From x and dy, it adds xᵀ dy to the gradient of W. It has no value.
  };
  Role role = Role::forward;
  Geometry geometry;
  std::size_t weights = 0;  ///< Where W starts in the flat array.
  bool trainable = true;

  [[nodiscard]] Range weight_range() const { return {weights, geometry.fan_in() * geometry.filters}; }
};

/// Multiplies the matrices in two computed values: y[n][i][j] is the sum over k of a[n][i][k] * b[n][k][j].
/// Strides place the elements, so the heads of attention need not be moved apart. The operands' deltas are
/// again such products. In a graph, the columns of b and of y lie side by side, which `Graph::matmul` sees
/// to.
struct MatMul {
  struct Strides {
    std::size_t batch = 0;
    std::size_t row = 0;
    std::size_t column = 0;

    [[nodiscard]] Strides swapped() const { return {batch, column, row}; }
  };
  std::size_t batches = 1;
  std::size_t rows = 1;
  std::size_t columns = 1;
  std::size_t depth = 1;
  Strides left{};
  Strides right{};
  Strides result{};

  [[nodiscard]] std::size_t products() const { return batches * rows * columns * depth; }
};

/// Pools each channel of an image over a sliding window. A "tap" is one position within the window.
struct Pool {
  enum class Role : std::uint8_t {
    max,                 ///< Gives the largest value in each window.
    winners,             ///< From a max pool, it gives the number of each window's first winning tap.
    pick,                ///< From an image and the winners, it gives the value at each winning tap.
    pick_transposed,     ///< From deltas and the winners, it adds each delta to its winning tap.
    average,             ///< Gives the mean of each window.
    average_transposed,  ///< Shares each delta equally among the taps of its window.
  };
  Role role = Role::max;
  Geometry geometry;
  bool count_padding = false;  ///< Whether the taps that land on padding count in an average's divisor.
};

/// For a hash grid: finds the corners of the grid cell around a point in each level, and gives the indexes of
/// their entries as [corner][level]. Operand a holds, for each level, the cell's integer coordinate along
/// axis a. Bit a of a corner's number is 1 if the corner lies on the cell's far side along axis a.
struct Corners {
  /// A coordinate is clamped to plus or minus this limit. NaN counts as the lowest coordinate.
  static constexpr double farthest_cell = 0x1p30;
  static constexpr std::size_t most_axes = 4;

  /// A corner's index is the sum of its coordinates times their strides, or their XOR if the level is
  /// `hashed`. The index is computed in 32 bits, and then taken modulo `entries`.
  struct Level {
    std::array<std::uint32_t, most_axes> strides{};
    std::uint32_t entries = 0;
    bool hashed = false;
  };
  std::vector<Level> levels;
};

/// Weighted sums of entries that are chosen by index, like PyTorch's EmbeddingBag. An entry is `features`
/// consecutive weights. Each of a row's `bags` bags sums `bag_size` entries, each times its own factor. An
/// embedding has a bag of one entry for each input, and a hash grid has a bag of corners for each level.
///
/// Indexes and factors are [member of the bag][bag], and sums are [bag][feature]. An index counts from the
/// start of its bag's part. One outside that part gives NaN, and adds nothing to the gradient.
struct Lookup {
  enum class Role : std::uint8_t {
    gather,    ///< From indexes and factors, it gives the sums.
    products,  ///< From indexes and the sums' deltas, it gives the factors' deltas.
    scatter,   ///< From indexes, factors and the sums' deltas, it adds to the entries' gradient.
  };
  Role role = Role::gather;
  std::size_t weights = 0;  ///< Where the entries start in the flat array, as [entry][feature].
  std::size_t features = 1;
  std::vector<Range> parts;  ///< The entries that each bag may read, or one range that all bags share.
  std::size_t bags = 1;
  std::size_t bag_size = 1;  ///< With 0, the job's sparse rows supply the indexes and the factors.
  bool trainable = true;

  [[nodiscard]] bool reads_sparse_rows() const { return bag_size == 0; }
  [[nodiscard]] Range part_of(std::size_t bag) const { return parts[parts.size() == 1 ? 0 : bag]; }
  [[nodiscard]] std::size_t entries() const { return parts.back().start + parts.back().count; }
};

/// The primitive of time. Any node may have a value at each step of a sequence, and computes it from its
/// operands' values at the same step. A scan enters such a sequence, leaves it, or looks one step back. The
/// body of a recurrence is thus an ordinary part of the graph, which schedule/loops.cpp puts into a loop.
struct Scan {
  enum class Role : std::uint8_t {
    each_step,  ///< From a row of [step][element], the elements of each step.
    all_steps,  ///< The reverse: the row of its operand's values at all the steps.
    previous,   ///< The value of `next` one step earlier. At the first step it is its operand, or else 0.
    last,       ///< Its operand's value at the last step.
    carry,      ///< Only in a planned loop: overwrites operand 1, a `previous` value, with operand 0.
  };
  /// Which steps count as earlier. A plain sum over the steps may take them in `any` order.
  enum class Order : std::uint8_t { forward, backward, any };
  Role role = Role::each_step;
  std::size_t steps = 1;
  Order order = Order::any;
  /// The only edge of a graph that leads to a later node. Without it, `previous` is 0 after the first step.
  std::size_t next = none;
};

/// Gives the value that its operand had `lag` rows earlier. It is only for a stream on the host, whose rows
/// are the steps in time. The earlier values are in the job's past, which network/delay_lines.hpp lays out.
struct Delay {
  std::size_t present = 0;  ///< Where the first row's first element is in the past. The next row follows it.
  std::size_t pitch = 0;    ///< The distance between two elements of one row.
  std::size_t lag = 0;
  /// Whether it writes its operand to the past. A delay of a delay only reads further back in the same line.
  bool remembers = true;
};

/// Code that visits a primitive has a function for each alternative, so a new one does not compile until it
/// is differentiated, printed and planned.
using Primitive =
    std::variant<Load, Scalar, Parameter, Constant, Mask, Store, Accumulate, Map, Broadcast, Reduction,
                 Transpose, Copy, Gather, Contract, MatMul, Pool, Corners, Lookup, Scan, Delay>;

/// The primitives that no derivative passes through. They have no operand or no result, or only serve
/// streams.
template <class Kind>
concept Terminal = std::same_as<Kind, Load> || std::same_as<Kind, Scalar> || std::same_as<Kind, Parameter> ||
                   std::same_as<Kind, Constant> || std::same_as<Kind, Mask> || std::same_as<Kind, Store> ||
                   std::same_as<Kind, Accumulate> || std::same_as<Kind, Delay>;

}  // namespace flatnet::ir
