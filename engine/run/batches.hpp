#pragma once

#include <cstdint>
#include <vector>

#include "device/compiled.hpp"
#include "flatnet/tensor.hpp"

namespace flatnet {

/// A data set's rows in a seeded order. They stay on the device if it can hold them; otherwise each launch's
/// rows are gathered on the host.
class Batches {
 public:
  void attach(const Dataset& data, const Compiled& compiled);
  /// Lets go of the data, and keeps the scratch.
  void detach() { data_ = {}; }
  void shuffle(std::uint64_t key);

  [[nodiscard]] std::size_t rows() const { return data_.inputs.rows(); }
  /// A job with only its rows filled in.
  Job job(Range rows);

 private:
  Matrix gathered(const Matrix& all, Range rows, Buffer& buffer) const;

  Dataset data_;
  bool resident_ = false;
  bool shuffled_ = false;
  std::vector<std::int64_t> order_;
  Matrix device_order_;
  Buffer order_memory_;
  Buffer gathered_inputs_;
  Buffer gathered_targets_;
};

}  // namespace flatnet
