// The host's portable SIMD kernels. Each runs on the calling thread, in the best instruction set that the
// processor has. A kernel for a step works on a tile of rows, which has one of two layouts:
//
//     units in the lanes: [row][unit]        a row in each lane: [unit][row]
//     r0u0 r0u1 r0u2 r0u3 ...                r0u0 r1u0 r2u0 r3u0 ...
//     r1u0 r1u1 r1u2 r1u3 ...                r0u1 r1u1 r2u1 r3u1 ...
//
// With units in the lanes, a vector holds neighbouring units of one row, and the weights are packed and
// padded to whole vectors. That suits wide layers and images. With a row in each lane, a vector holds one
// unit of neighbouring rows, and each weight is broadcast from the flat array. No lane is then wasted on a
// narrow layer, but loads, stores and gradients must transpose. Both are [outer][unit][inner]: see
// `StepRows`.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "device/backend.hpp"
#include "host/formula.hpp"
#include "host/sum_order.hpp"
#include "schedule/step.hpp"

namespace flatnet::host {

/// Points to a kernel's arguments, for either element type. A `std::variant` would be passed through memory,
/// which stalls each call until the previous kernel's stores are done.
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

/// The epilogues that `multiply` can apply by itself. Any other needs a separate pass over the sums.
enum class Epilogue : std::uint8_t { none, relu, relu_backward, other };

/// c = epilogue(alpha * (bias + a * b) + beta * c). The K dimension is made of segments, each `depth` long,
/// so that a convolution can read its windows in place. An element of a is a[row's offset + segment's offset
/// + k * a_depth_step].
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
  bool prefetches_a = false;              ///< The rows of a lie one after another, and come from far away.
  const T* bias = nullptr;
  const T* row_bias = nullptr;  ///< In place of `bias`, one for each row.
  T alpha = 1;
  T beta = 0;
  Epilogue epilogue = Epilogue::none;
  const T* y = nullptr;  ///< For `relu_backward`: the ReLU's outputs, laid out as c.
};

void multiply(Typed<Product> typed);

// simd/row_product.cpp

/// Like `multiply`, and with the same bits, for one row of a dense layer with packed weights. The row's time
/// goes into reading the weights, so this leaves out those whose input is 0, as half are after a ReLU. The
/// weights must be finite, since 0 times any other is NaN.
void multiply_row(Typed<Product> typed);

// simd/packing.cpp

/// `pack` copies a matrix into panels of [depth][panel], and pads the last with zeros to whole vectors.
template <class T>
struct Packing {
  const T* source = nullptr;
  std::size_t depth = 0;
  std::size_t columns = 0;
  std::size_t depth_step = 0;
  std::size_t column_step = 1;
  T* packed = nullptr;
};

void pack(Typed<Packing> typed);

template <class T>
struct Transposition {
  const T* from = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t from_stride = 0;
  T* to = nullptr;
  std::size_t to_stride = 0;
};

void transpose(Typed<Transposition> typed);

// simd/formula.cpp

/// A formula, with the arrays that `evaluate` applies it to.
template <class T>
struct FormulaCall {
  struct Input {
    /// What the input has one value for: each element, all of them, each slice of `axis`, or each channel.
    enum class Access : std::uint8_t { element, single, slice, channel };
    const T* data;
    Access access;
    std::size_t channels;  ///< With `Access::channel`, how many there are.
  };
  const Formula* formula = nullptr;
  std::span<const Input> inputs{};
  std::span<const double> scalars{};
  T* const* outputs = nullptr;  ///< Each may be one of the inputs.
  ir::AxisView axis{};          ///< A single slice, unless something is broadcast or reduced.
  bool stream = false;          ///< The output is too large for any cache, so stores bypass the caches.
  std::size_t channel_run = 1;  ///< The consecutive elements that share a channel: 1, or whole vectors.
  ir::AxisView row_axis{};      ///< The view of a single row, which decides the `SumOrder`.
};

void evaluate(Typed<FormulaCall> typed);

// simd/adam.cpp

/// Does all of an `Update` by Adam's rule for these weights, in one pass.
void run_adam(const Update& update, Range part);
/// Like `run_adam`, for some blocks of lookup weights. It leaves a weight alone if its gradient is 0.
void run_adam_on_blocks(const Update& update, std::span<const std::uint32_t> blocks);

/// The arguments of a step's kernel: some rows of the step's slots, in either layout.
template <class T>
struct StepRows {
  const Step* step = nullptr;
  const T* const* in = nullptr;
  T* const* out = nullptr;
  std::size_t rows = 0;
  const T* weights = nullptr;
  T* gradient = nullptr;
  const Job* job = nullptr;
  std::size_t first = 0;               ///< The first row's index in the job.
  std::span<const Range> taps_down{};  ///< For a pool, `Slide::taps_on_input` of each position.
  std::span<const Range> taps_across{};
  /// With a row in each lane, the capacity of a slot in rows, which is whole vectors. The lanes past the last
  /// row hold arbitrary values, which reach no result. With units in the lanes it is 0.
  std::size_t tile_lanes = 0;
  T* spare = nullptr;         ///< With a row in each lane, scratch for one more slot of whole vectors.
  std::size_t time = 0;       ///< In a loop, the step of the sequence.
  bool may_share = false;     ///< This is the job's only tile, so a long step may use other threads.
  bool reads_inputs = false;  ///< The first input is the caller's rows, which may be in no cache.
  std::size_t scratches = 1;  ///< With `may_share`, how many threads have scratch for a tile.

  /// Returns the slot in which a product leaves sums that are still to go through its epilogue.
  [[nodiscard]] T* sums() const { return out[step->out.size() - 1]; }
  /// In the order of `ir::Scalar::Name`.
  [[nodiscard]] std::array<T, 2> scalars() const {
    return {static_cast<T>(job->loss_scale), static_cast<T>(job->report_scale)};
  }
  /// In either layout a slot is [outer()][width][inner()].
  [[nodiscard]] std::size_t outer() const { return tile_lanes == 0 ? rows : 1; }
  [[nodiscard]] std::size_t inner() const { return tile_lanes == 0 ? 1 : tile_lanes; }
  /// Returns the distance between two rows of a slot of this width. A row's elements lie `inner()` apart.
  [[nodiscard]] std::size_t row_step(std::size_t width) const { return tile_lanes == 0 ? width : 1; }
  /// Returns the number of rows, counting the lanes past the last row too.
  [[nodiscard]] std::size_t all_rows() const { return outer() * inner(); }
};

// simd/dropout.cpp

void draw_mask(Typed<StepRows> typed);

// simd/rows_in_lanes.cpp

namespace rows_in_lanes {
void load_data(Typed<StepRows> typed);
void store_data(Typed<StepRows> typed);
void add_to_gradient(Typed<StepRows> typed);
void accumulate(Typed<StepRows> typed);
}  // namespace rows_in_lanes

// simd/moves.cpp

void run_gather(Typed<StepRows> typed);

/// Runs of elements that are too short to repay a call of the C library each, such as a pixel's channels.
template <class T>
struct ShortRuns {
  const T* from = nullptr;
  std::size_t from_stride = 0;
  T* to = nullptr;
  std::size_t to_stride = 0;
  std::size_t runs = 0;
  std::size_t length = 0;
};

void copy_short_runs(Typed<ShortRuns> typed);

/// sums += each of the parts in turn, and then a ReLU if it `rectifies`. The parts lie `part_stride` apart.
template <class T>
struct PartialSums {
  T* sums = nullptr;
  const T* parts = nullptr;
  std::size_t part_count = 0;
  std::size_t part_stride = 0;
  std::size_t length = 0;
  bool rectifies = false;
};

void add_partial_sums(Typed<PartialSums> typed);

// simd/lookups.cpp

void run_corners(Typed<StepRows> typed);
void run_lookup(Typed<StepRows> typed);

// simd/scatter.cpp

/// Adds a job's contributions to the gradient of some entries in one part of a lookup, and marks their
/// blocks. If the deltas are stored by element, `entries` must be the whole part.
void scatter_into(const Scatter& scatter, const Job& job, std::size_t part, Range entries);

// simd/images.cpp

void run_pool_step(Typed<StepRows> typed);

/// A filter's gradient is summed over this many pixels at a time, which keeps its rounding error small.
inline constexpr std::size_t pixels_in_sum = 1024;

/// One image of a convolution in which each channel has one filter of its own.
template <class T>
struct Depthwise {
  ir::Contract::Role role = ir::Contract::Role::forward;
  std::size_t channels = 0;
  std::span<const std::uint32_t> windows{};  ///< Where each window starts in the padded image.
  std::span<const std::uint32_t> taps{};     ///< Each tap's offset from its window's start.
  const T* a = nullptr;                      ///< The padded image; dy for the backward pass.
  const T* b = nullptr;                      ///< The weights; dy for the gradient.
  T* c = nullptr;  ///< y, the padded dx, or the gradient. The last two are added to.
  const T* bias = nullptr;
};

void run_depthwise(Typed<Depthwise> typed);

// simd/extremes.cpp

/// Widens each column's `lowest` and `highest` to take in a block's values. NaN is passed over.
template <class T>
struct Extremes {
  const T* x = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = 0;
  T* lowest = nullptr;
  T* highest = nullptr;
};

void find_extremes(Typed<Extremes> typed);

// simd/reduce.cpp

/// The partial result of a reduction over `count` values. A sum is a + b. A minimum or maximum is a, at
/// position b. A variance has the mean origin + a, and the sum of squared deviations b.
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

void reduce_block(Typed<ReducedBlock> typed);
/// Runs an `ir::Accumulate` with units in the lanes.
void accumulate(Typed<StepRows> typed);

}  // namespace flatnet::host
