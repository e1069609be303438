#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "flatnet/ops.hpp"

namespace flatnet {

/// The class that each row of outputs, or of targets, stands for; -1 for a row with NaN. A single output
/// stands for class 1 when it is above `threshold`.
inline std::vector<std::int64_t> chosen_classes(const Tensor& outputs, double threshold = 0.5) {
  std::vector<std::int64_t> chosen = ops::argmax(outputs, Per::row).to_vector<std::int64_t>();
  const std::vector<double> peaks = ops::max(outputs, Per::row).to_vector<double>();
  for (std::size_t row = 0; row < chosen.size(); ++row) {
    if (outputs.columns() == 1) chosen[row] = peaks[row] > threshold ? 1 : 0;
    if (std::isnan(peaks[row])) chosen[row] = -1;
  }
  return chosen;
}

}  // namespace flatnet
