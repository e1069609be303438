#pragma once

#include <array>
#include <cmath>

#include "table/encode/encoding.hpp"
#include "table/read/all_rows.hpp"

namespace flatnet::table {

/// This rank's rows as tensors, and what the leader has seen of all the rows.
struct TrainRows {
  struct Checksum {
    unsigned long crc = 0;
    std::size_t bytes = 0;
  };

  Dataset own;  ///< It has weights only if they differ.
  std::size_t count = 0;
  std::vector<double> target_means{};
  double lowest_target = HUGE_VAL;
  double highest_target = -HUGE_VAL;
  std::array<Checksum, 3> checksums{};  ///< Of the inputs, the targets and the weights, if asked for.
};

/// On the leader. With `ranks`, the others take their rows from a `RowDistributor`.
TrainRows read_rows(AllRows& rows, Encoding& encoding, Ranks* ranks, bool with_checksums);
/// Only the count and what is seen of the targets.
TrainRows read_targets(AllRows& rows, const Encoding& encoding);
/// The class that each row's targets stand for.
std::vector<float> row_classes(AllRows& rows, const Encoding& encoding);

/// The CRC-32 of both parts' tensors in turn, which does not depend on the ranks.
std::string checksum(const TrainRows& training, const TrainRows& validation);

}  // namespace flatnet::table
