#pragma once

#include "core/basics.hpp"
#include "train/batches.hpp"

namespace flatnet {

/// The rows of one part of the loss: a data set, or a term's points. Its passes start again for as long as an
/// epoch lasts.
struct Feed {
  Batches batches;
  double weight = 1;

  [[nodiscard]] std::size_t steps_in_pass(std::size_t batch) const { return ceil_div(batches.rows(), batch); }
  [[nodiscard]] Range rows_of(std::size_t step, std::size_t batch) const {
    const std::size_t first = step % steps_in_pass(batch) * batch;
    return {first, std::min(batch, batches.rows() - first)};
  }
  [[nodiscard]] std::size_t rows_in(std::size_t steps, std::size_t batch) const {
    return steps / steps_in_pass(batch) * batches.rows() + rows_of(steps, batch).start;
  }
};

}  // namespace flatnet
