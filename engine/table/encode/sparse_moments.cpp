#include "table/encode/sparse_moments.hpp"

#include "device/sparse_rows.hpp"

namespace flatnet::table {

Moments sparse_moments(AllRows& rows, const Columns& columns) {
  std::vector<double> sums(columns.size());
  std::vector<double> counts(columns.size());
  rows.for_each([&](const SampleBlock& block) {
    const Tensor values = block.data.numbers(columns, DType::f64, true);
    for (std::size_t row = 0; row < values.rows(); ++row) {
      const SparseRow<double> own(values.stored(), row);
      for (std::size_t k = 0; k < own.count; ++k) {
        const auto column = static_cast<std::size_t>(own.columns[k]);
        sums[column] += std::abs(own.values[k]);
        counts[column] += own.values[k] != 0 ? 1 : 0;
      }
    }
  });
  const auto count = static_cast<double>(rows.count());
  std::vector<double> sizes(columns.size());
  bool has_small = false;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    sizes[i] = sums[i] / std::max(counts[i], 1.0);
    has_small |= sizes[i] < 1e-4 && counts[i] > count / 2;
  }
  // Counts and tf-idf stay within these bounds, even where a rare word has an extreme value.
  const bool has_large = std::ranges::max(sums) > 100 * count;
  Moments moments(rows, {}, {0});
  if (!has_large && !has_small && std::ranges::max(sizes) >= 1e-3) return moments;
  moments = moments.among(sizes.size(), {});
  moments.highest = sizes;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] > 0) moments.spread[i] = sizes[i];
    moments.needs_float64 |= moments.spread[i] < 1e-30 || moments.spread[i] > 1e30;
  }
  return moments;
}

}  // namespace flatnet::table
