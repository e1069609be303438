#pragma once

#include "table/read/all_rows.hpp"

namespace flatnet::table {

/// The rows dealt to the parts that a trial holds out in turn.
struct RowSplit {
  static constexpr std::size_t most_parts = 5;

  std::vector<std::size_t> part_of;  ///< Each row.
  std::size_t parts = most_parts;    ///< That can be held out.
  bool is_in_time = false;           ///< Part 0 is then the latest, and each is learnt from the earlier ones.

  [[nodiscard]] std::vector<bool> held(std::size_t part) const;
  [[nodiscard]] std::vector<bool> training(std::size_t part) const;
};

/// At random, each class by itself.
RowSplit split_at_random(const std::vector<float>& classes, std::uint64_t seed);
/// By the column of `split_by`: in the order of its dates, or else with each of its values in one part.
/// If it is an input, `labels` tell how its dates are written.
RowSplit split_by_column(const Samples& samples, AllRows& rows, const Labels& labels, const Job& options);

}  // namespace flatnet::table
