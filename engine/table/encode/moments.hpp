#pragma once

#include <optional>
#include <vector>

#include "table/columns/reservoir.hpp"
#include "table/read/all_rows.hpp"

namespace flatnet::table {

/// The mean and spread of each channel. A constant channel has spread 1, so that unseen values stay finite.
struct Moments {
  std::vector<double> mean;
  std::vector<double> spread;
  std::vector<double> lowest;
  std::vector<double> highest;
  std::vector<Sample> samples;  ///< Of flat rows, if asked for.
  bool constant = true;
  /// Whether some sample has a few values far beyond all its others. The mean and the spread leave them out.
  bool has_outliers = false;
  bool needs_float64 = false;
  std::optional<std::size_t> below_float32;  ///< A value that varies by less than float32 can hold.

  /// Gives a block's values before float32 rounds them.
  using Values = std::function<Tensor(const SampleBlock&)>;
  Moments(AllRows& rows, const Values& values_of, Shape shape, bool with_samples = false);

  /// A rare value that lies far beyond every other one of the channel. It needs the samples.
  [[nodiscard]] std::optional<double> lone_outlier(std::size_t channel) const;

  /// These channels at `places` among so many, of which the others are left as they are.
  [[nodiscard]] Moments among(std::size_t channels, const std::vector<std::size_t>& places) const;
  /// Makes so many channels of a single one.
  void repeat(std::size_t channels);

  [[nodiscard]] Scaling to_standard() const;
  /// Puts the median at 0 and the quartiles 1 apart, which outliers do not change. It needs the samples.
  [[nodiscard]] Scaling to_quartiles() const;
  [[nodiscard]] Scaling from_standard() const;

 private:
  void leave_out_outliers(std::size_t channel);
};

}  // namespace flatnet::table
