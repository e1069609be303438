// Cuts a data set into mini-batches, in an order that follows from the seed.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/basics.hpp"
#include "device/compiled.hpp"
#include "ranks/shard.hpp"

namespace flatnet {

/// The rows stay on the device if they fit there. Otherwise each launch's rows are gathered on the host. With
/// several ranks, all follow one order of all the rows, and each rank takes the rows that it owns.
class Batches {
 public:
  /// The shard must outlive the attachment.
  void attach(const Dataset& data, const Shard& shard, const Compiled& compiled);
  /// Releases the data, but keeps the scratch for the next call.
  void detach() { data_ = {}; }
  /// Starts a pass in batches of `batch` rows. With a key, the rows are shuffled.
  void arrange(std::size_t batch, std::optional<std::uint64_t> key);

  /// Returns the number of rows on all the ranks together.
  [[nodiscard]] std::size_t rows() const { return shard_->all_rows(data_.inputs.rows()); }
  [[nodiscard]] bool are_on_device() const { return resident_; }
  /// Returns the part of this rank's rows that falls in a range of the pass.
  [[nodiscard]] Range own(Range rows) const;
  /// Returns a job for a range of this rank's rows. Only the fields that describe the rows are set.
  Job job(Range rows);

 private:
  void shuffle_shard(std::uint64_t key);
  Matrix gathered(const Matrix& all, Range rows, Buffer& buffer) const;
  Matrix places_of(Range rows);

  Dataset data_;
  const Shard* shard_ = nullptr;
  Backend* backend_ = nullptr;
  bool resident_ = false;
  bool shuffled_ = false;
  bool needs_places_ = false;
  std::size_t batch_ = 1;
  std::vector<std::int64_t> order_;
  /// Where each of this rank's rows comes in the pass, in rising order.
  std::vector<std::uint32_t> positions_;
  std::vector<std::int64_t> places_;
  Buffer places_memory_;
  Matrix device_order_;
  Buffer order_memory_;
  Buffer gathered_inputs_;
  Buffer gathered_targets_;
};

/// The rows of one part of the loss: a data set, or a term's points. A feed that is shorter than the epoch
/// starts again from its first batch.
struct Feed {
  Batches batches;
  double weight = 1;
  bool is_whole = false;  ///< Every step takes all the rows, because the loss has a mean over them.

  [[nodiscard]] std::size_t steps_in_pass(std::size_t batch) const {
    return is_whole ? 1 : ceil_div(batches.rows(), batch);
  }
  /// Returns the rows of one of the epoch's steps.
  [[nodiscard]] Range rows_of(std::size_t step, std::size_t batch) const {
    if (is_whole) return {0, batches.rows()};
    const std::size_t first = step % steps_in_pass(batch) * batch;
    return {first, std::min(batch, batches.rows() - first)};
  }
  /// Returns how many rows the epoch's first `steps` steps take together.
  [[nodiscard]] std::size_t rows_in(std::size_t steps, std::size_t batch) const {
    return steps / steps_in_pass(batch) * batches.rows() + rows_of(steps, batch).start;
  }
};

}  // namespace flatnet
