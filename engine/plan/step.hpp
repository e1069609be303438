#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "expr/graph.hpp"
#include "network/geometry.hpp"

namespace flatnet {

/// No slot, or no weights.
inline constexpr std::size_t none = std::numeric_limits<std::size_t>::max();

/// What a back end must be able to run. Images are stored pixel by pixel here, with the channels together.
/// The comments give the slots that a step reads, then those that it writes.
enum class StepKind : std::uint8_t {
  load_inputs,        ///< -> x
  load_targets,       ///< -> targets
  store_outputs,      ///< y ->
  store_derivatives,  ///< d -> ; `to` is the step between its values, and its offset for each direction
  seed,               ///< -> a row of zeros with a 1 at the direction at hand
  transfer,           ///< x -> the same values on the other of the host and the device
  map,                ///< the inputs of `program` -> y
  product,            ///< x, b, c -> y = program(x * weights + bias, b, c), optionally the sums
  product_backward,   ///< dy, b, c -> dx = program(dy * transposed weights, b, c)
  product_gradient,   ///< x, dy -> adds to the gradient at `weights`
  channel_affine,     ///< x -> (x - subtract) * weights + bias; any of the three may be absent
  channel_sums,       ///< dy, optionally x -> adds each channel's sum of dy * x to the gradient at `weights`
  transpose,          ///< [outer][length] -> [length][outer]
  copy_columns,       ///< `outer` runs of `length` values, from `from` to `to`
  softmax,            ///< x -> y, along `length`
  softmax_backward,   ///< dy, y -> dx
  log_softmax,        ///< x -> y, along `length`
  log_softmax_backward,   ///< dy, y -> dx
  standardize,            ///< x -> y over the whole row, 1 / spread
  standardize_backward,   ///< dy, y, 1 / spread -> dx
  dropout,                ///< x -> y, which is also dy -> dx
  max_pool,               ///< x -> program(max), and optionally each window's winning tap
  max_pool_backward,      ///< dy, winners -> dx
  average_pool,           ///< x -> y
  average_pool_backward,  ///< dy -> dx
  loss,                   ///< prediction, targets -> delta; `subtract` and `weights` are the output scaling
  weigh_rows,             ///< delta, each row's weight -> their product; it scales the rows' losses too
};

/// A row seen as [outer][length][inner]. Steps on channels have a pixel for each outer and `length` channels.
struct Lines {
  std::size_t outer = 1;
  std::size_t length = 0;
  std::size_t inner = 1;

  [[nodiscard]] std::size_t size() const { return outer * length * inner; }
};

/// Where each run of a `copy_columns` lies.
struct Runs {
  std::size_t stride = 0;
  std::size_t offset = 0;
};

struct Step {
  StepKind kind = StepKind::map;
  std::array<std::size_t, 3> in{none, none, none};
  std::array<std::size_t, 2> out{none, none};
  Lines lines{};
  Geometry geometry{};
  expr::Program program{};
  std::size_t subtract = none;  ///< These three are places in the flat weight array.
  std::size_t weights = none;
  std::size_t bias = none;
  Runs from{};
  Runs to{};
  double number = 0;  ///< Dropout's rate, the epsilon of `standardize`, or Huber's delta.
  bool count_padding = false;
  Loss loss = Loss::mean_squared;
  std::size_t layer = 0;
  std::size_t stage = 0;
  std::size_t slices = 1;  ///< On the layered path, the gradient copies over which it spreads its rows.
  bool clblast = false;
  bool blocked = false;  ///< On the host, it packs a block of weights at a time, as a general product does.
  bool on_host = false;
  bool repeated = false;  ///< It runs once for each direction of a Jacobian.
  bool by_row = false;  ///< In a fused tile, a run of such steps takes each row through all of them in turn.
  std::array<std::size_t, 3> in_widths{};  ///< Values in a row of each slot, as this step uses it.
  std::array<std::size_t, 2> out_widths{};

  [[nodiscard]] bool adds_to_gradient() const {
    return kind == StepKind::product_gradient || kind == StepKind::channel_sums;
  }
  /// The weights whose gradient it adds to.
  [[nodiscard]] Range gradient_range() const {
    return {weights, kind == StepKind::channel_sums ? lines.length : geometry.fan_in() * geometry.filters};
  }
  [[nodiscard]] bool is_product() const {
    return kind >= StepKind::product && kind <= StepKind::product_gradient;
  }
  [[nodiscard]] bool slides() const { return is_pool() || (is_product() && !geometry.is_dense()); }
  [[nodiscard]] std::size_t widest_row() const {
    return std::max({in_widths[0], in_widths[1], out_widths[0]});
  }
  /// A row's work, in about the time that touching one value takes.
  [[nodiscard]] std::size_t row_work() const {
    return is_product() ? geometry.output().size() * geometry.fan_in() / 8 : widest_row();
  }
  [[nodiscard]] bool is_pool() const {
    return kind >= StepKind::max_pool && kind <= StepKind::average_pool_backward;
  }
};

}  // namespace flatnet
