#include "all_rows.hpp"

#include "core/fail.hpp"

namespace flatnet::cli {

AllRows::AllRows(Samples& samples) : samples_(samples) {
  if (samples.is_read_in_passes()) {
    samples.find_label_header();
  } else {
    count_ = whole_.emplace(samples.all()).rows();
  }
}

void AllRows::for_each(const std::function<bool(const SampleBlock&, std::size_t)>& take) {
  if (whole_) {
    take(*whole_, 0);
    return;
  }
  samples_.rewind();
  std::size_t rows = 0;
  while (const std::optional<SampleBlock> block = samples_.next(0)) {
    if (!take(*block, rows)) return;
    rows += block->rows();
  }
  if (count_.value_or(rows) != rows) fail("{} changed while it was being read", samples_.data().name());
  count_ = rows;
}

std::size_t AllRows::count() {
  if (!count_) for_each([](const SampleBlock& /*block*/, std::size_t /*first*/) { return true; });
  return count_.value_or(0);
}

std::vector<std::vector<Tally>> AllRows::tally(Side side, const Columns& columns, std::size_t most) {
  std::vector<std::vector<Tally>> all(columns.size());
  for_each([&](const SampleBlock& block, std::size_t first) {
    bool goes_on = false;
    for (std::size_t i = 0; i < columns.size(); ++i) {
      if (all[i].size() > most) continue;
      for (Tally& each : block.side(side).tally(columns[i], most)) {
        each.first_row += first;
        all[i].push_back(std::move(each));
      }
      if (first > 0) all[i] = merged(all[i]);
      goes_on |= all[i].size() <= most;
    }
    return goes_on;
  });
  return all;
}

void AllRows::reject(Side side, std::size_t row, std::size_t column, const std::string& cause) {
  for_each([&](const SampleBlock& block, std::size_t first) {
    if (row < first + block.rows()) block.side(side).reject(row - first, column, cause);
    return true;
  });
  fail("{} changed while it was being read", samples_.data().name());
}

}  // namespace flatnet::cli
