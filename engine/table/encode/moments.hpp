// Measures the mean, spread and range of a table's inputs or targets, and makes scaling layers from them.
#pragma once

#include <optional>
#include <vector>

#include "table/columns/reservoir.hpp"
#include "table/read/all_rows.hpp"

namespace flatnet::table {

/// The statistics of each channel. The spread is the standard deviation, but it is 1 for a constant channel,
/// so that unseen values stay finite. The steps of a sequence share their statistics.
struct Moments {
  std::vector<double> mean;
  std::vector<double> spread;
  std::vector<double> lowest;
  std::vector<double> highest;
  /// One for each column of flat rows, or none if they were not asked for.
  std::vector<Reservoir> reservoirs;
  bool constant = true;
  /// Whether some channel has a few values far beyond all its others. The mean and the spread leave those
  /// values out.
  bool has_outliers = false;
  bool needs_float64 = false;
  std::optional<std::size_t> below_float32;  ///< A column whose spread is too small for float32.

  /// Returns a block's values, before float32 rounds them.
  using Values = std::function<Tensor(const SampleBlock&)>;
  Moments(AllRows& rows, const Values& values_of, Shape shape, bool with_reservoirs = false);

  /// Returns a rare value that lies far beyond all the channel's others, if there is one. It needs the
  /// reservoirs.
  [[nodiscard]] std::optional<double> lone_outlier(std::size_t channel) const;

  /// Returns moments for `channels` channels, with the present ones at `places`. The others get mean 0 and
  /// spread 1, so scaling leaves them as they are.
  [[nodiscard]] Moments among(std::size_t channels, const std::vector<std::size_t>& places) const;
  /// Replaces the single channel with `channels` copies of it.
  void repeat(std::size_t channels);

  [[nodiscard]] Scaling to_standard() const;
  /// Returns a scaling that puts the median at 0 and the quartiles 1 apart, which outliers do not change. It
  /// needs the reservoirs.
  [[nodiscard]] Scaling to_quartiles() const;
  [[nodiscard]] Scaling from_standard() const;

 private:
  void leave_out_outliers(std::size_t channel);
};

/// Returns moments that divide each sparse column by the mean size of its non-zeros. A scaling layer would
/// expand the rows, which is slow. So the moments have no channels, which means no scaling, unless some
/// column is too large or too small to learn from as it is.
Moments sparse_moments(AllRows& rows, const Columns& columns);

}  // namespace flatnet::table
