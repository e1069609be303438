#pragma once

#include "host/jit/maps.hpp"

namespace flatnet::host::jit {

/// results[row][column] = epilogue(bias + the sum of left[row][term] * right[term][column]). The columns lie
/// in the lanes. A term is one of `depth`, for each tap of `across`, for each of `lines`. So it is a dense
/// layer, or one line of a convolution's pixels, whose taps on the padding are left out.
struct Product {
  std::size_t rows = 1;
  std::size_t columns = 0;
  std::size_t depth = 0;
  std::size_t depth_entry = none;  ///< If there is one, the table has the depth here.
  /// A narrow row may be summed in several parts, which is sooner done but rounds otherwise than a batch
  /// does.
  bool any_order = false;

  Address left{};
  std::size_t left_row_step = 0;
  std::size_t left_depth_step = 1;
  bool depthwise = false;  ///< Each column has its own values on the left, side by side.

  const Slide* across = nullptr;
  std::size_t lines = 1;
  std::size_t left_tap_step = 0;
  std::size_t left_line_step = 0;

  Address right{};
  std::size_t right_step = 0;    ///< From one term to the next, unless it is packed.
  std::size_t packed_terms = 0;  ///< If above 0, it is in panels of so many terms.
  std::size_t first_term = 0;

  Address bias{};
  bool bias_by_row = false;

  const expr::Program* epilogue = nullptr;  ///< Without one, the sums are the one result.
  Walks others{};  ///< The epilogue's further inputs, with their steps from row to row.
  Addresses results{};
  std::size_t result_row_step = 0;
  bool adds =
      false;  ///< The last result holds the sums of earlier terms, which are added before the epilogue.

  /// A convolution's lines, which each panel of its weights serves in turn. The table has their count.
  struct Repeats {
    std::size_t entry = none;
    std::size_t left_step = 0;
    std::size_t result_step = 0;
  } repeats{};
};

void write_product(Kernel& kernel, const Product& product);
/// The same for a dense layer, whose terms are cut into the passes of `terms_in_pass`.
void write_dense_product(Kernel& kernel, const Product& product);

}  // namespace flatnet::host::jit
