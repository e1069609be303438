// Marks the blocks of the lookup weights' gradient that may hold sums, so that an update can skip the rest.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>

#include "device/pipeline.hpp"

namespace flatnet::host {

/// Each block has a byte, and so has each group of 64 blocks, so finding a few among millions is quick.
class LookupMarks {
 public:
  static constexpr std::size_t group_blocks = 64;

  LookupMarks(std::uint8_t* marks, std::size_t weights)
      : groups_(LookupSums::mark_groups(weights)),
        of_blocks_(marks),
        of_groups_(marks + groups_ * group_blocks) {}
  LookupMarks(const Matrix& marks, std::size_t weights) : LookupMarks(marks.row<std::uint8_t>(), weights) {}

  /// Marks the blocks that hold these weights. Several threads may mark at the same time.
  void mark(std::size_t first, std::size_t count) const {
    for (std::size_t block = first / LookupSums::block; block * LookupSums::block < first + count; ++block)
      mark_block(block);
  }
  void mark_block(std::size_t block) const {
    std::atomic_ref(of_blocks_[block]).store(1, std::memory_order_relaxed);
    // Other threads' groups share this cache line, so it is written as seldom as possible.
    const std::atomic_ref group(of_groups_[block / group_blocks]);
    if (group.load(std::memory_order_relaxed) == 0) group.store(1, std::memory_order_relaxed);
  }

  [[nodiscard]] std::span<std::uint8_t> groups() const { return {of_groups_, groups_}; }

  /// Calls `visit` with the number of each marked block.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    for (std::size_t group = 0; group < groups_; ++group) {
      if (of_groups_[group] == 0) continue;
      for (std::size_t block = group * group_blocks; block < (group + 1) * group_blocks; ++block) {
        if (of_blocks_[block] != 0) visit(block);
      }
    }
  }

  /// Lists a group's marked blocks, clears their marks, and returns their number. `list` must have space for
  /// `group_blocks` numbers.
  std::size_t take_blocks(std::size_t group, std::uint32_t* list) const {
    std::size_t count = 0;
    for (std::size_t block = group * group_blocks; block < (group + 1) * group_blocks; ++block) {
      list[count] = static_cast<std::uint32_t>(block);
      count += of_blocks_[block];
    }
    std::memset(of_blocks_ + group * group_blocks, 0, group_blocks);
    return count;
  }

 private:
  std::size_t groups_;
  std::uint8_t* of_blocks_;
  std::uint8_t* of_groups_;
};

}  // namespace flatnet::host
