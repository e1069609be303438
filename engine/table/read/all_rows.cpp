#include "table/read/all_rows.hpp"

#include <algorithm>

#include "core/random.hpp"

namespace flatnet::table {

AllRows::AllRows(Samples& samples) : name_(samples.data().name()) {
  if (!samples.is_read_in_passes()) {
    count_ = kept_.emplace_back(samples.all()).rows();
    return;
  }
  samples.find_label_header();
  read_ = [&samples](const Take& take) {
    samples.rewind();
    while (const std::optional<SampleBlock> block = samples.next(0)) take(*block);
  };
}

AllRows::AllRows(AllRows& all, std::vector<bool> mask) : name_(all.name_) {
  read_ = [&all, mask = std::move(mask)](const Take& take) {
    std::size_t first = 0;
    all.for_each([&](const SampleBlock& block) {
      std::vector<std::int64_t> rows;
      for (std::size_t row = 0; row < block.rows() && first < mask.size(); ++row) {
        if (mask[first++]) rows.push_back(static_cast<std::int64_t>(row));
      }
      if (!rows.empty()) take(rows.size() == block.rows() ? block : block.only(rows));
    });
  };
}

void AllRows::for_each(const Take& take) {
  constexpr std::size_t most_kept_bytes = std::size_t{32} << 20;
  if (!kept_.empty()) {
    for (const SampleBlock& block : kept_) take(block);
    return;
  }
  std::vector<SampleBlock> blocks;
  std::size_t rows = 0;
  std::size_t bytes = 0;
  read_([&](const SampleBlock& block) {
    take(block);
    rows += block.rows();
    bytes += block.data.bytes() + (block.labels ? block.labels->bytes() : 0);
    blocks.push_back(block);
    if (count_ || bytes > most_kept_bytes) blocks.clear();
  });
  if (count_.value_or(rows) != rows) fail("{} changed while it was being read", name_);
  count_ = rows;
  kept_ = std::move(blocks);
}

std::size_t AllRows::count() {
  if (!count_) for_each([](const SampleBlock& /*block*/) {});
  return count_.value_or(0);
}

std::vector<bool> thinned(std::vector<bool> mask, std::size_t most) {
  auto left = static_cast<std::size_t>(std::ranges::count(mask, true));
  // The choice is random, since a fixed stride could coincide with a pattern in the rows.
  for (std::size_t row = 0; row < mask.size(); ++row) {
    if (!mask[row]) continue;
    mask[row] = random::draw(0, row) % left-- < most;
    most -= mask[row] ? 1 : 0;
  }
  return mask;
}

}  // namespace flatnet::table
