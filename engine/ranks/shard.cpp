#include "ranks/shard.hpp"

#include <algorithm>
#include <numeric>

#include "core/fail.hpp"

namespace flatnet {

Shard::Shard(Ranks* ranks, std::size_t own_rows, Sharding sharding) : ranks_(ranks) {
  if (is_whole()) return;
  const std::vector<double> counts = ranks->from_each(static_cast<double>(own_rows));
  const auto rows_before = [&](std::size_t rank) {
    return static_cast<std::size_t>(std::reduce(counts.data(), counts.data() + rank));
  };
  rows_ = rows_before(ranks->size());
  if (rows_ > most_shared_rows)
    fail("the ranks have {} rows, which is past the limit of {}", rows_, most_shared_rows);
  const bool in_turn = sharding == Sharding::in_turn;
  const std::size_t due = (rows_ + ranks->size() - 1 - ranks->rank()) / ranks->size();
  if (in_turn && own_rows != due)
    fail("of {} rows dealt in turn, rank {} must have {}, not {}", rows_, ranks->rank(), due, own_rows);
  const std::size_t first = in_turn ? ranks->rank() : rows_before(ranks->rank());
  places_.resize(own_rows);
  for (std::size_t row = 0; row < own_rows; ++row)
    places_[row] = static_cast<std::uint32_t>(first + row * (in_turn ? ranks->size() : 1));
}

Tensor own_rows(const Tensor& all, const Ranks* ranks, Sharding sharding) {
  if (ranks == nullptr) return all;
  std::vector<std::int64_t> rows;
  for (std::size_t row = 0; row < all.rows(); ++row) {
    const std::size_t owner =
        sharding == Sharding::in_turn ? row % ranks->size() : row * ranks->size() / all.rows();
    if (owner == ranks->rank()) rows.push_back(static_cast<std::int64_t>(row));
  }
  return all.with_rows(rows);
}

Shard Shard::where(const std::vector<bool>& marks, bool wanted) const {
  Shard part;
  part.ranks_ = ranks_;
  auto own = places_.begin();
  for (std::size_t place = 0; place < rows_; ++place) {
    const bool is_own = own != places_.end() && *own == place;
    if (is_own) ++own;
    if (marks[place] != wanted) continue;
    if (is_own) part.places_.push_back(static_cast<std::uint32_t>(part.rows_));
    ++part.rows_;
  }
  return part;
}

double Shard::sum(double value) const {
  sum(std::span(&value, 1));
  return value;
}

double Shard::max(double value) const {
  return is_whole() ? value : std::ranges::max(ranks_->from_each(value));
}

}  // namespace flatnet
