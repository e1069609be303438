#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "device/backend.hpp"
#include "host/formula.hpp"
#include "host/sum_order.hpp"
#include "schedule/step.hpp"

/// The SIMD kernels. Each runs on the calling thread, in the best instruction set that the processor has.
namespace flatnet::host {

/// A kernel's arguments for either element type. A `std::variant` would pass through memory, and stall each
/// call until the last kernel's stores were done.
template <template <class> class Arguments>
struct Typed {
  const Arguments<float>* of_float = nullptr;
  const Arguments<double>* of_double = nullptr;

  Typed(const Arguments<float>* arguments) : of_float(arguments) {}
  Typed(const Arguments<double>* arguments) : of_double(arguments) {}

  template <class Kernel>
  void pass_to(const Kernel& kernel) const {
    if (of_float != nullptr) return kernel(of_float);
    kernel(of_double);
  }
};

// simd/product.cpp

struct VectorSizes {
  std::size_t lanes;
  std::size_t panel;  ///< The columns of the widest register tile.
  const char* instruction_set;
};

VectorSizes vector_sizes(DType type);

/// The formulas that the portable product applies by itself. The others take a pass of their own.
enum class Epilogue : std::uint8_t { none, relu, relu_backward, other };

/// c = epilogue(alpha * (bias + a * b) + beta * c). The sum runs over segments, each `depth` long, so that a
/// convolution reads its windows in place: a's element is a[row's offset + segment + k * a_depth_step].
template <class T>
struct Product {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t depth = 0;
  const T* a = nullptr;
  std::size_t a_row_step = 0;
  std::size_t a_depth_step = 1;
  const std::uint32_t* a_rows = nullptr;      ///< Offsets in place of `a_row_step`.
  std::span<const std::uint32_t> segments{};  ///< Empty for one segment at 0.
  const T* b = nullptr;
  std::size_t b_stride = 0;  ///< 0 if b is packed. Otherwise it is read up to a vector past each row's end.
  T* c = nullptr;
  std::size_t c_row_step = 0;
  const std::uint32_t* c_rows = nullptr;  ///< Offsets in place of `c_row_step`.
  const T* bias = nullptr;
  const T* row_bias = nullptr;  ///< In place of `bias`, one for each row.
  T alpha = 1;
  T beta = 0;
  Epilogue epilogue = Epilogue::none;  ///< `relu_backward` reads y where `c` has its values.
  const T* y = nullptr;
};

void multiply(Typed<Product> product);

/// Copies a matrix into panels of [depth][panel], the last padded with zeros to whole vectors.
template <class T>
struct Packing {
  const T* source = nullptr;
  std::size_t depth = 0;
  std::size_t columns = 0;
  std::size_t depth_step = 0;
  std::size_t column_step = 1;
  T* packed = nullptr;
};

void pack(Typed<Packing> packing);

template <class T>
struct Transposition {
  const T* from = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t from_stride = 0;
  T* to = nullptr;
  std::size_t to_stride = 0;
};

void transpose(Typed<Transposition> transposition);

// simd/cells.cpp

template <class T>
struct Cells {
  struct Input {
    enum class Access : std::uint8_t { cell, single, line, channel };
    const T* data;
    Access access;
    std::size_t channels;  ///< Their values follow one another, each for `channel_run` cells.
  };
  const Formula* formula = nullptr;
  std::span<const Input> inputs{};
  std::span<const double> scalars{};
  T* const* outputs = nullptr;  ///< Each may be one of the inputs.
  ir::AxisView axis{};          ///< One line of all the cells, unless some are broadcast or reduced.
  bool stream = false;          ///< The output is too large for any cache, so writes go around them.
  std::size_t channel_run = 1;  ///< 1, or whole vectors.
  ir::AxisView row_axis{};      ///< Those of one row, which decide the `SumOrder`.
};

void evaluate(Typed<Cells> cells);

// simd/adam.cpp

/// Does all of an `Update` by Adam's rule for these weights, in one pass.
void run_adam(const Update& update, Range part);
/// The same for some blocks of tables, where it leaves a weight alone if its gradient is 0.
void run_adam_on_blocks(const Update& update, std::span<const std::uint32_t> blocks);

/// Some rows of a step's slots.
template <class T>
struct StepRows {
  const Step* step = nullptr;
  const T* const* in = nullptr;
  T* const* out = nullptr;
  std::size_t rows = 0;
  const T* weights = nullptr;
  T* gradient = nullptr;
  const Job* job = nullptr;
  std::size_t first = 0;               ///< The first row's place in the job.
  std::span<const Range> taps_down{};  ///< Of a pool: `Slide::taps_on_input` for each position.
  std::span<const Range> taps_across{};
  /// With a row in each lane: the rows that a slot has room for, in whole vectors. The lanes past the last
  /// row hold any values, and reach no result. With units in the lanes it is 0.
  std::size_t tile_lanes = 0;
  T* spare = nullptr;      ///< With a row in each lane: room for one more slot, padded to whole vectors.
  bool may_share = false;  ///< It is its job's only tile, so a long step may use other threads.

  /// Where a product leaves sums that are still to go through its epilogue.
  [[nodiscard]] T* sums() const { return out[step->out.size() - 1]; }
  /// In the order of `ir::Scalar::Name`.
  [[nodiscard]] std::array<T, 2> scalars() const {
    return {static_cast<T>(job->loss_scale), static_cast<T>(job->report_scale)};
  }
  /// In either layout a slot is [outer()][width][inner()].
  [[nodiscard]] std::size_t outer() const { return tile_lanes == 0 ? rows : 1; }
  [[nodiscard]] std::size_t inner() const { return tile_lanes == 0 ? 1 : tile_lanes; }
  /// From one row of a slot of this width to the next. Its cells lie `inner()` apart.
  [[nodiscard]] std::size_t row_step(std::size_t width) const { return tile_lanes == 0 ? width : 1; }
  /// With those of the spare lanes.
  [[nodiscard]] std::size_t all_rows() const { return outer() * inner(); }
};

// simd/units_in_lanes.cpp

namespace units_in_lanes {
void accumulate(Typed<StepRows> rows);
void draw_mask(Typed<StepRows> rows);
}  // namespace units_in_lanes

// simd/rows_in_lanes.cpp

namespace rows_in_lanes {
void load_data(Typed<StepRows> rows);
void store_data(Typed<StepRows> rows);
void add_to_gradient(Typed<StepRows> rows);
void accumulate(Typed<StepRows> rows);
void draw_mask(Typed<StepRows> rows);
}  // namespace rows_in_lanes

// simd/lookups.cpp

void run_corners(Typed<StepRows> rows);
void run_lookup(Typed<StepRows> rows);

// simd/scatter.cpp

/// Adds all that a job has for some entries, which lie in one part of the table, and marks their blocks. With
/// deltas that are stored by cell, they must be the whole part.
void scatter_into(const Scatter& scatter, const Job& job, std::size_t part, Range entries);

// simd/images.cpp

void run_pool_step(Typed<StepRows> rows);

/// A filter's gradient is summed over so many pixels at a time, which keeps its rounding error small.
inline constexpr std::size_t pixels_in_sum = 1024;

/// One image of a convolution in which each channel has one filter of its own.
template <class T>
struct Depthwise {
  ir::Contract::Role role = ir::Contract::Role::forward;
  std::size_t channels = 0;
  std::span<const std::uint32_t> windows{};  ///< Offsets in the padded image, as are `taps` from a window.
  std::span<const std::uint32_t> taps{};
  const T* a = nullptr;  ///< The padded image; dy for the backward pass.
  const T* b = nullptr;  ///< The weights; dy for the gradient.
  T* c = nullptr;        ///< y, the padded dx, or the gradient. The last two are added to.
  const T* bias = nullptr;
};

void run_depthwise(Typed<Depthwise> depthwise);

// simd/reduce.cpp

/// What a reduction knows of some values. A sum is a + b; an extreme is a, at position b; a variance has the
/// mean origin + a and the sum of squared deviations b.
struct Partial {
  double a = 0;
  double b = 0;
  double origin = 0;
  std::size_t count = 0;
};

/// Reduces each row of a block, or each column, to a partial. Positions count from the block's start.
template <class T>
struct ReducedBlock {
  Reduction::Kind kind = Reduction::Kind::sum;
  bool along_rows = true;
  const T* x = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = 0;
  const T* factor = nullptr;
  Partial* partials = nullptr;
};

void reduce_block(Typed<ReducedBlock> block);

}  // namespace flatnet::host
