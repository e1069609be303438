// Records a matrix product into a kernel, with its bias and its epilogue. The sums stay in registers from the
// bias to the last store. Dense layers, convolutions and gradients all use this one product.
#pragma once

#include "host/jit/maps.hpp"

namespace flatnet::host::jit {

/// Some neighbouring units of a value, which lie `step` elements apart.
struct Segment {
  Address start;
  std::size_t step = 1;
  std::size_t units = 0;
};

/// Returns the segments that hold a range of the units.
std::vector<Segment> part_of(std::span<const Segment> segments, Range units);

/// results[row][column] = epilogue(bias + the sum over k of left[row][k] * right[k][column]).
///
/// A vector holds neighbouring columns. For a dense layer, k runs over `depth`. For a convolution, the rows
/// are the pixels of one image row, and k runs over [tap down][tap across][depth]. The taps that land on the
/// padding are left out. All steps are in elements.
struct Product {
  std::size_t rows = 1;
  std::size_t columns = 0;
  std::size_t depth = 0;
  std::size_t depth_argument = none;  ///< If set, this argument of the kernel gives the depth.
  /// Allows a narrow product to split K into independent sums. That is faster, but rounds differently from
  /// the same row in a batch.
  bool any_order = false;

  Address left{};
  std::size_t left_row_step = 0;
  std::size_t left_depth_step = 1;
  bool depthwise = false;  ///< Each column reads its own channel of `left`, so k has no channels.

  const Slide* across = nullptr;  ///< A convolution's horizontal axis. Null for a dense layer.
  std::size_t taps_down = 1;
  std::size_t left_across_step = 0;
  std::size_t left_down_step = 0;

  Address right{};
  std::size_t right_step = 0;    ///< From one k to the next, unless `right` is packed.
  std::size_t packed_depth = 0;  ///< If above 0, `right` is packed in panels of this depth.
  std::size_t first_k = 0;       ///< The row of `right` at which the sum starts.

  /// If there are any, the operand that is not the weights lies in these segments, which cover `depth` in
  /// turn. That operand is `right` if the biases go by row, and otherwise `left`.
  std::vector<Segment> segments{};

  Address bias{};
  bool bias_by_row = false;

  const expr::Program* epilogue = nullptr;  ///< Without one, the sums are the one result.
  Cursors extra_inputs{};  ///< The epilogue's further inputs, with their steps from row to row.
  Addresses results{};
  std::size_t result_row_step = 0;
  /// The last result holds the sums of an earlier pass, which are added before the epilogue.
  bool accumulates = false;

  /// Repeats the product for several image rows of a convolution. That loop is inside the one over the
  /// panels, so a panel of the weights stays in the cache.
  struct ImageRows {
    std::size_t argument = none;  ///< The argument of the kernel that gives their number.
    std::size_t left_step = 0;
    std::size_t result_step = 0;
  } image_rows{};
};

void write_product(Kernel& kernel, const Product& product);
/// Like `write_product`, but cuts a long K dimension into the passes that `sum_order.hpp` prescribes.
void write_dense_product(Kernel& kernel, const Product& product);

}  // namespace flatnet::host::jit
