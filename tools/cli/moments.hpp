#pragma once

#include <optional>
#include <vector>

#include "all_rows.hpp"

namespace flatnet::cli {

/// The mean and spread of each channel. A constant channel has spread 1, so that unseen values stay finite.
struct Moments {
  std::vector<double> mean;
  std::vector<double> spread;
  std::vector<double> lowest;
  std::vector<double> highest;
  bool constant = true;
  bool needs_float64 = false;
  std::optional<std::size_t> below_float32;  ///< A column that varies by less than float32 can hold.

  /// Of these columns, measured before float32 rounds them.
  Moments(AllRows& rows, Side side, const Columns& columns, Shape shape);

  /// These channels at `places` among so many, of which the others are left as they are.
  [[nodiscard]] Moments among(std::size_t channels, const std::vector<std::size_t>& places) const;
  /// Makes so many channels of a single one.
  void repeat(std::size_t channels);

  [[nodiscard]] Scaling to_standard() const;
  [[nodiscard]] Scaling from_standard() const;
};

}  // namespace flatnet::cli
