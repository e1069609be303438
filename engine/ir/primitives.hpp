#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <variant>
#include <vector>

#include "expr/graph.hpp"
#include "ir/geometry.hpp"

/// The few operations that every layer, loss and derivative is made of. A value is one row of numbers, and
/// all rows are treated alike. Images are stored pixel by pixel, with each pixel's channels together.
namespace flatnet::ir {

/// A row seen as [outer][length][inner]. A line is the `length` cells that share an outer and an inner index.
struct AxisView {
  std::size_t outer = 1;
  std::size_t length = 1;
  std::size_t inner = 1;

  [[nodiscard]] std::size_t size() const { return outer * length * inner; }
  [[nodiscard]] std::size_t count() const { return outer * inner; }
  auto operator<=>(const AxisView&) const = default;
};

/// Where each of some runs of cells starts.
struct Runs {
  std::size_t stride = 0;
  std::size_t offset = 0;
};

/// Rows from the job. A Jacobian's direction is a row of zeros with a single 1.
struct Load {
  enum class Port : std::uint8_t { inputs, targets, direction };
  Port port = Port::inputs;
};

/// One of the job's numbers, in every cell.
struct Scalar {
  enum class Name : std::uint8_t { loss_scale, report_scale };
  Name name = Name::loss_scale;
};

/// Some of the flat weights, repeated to fill the row.
struct Parameter {
  Range weights;
  bool trainable = true;
};

/// The same numbers in every row. Without any, each cell holds its own place, counted from 0.
struct Constant {
  std::vector<double> values{};
};

/// Random factors for dropout: 0 at this rate, and otherwise 1 / (1 - rate).
struct Mask {
  std::size_t layer = 0;
  double rate = 0;
  std::size_t pixels = 1;
  std::size_t channels = 1;
};

/// Hands its operand to the job. The losses are two operands: as trained on, and in the targets' units.
struct Store {
  enum class Port : std::uint8_t { outputs, derivatives, losses };
  Port port = Port::outputs;
  Runs to{1, 0};  ///< Of derivatives: the step between a row's cells, and the offset for each direction.
};

/// Sums its operand over all rows into the gradient of some weights. It is the transpose of `Parameter`.
struct Accumulate {
  Range weights;
};

/// A formula of its operands' cells.
struct Map {
  expr::Program program;
  bool differentiable = true;
  /// A later map chooses whether to use its result. Where that map does not, the change that comes back is 0,
  /// and stays 0 even if the slope here is infinite or NaN.
  bool guarded = false;
};

/// Gives each cell of a line the operand's one value for that line.
struct Broadcast {
  AxisView axis;
};

/// One value for each line of its operand. A NaN reaches the result.
struct Reduction {
  enum class Kind : std::uint8_t { sum, max };
  Kind kind = Kind::sum;
  AxisView axis;
};

/// [outer][length] becomes [length][outer].
struct Transpose {
  std::size_t outer = 1;
  std::size_t length = 1;
};

/// `runs` stretches of `length` cells.
struct Piece {
  std::size_t runs = 1;
  std::size_t length = 0;
  Runs from{};
  Runs to{};
};

/// Takes one piece from each operand. The cells that no piece covers are 0.
struct Copy {
  std::vector<Piece> pieces;
};

/// Place j of a result's line is the sum of the places `sources[starts[j]]` up to `sources[starts[j + 1]]` of
/// the operand's line.
struct Gather {
  AxisView from;
  std::vector<std::uint32_t> starts;
  std::vector<std::uint32_t> sources;

  [[nodiscard]] std::size_t length() const { return starts.size() - 1; }
};

/// A dense product or a convolution with the weights W.
struct Contract {
  enum class Role : std::uint8_t {
    forward,     ///< x W
    transposed,  ///< dy Wᵀ
    gradient,    ///< Adds xᵀ dy to the gradient of W.
  };
  Role role = Role::forward;
  Geometry geometry;
  std::size_t weights = 0;  ///< Where W starts in the flat array.
  bool trainable = true;

  [[nodiscard]] Range weight_range() const { return {weights, geometry.fan_in() * geometry.filters}; }
};

struct Pool {
  enum class Role : std::uint8_t {
    max,
    winners,  ///< Of the max pool that is its operand: each window's first winning tap.
    pick,     ///< From values and winners, the value at each window's winning tap.
    pick_transposed,
    average,
    average_transposed,
  };
  Role role = Role::max;
  Geometry geometry;
  bool count_padding = false;
};

/// The entries at the corners of a cell in each level of a grid, as [corner][level]. There is an operand for
/// each axis, with each level's cell along it. Bit a of a corner's number says that it lies one further along
/// axis a.
struct Corners {
  /// A cell beyond this on either side is taken for the last, and NaN for the first.
  static constexpr double farthest_cell = 0x1p30;
  static constexpr std::size_t most_axes = 4;

  /// An entry is the sum, or the XOR, of the coordinates times their strides, in 32 bits and modulo
  /// `entries`.
  struct Level {
    std::array<std::uint32_t, most_axes> strides{};
    std::uint32_t entries = 0;
    bool hashed = false;
  };
  std::vector<Level> levels;
};

/// Weighted sums of a table's entries. Indexes and factors are [term][bag], and sums are [bag][feature]. An
/// index outside the bag's part of the table gives NaN, and adds nothing to the gradient.
struct Lookup {
  enum class Role : std::uint8_t {
    gather,    ///< From indexes and factors, the sums.
    products,  ///< From indexes and the sums' deltas, the factors' deltas.
    scatter,   ///< From indexes, factors and the sums' deltas, it adds to the gradient of the table.
  };
  Role role = Role::gather;
  std::size_t weights = 0;  ///< Where the table starts in the flat array, as [entry][feature].
  std::size_t features = 1;
  std::vector<Range> parts;  ///< The entries of each bag, or one part for all.
  std::size_t bags = 1;
  std::size_t bag_size = 1;  ///< With 0, the job's sparse rows take the place of the indexes and the factors.
  bool trainable = true;

  [[nodiscard]] bool reads_sparse_rows() const { return bag_size == 0; }
  [[nodiscard]] Range part_of(std::size_t bag) const { return parts[parts.size() == 1 ? 0 : bag]; }
  [[nodiscard]] std::size_t entries() const { return parts.back().start + parts.back().count; }
};

using Primitive = std::variant<Load, Scalar, Parameter, Constant, Mask, Store, Accumulate, Map, Broadcast,
                               Reduction, Transpose, Copy, Gather, Contract, Pool, Corners, Lookup>;

/// The primitives that have no operand or no result, so that no derivative passes through them.
template <class Kind>
concept Terminal = std::same_as<Kind, Load> || std::same_as<Kind, Scalar> || std::same_as<Kind, Parameter> ||
                   std::same_as<Kind, Constant> || std::same_as<Kind, Mask> || std::same_as<Kind, Store> ||
                   std::same_as<Kind, Accumulate>;

}  // namespace flatnet::ir
