#pragma once

#include <functional>

#include "table/read/samples.hpp"

namespace flatnet::table {

/// All the rows to train or validate on, to be gone through several times. It keeps an array, or a small
/// table. Otherwise it reads the files again, a block at a time.
class AllRows {
 public:
  using Take = std::function<void(const SampleBlock&)>;

  explicit AllRows(Samples& samples);
  /// The rows of `all` that are marked. `all` must outlive them.
  AllRows(AllRows& all, std::vector<bool> marks);
  AllRows(const AllRows&) = delete;
  AllRows& operator=(const AllRows&) = delete;

  /// No block is empty.
  void for_each(const Take& take);
  [[nodiscard]] std::size_t count();
  [[nodiscard]] bool is_one_block() const { return kept_.size() == 1; }

 private:
  std::string name_;
  std::function<void(const Take&)> read_;
  std::vector<SampleBlock> kept_;
  std::optional<std::size_t> count_;
};

/// Unmarks rows at random, until at most so many are left.
std::vector<bool> thinned(std::vector<bool> marks, std::size_t most);

}  // namespace flatnet::table
