#include "dataset/split.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

#include "core/fail.hpp"
#include "core/random.hpp"
#include "dataset/classes.hpp"
#include "device/matrix.hpp"

namespace flatnet {
namespace {

Tensor rows_of(const Tensor& all, const std::vector<std::int64_t>& rows) {
  return all.defined() ? all.with_rows(rows) : Tensor();
}

Dataset rows_where(const Dataset& own, const Shard& shard, const std::vector<bool>& marks, bool wanted) {
  std::vector<std::int64_t> rows;
  for (std::size_t row = 0; row < own.inputs.rows(); ++row) {
    if (marks[shard.place(row)] == wanted) rows.push_back(static_cast<std::int64_t>(row));
  }
  return {rows_of(own.inputs, rows), rows_of(own.targets, rows), rows_of(own.weights, rows)};
}

/// Returns the class of each row of every rank. The classes are floats because the ranks exchange them as a
/// sum.
std::vector<float> all_classes(const Dataset& own, const Shard& shard, std::size_t class_outputs) {
  std::vector<float> classes(shard.all_rows(own.inputs.rows()));
  if (class_outputs == 0) return classes;
  const std::vector<std::int64_t> chosen = target_classes(own.targets, class_outputs);
  for (std::size_t row = 0; row < chosen.size(); ++row)
    classes[shard.place(row)] = static_cast<float>(chosen[row]);
  shard.sum(std::span(classes));
  return classes;
}

}  // namespace

std::vector<bool> held_rows(const std::vector<float>& classes, double share, std::uint64_t seed) {
  const std::size_t rows = classes.size();
  if (rows > most_shared_rows)
    fail("{} rows are past the limit of {} for a validation share", rows, most_shared_rows);
  // This is the shuffling key of an epoch that never comes. No two rows draw the same number from it.
  const std::uint64_t key = random::key(seed, random::Stream::order, Range::to_end);
  std::vector<std::uint32_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::uint32_t row) { return random::draw(key, row); });

  // Think of the rows as sorted by class, and within a class by their draws. `due` marks evenly spaced places
  // in that order. Each class needs only its first place to find its rows' marks.
  std::map<float, Range> runs;
  for (const float each : classes) ++runs.try_emplace(each, Range{0, 0}).first->second.count;
  std::vector<bool> due(rows);
  std::size_t place = 0;
  std::size_t count = 0;
  for (auto& [each, run] : runs) {
    for (run.start = place++; place < run.start + run.count; ++place) {
      due[place] = static_cast<double>(count) + 0.5 <= share * static_cast<double>(place + 1);
      count += due[place] ? 1 : 0;
    }
  }
  if (count == 0) fail("a validation share of {} leaves none of the {} rows to validate on", share, rows);
  std::vector<bool> held(rows);
  for (const std::uint32_t row : order) held[row] = due[runs[classes[row]].start++];
  return held;
}

Split split(const Dataset& data, double share, std::uint64_t seed, std::size_t class_outputs,
            const Shard& shard) {
  const Dataset own = data.to(Device::host());
  const std::vector<bool> held = held_rows(all_classes(own, shard, class_outputs), share, seed);
  return {rows_where(own, shard, held, false), rows_where(own, shard, held, true), shard.where(held, false),
          shard.where(held, true)};
}

}  // namespace flatnet
