// Makes several passes over the rows to train or validate on. An array or a small table stays in memory, and
// a larger table is read again for each pass, a block at a time.
#pragma once

#include <functional>

#include "table/read/samples.hpp"

namespace flatnet::table {

class AllRows {
 public:
  using Take = std::function<void(const SampleBlock&)>;

  explicit AllRows(Samples& samples);
  /// Selects the rows of `all` whose entry in `mask` is true. `all` must outlive the selection.
  AllRows(AllRows& all, std::vector<bool> mask);
  AllRows(const AllRows&) = delete;
  AllRows& operator=(const AllRows&) = delete;

  /// Makes one pass, and calls `take` with each block. No block is empty.
  void for_each(const Take& take);
  [[nodiscard]] std::size_t count();
  [[nodiscard]] bool is_one_block() const { return kept_.size() == 1; }

 private:
  std::string name_;
  std::function<void(const Take&)> read_;
  std::vector<SampleBlock> kept_;
  std::optional<std::size_t> count_;
};

/// Returns the mask with rows cleared at random, until at most `most` are left. The choice is repeatable.
std::vector<bool> thinned(std::vector<bool> mask, std::size_t most);

}  // namespace flatnet::table
