#pragma once

#include <functional>

#include "samples.hpp"

namespace flatnet::cli {

/// All the rows to train or validate on. One process holds them as one block. Under `mpirun` no rank may, so
/// the leader goes through the files a block at a time for each question.
class AllRows {
 public:
  explicit AllRows(Samples& samples);

  /// Gives each block, with the number of its first row, for as long as `take` returns true.
  void for_each(const std::function<bool(const SampleBlock&, std::size_t)>& take);
  [[nodiscard]] bool is_one_block() const { return whole_.has_value(); }
  [[nodiscard]] std::size_t count();
  /// `Block::tally` for each of these columns.
  [[nodiscard]] std::vector<std::vector<Tally>> tally(Side side, const Columns& columns, std::size_t most);
  /// Throws an error that names the cell.
  [[noreturn]] void reject(Side side, std::size_t row, std::size_t column, const std::string& cause);

 private:
  Samples& samples_;
  std::optional<SampleBlock> whole_;
  std::optional<std::size_t> count_;
};

}  // namespace flatnet::cli
