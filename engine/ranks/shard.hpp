#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "flatnet/ranks.hpp"
#include "flatnet/trainer.hpp"

namespace flatnet {

/// Where one rank's rows lie among those of all the ranks. Without ranks, its rows are all there are.
class Shard {
 public:
  Shard() = default;
  /// Every rank calls this with the number of its rows.
  Shard(Ranks* ranks, std::size_t own_rows, Sharding sharding);

  [[nodiscard]] bool is_whole() const { return ranks_ == nullptr; }
  [[nodiscard]] std::size_t all_rows(std::size_t own_rows) const { return is_whole() ? own_rows : rows_; }
  /// It rises with the row.
  [[nodiscard]] std::size_t place(std::size_t row) const { return is_whole() ? row : places_[row]; }
  /// The shard of the rows that remain where `marks`, one for each of all the rows, equals `wanted`.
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

/// Of all the ranks together, and of data that is split for validation.
inline constexpr std::size_t most_shared_rows = UINT32_MAX;

}  // namespace flatnet
