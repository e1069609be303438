#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>

#include "device/backend.hpp"
#include "plan/step.hpp"

/// The SIMD kernels. Each runs on the calling thread, in the best instruction set that the processor has.
namespace flatnet::host {

/// A kernel's arguments for either element type.
template <template <class> class Arguments>
using Typed = std::variant<const Arguments<float>*, const Arguments<double>*>;

// simd/product.cpp

struct VectorSizes {
  std::size_t lanes;
  std::size_t panel;  ///< The columns of the widest register tile.
  const char* instruction_set;
};

VectorSizes vector_sizes(DType type);

/// c = relu?(alpha * (bias + a * b) + beta * c). The sum runs over segments, each `depth` long, so that a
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
  T alpha = 1;
  T beta = 0;
  bool relu = false;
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

/// A program whose nodes have been given blocks of scratch to hold their values.
struct Formula {
  Formula() = default;
  explicit Formula(expr::Program source);

  expr::Program program;
  std::vector<std::uint32_t> blocks;
  std::size_t block_count = 0;
};

template <class T>
struct Cells {
  struct Input {
    const T* data = nullptr;
    bool repeated = false;  ///< One value stands for all.
  };
  const Formula* formula = nullptr;
  std::span<const Input> inputs{};
  std::span<const double> scalars{};
  std::span<T* const> outputs{};  ///< Each may be one of the inputs.
  std::size_t count = 0;
  bool stream = false;  ///< The output is too large for any cache, so writes go around them.
};

void evaluate(Typed<Cells> cells);

// simd/rows.cpp and simd/images.cpp

/// Some rows of a step's slots.
template <class T>
struct StepRows {
  const Step* step = nullptr;
  std::array<const T*, 3> in{};
  std::array<T*, 2> out{};
  std::size_t rows = 0;
  const T* weights = nullptr;
  T* gradient = nullptr;
  const Job* job = nullptr;
  std::size_t first = 0;               ///< The first row's place in the job.
  std::span<const Range> taps_down{};  ///< Of a pool: `Slide::taps_on_input` for each position.
  std::span<const Range> taps_across{};
};

/// Runs a channel step, a softmax, a standardisation, dropout or the loss.
void run_row_step(Typed<StepRows> rows);
void run_pool_step(Typed<StepRows> rows);

/// A filter's gradient is summed over so many pixels at a time, which keeps its rounding error small.
inline constexpr std::size_t pixels_in_sum = 1024;

/// One image of a convolution in which each channel has one filter of its own.
template <class T>
struct Depthwise {
  StepKind kind = StepKind::product;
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
