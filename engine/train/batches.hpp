#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "device/compiled.hpp"
#include "ranks/shard.hpp"

namespace flatnet {

/// A data set's rows in a seeded order. They stay on the device if it can hold them; otherwise each launch's
/// rows are gathered on the host. Of a shard, they come as they do in the order of all the ranks' rows.
class Batches {
 public:
  /// The shard must outlive the attachment.
  void attach(const Dataset& data, const Shard& shard, const Compiled& compiled);
  /// Lets go of the data, and keeps the scratch.
  void detach() { data_ = {}; }
  /// Starts a pass in batches of so many rows, shuffled if there is a key.
  void arrange(std::size_t batch, std::optional<std::uint64_t> key);

  /// Of all the ranks.
  [[nodiscard]] std::size_t rows() const { return shard_->all_rows(data_.inputs.rows()); }
  [[nodiscard]] bool are_on_device() const { return resident_; }
  /// This rank's part of a range of those.
  [[nodiscard]] Range own(Range rows) const;
  /// A job with only its rows filled in, which are some of this rank's.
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
  std::vector<std::uint32_t> positions_;  ///< Of a shard's rows in the pass, rising.
  std::vector<std::int64_t> places_;
  Buffer places_memory_;
  Matrix device_order_;
  Buffer order_memory_;
  Buffer gathered_inputs_;
  Buffer gathered_targets_;
};

}  // namespace flatnet
