#pragma once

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
struct Lines {
  std::size_t outer = 1;
  std::size_t length = 1;
  std::size_t inner = 1;

  [[nodiscard]] std::size_t size() const { return outer * length * inner; }
  [[nodiscard]] std::size_t count() const { return outer * inner; }
  auto operator<=>(const Lines&) const = default;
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
};

/// Gives each cell of a line the operand's one value for that line.
struct Broadcast {
  Lines lines;
};

/// One value for each line of its operand. A NaN reaches the result.
struct Reduction {
  enum class Kind : std::uint8_t { sum, max };
  Kind kind = Kind::sum;
  Lines lines;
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
  Lines from;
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

using Primitive = std::variant<Load, Scalar, Parameter, Mask, Store, Accumulate, Map, Broadcast, Reduction,
                               Transpose, Copy, Gather, Contract, Pool>;

}  // namespace flatnet::ir
