// Splits the rows into parts for cross-validation. The trial holds out one part at a time.
#pragma once

#include "table/read/all_rows.hpp"

namespace flatnet::table {

struct RowSplit {
  static constexpr std::size_t most_parts = 5;

  std::vector<std::size_t> part_of;  ///< The part of each row.
  std::size_t parts = most_parts;    ///< The number of parts that can be held out.
  /// If this is true, part 0 is the latest, and each part is predicted from the earlier ones alone.
  bool is_in_time = false;

  [[nodiscard]] std::vector<bool> held(std::size_t part) const;
  [[nodiscard]] std::vector<bool> training(std::size_t part) const;
};

/// Splits the rows at random, so that each part gets its share of each class.
RowSplit split_at_random(const std::vector<float>& classes, std::uint64_t seed);
/// Splits the rows by the column `split_by`: in the order of its dates, or else with all the rows of one
/// value in one part. If the column is an input, `labels` tell how its dates are written.
RowSplit split_by_column(const Samples& samples, AllRows& rows, const Labels& labels,
                         const RunSettings& options);

}  // namespace flatnet::table
