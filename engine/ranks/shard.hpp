// A shard says where one rank's rows lie among the rows of all the ranks. Without ranks, it is the whole data
// set.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "flatnet/ranks.hpp"
#include "flatnet/trainer.hpp"

namespace flatnet {

class Shard {
 public:
  Shard() = default;
  /// Every rank calls this with the number of its rows.
  Shard(Ranks* ranks, std::size_t own_rows, Sharding sharding);

  [[nodiscard]] bool is_whole() const { return ranks_ == nullptr; }
  [[nodiscard]] std::size_t all_rows(std::size_t own_rows) const { return is_whole() ? own_rows : rows_; }
  /// Returns the index of one of this rank's rows among all the rows. A later row has a larger index.
  [[nodiscard]] std::size_t place(std::size_t row) const { return is_whole() ? row : places_[row]; }
  /// Returns the shard of the rows whose mark equals `wanted`. `marks` covers the rows of all the ranks.
  [[nodiscard]] Shard where(const std::vector<bool>& marks, bool wanted) const;

  template <class T>
  void sum(std::span<T> values) const {
    if (!is_whole()) ranks_->sum(values);
  }
  [[nodiscard]] double sum(double value) const;
  [[nodiscard]] double max(double value) const;
  [[nodiscard]] bool any(bool holds) const { return is_whole() ? holds : ranks_->any(holds); }

 private:
  Ranks* ranks_ = nullptr;
  std::size_t rows_ = 0;
  std::vector<std::uint32_t> places_;
};

/// Returns this rank's share of rows that every rank has.
FLATNET_INTERNAL Tensor own_rows(const Tensor& all, const Ranks* ranks, Sharding sharding);

/// The limit on the rows of all the ranks together, and on the rows of data that is split for validation.
inline constexpr std::size_t most_shared_rows = UINT32_MAX;

}  // namespace flatnet
