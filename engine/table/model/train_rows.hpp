// Reads the rows to train on into tensors, with their count, their targets' statistics and their checksum.
#pragma once

#include <array>
#include <cmath>

#include "table/encode/dataset_encoder.hpp"
#include "table/read/all_rows.hpp"

namespace flatnet::table {

/// This rank's rows as tensors, and what the leader has seen of all the rows.
struct TrainRows {
  struct Checksum {
    unsigned long crc = 0;
    std::size_t bytes = 0;
  };

  Dataset own;  ///< It has weights only if they differ from row to row.
  std::size_t count = 0;
  std::size_t counted = 0;  ///< The rows, or the steps that count, behind the targets' statistics.
  std::vector<double> target_means{};
  double lowest_target = HUGE_VAL;
  double highest_target = -HUGE_VAL;
  std::array<Checksum, 3> checksums{};  ///< Of the inputs, the targets and the weights, if asked for.
};

/// Reads all the rows. With `ranks`, only the leader calls it, and the other ranks take their rows from a
/// `RowDistributor`.
TrainRows read_rows(AllRows& rows, DatasetEncoder& encoder, Ranks* ranks, bool with_checksums);
/// Reads only the count and the targets' statistics.
TrainRows read_targets(AllRows& rows, const DatasetEncoder& encoder);
/// Returns the class that each row's targets stand for.
std::vector<float> row_classes(AllRows& rows, const DatasetEncoder& encoder);

/// Returns the CRC-32 of the training tensors followed by the validation tensors. It does not depend on the
/// number of ranks.
std::string checksum(const TrainRows& training, const TrainRows& validation);

}  // namespace flatnet::table
