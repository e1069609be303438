#include "table/model/row_split.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/random.hpp"
#include "formats/dates.hpp"
#include "formats/numbers.hpp"

namespace flatnet::table {
namespace {

/// Returns the numbers below `count`, sorted by `rank` and shuffled where that is equal.
template <class Rank>
std::vector<std::size_t> shuffled_by(std::size_t count, std::uint64_t seed, const Rank& rank) {
  const std::uint64_t key = random::key(seed, random::Stream::order, Range::to_end - 1);
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](std::size_t each) { return std::pair(rank(each), random::draw(key, each)); });
  return order;
}

std::optional<double> time_of(const Block& block, std::size_t row, std::size_t column,
                              const std::string& format) {
  std::vector<Time> times = block.times(row, column, format);
  std::erase_if(times, std::mem_fn(&Time::is_span));
  if (times.empty()) return std::nullopt;
  if (times.front().value != times.back().value)
    block.reject(row, column, "could be two dates; give `date_format`");
  return times[0].value;
}

}  // namespace

std::vector<bool> RowSplit::held(std::size_t part) const {
  std::vector<bool> mask(part_of.size());
  for (std::size_t row = 0; row < mask.size(); ++row) mask[row] = part_of[row] == part;
  return mask;
}

std::vector<bool> RowSplit::training(std::size_t part) const {
  std::vector<bool> mask(part_of.size());
  for (std::size_t row = 0; row < mask.size(); ++row)
    mask[row] = is_in_time ? part_of[row] > part : part_of[row] != part;
  return mask;
}

RowSplit split_at_random(const std::vector<float>& classes, std::uint64_t seed) {
  RowSplit split{std::vector<std::size_t>(classes.size())};
  std::size_t place = 0;
  for (const std::size_t row :
       shuffled_by(classes.size(), seed, [&](std::size_t each) { return classes[each]; }))
    split.part_of[row] = place++ % split.parts;
  return split;
}

RowSplit split_by_column(const Samples& samples, AllRows& rows, const Labels& labels,
                         const RunSettings& options) {
  struct Group {
    std::optional<double> time;
    std::size_t rows = 0;
    std::size_t part = 0;
  };
  const std::size_t column = samples.data().listed(options.split_by, "`split_by`").at(0);
  const auto input = std::ranges::find(labels.inputs, samples.data().name_of(column)) - labels.inputs.begin();
  const std::string& format = input < std::ssize(labels.readings)
                                  ? labels.readings[static_cast<std::size_t>(input)].format
                                  : options.format.date_format;
  std::map<std::string, std::size_t> known;
  std::vector<Group> groups;
  RowSplit split{{}, 0, true};
  rows.for_each([&](const SampleBlock& block) {
    for (std::size_t row = 0; row < block.rows(); ++row) {
      const std::string label = block.data.label(row, column);
      const auto [entry, is_new] = known.try_emplace(label, groups.size());
      if (is_new) groups.push_back({time_of(block.data, row, column, format)});
      split.is_in_time &= groups[entry->second].time || means_no_number(label);
      ++groups[split.part_of.emplace_back(entry->second)].rows;
    }
  });
  if (groups.size() < 2)
    fail("`split_by` needs a column with at least two values, so that some can be held out");
  // In time, the latest groups come first, and rows without a date last. Otherwise the largest come first,
  // and each goes to the part that is then smallest.
  const auto rank = [&](std::size_t each) {
    return split.is_in_time ? -groups[each].time.value_or(-HUGE_VAL)
                            : -static_cast<double>(groups[each].rows);
  };
  std::array<std::size_t, RowSplit::most_parts> sizes{};
  std::size_t part = 0;
  std::size_t left = groups.size();
  for (const std::size_t each : shuffled_by(groups.size(), options.training.seed, rank)) {
    const bool is_full = sizes.at(part) * sizes.size() >= split.part_of.size() || (--left == 0 && part == 0);
    part = split.is_in_time ? std::min(part + (is_full ? 1 : 0), sizes.size() - 1)
                            : static_cast<std::size_t>(std::ranges::min_element(sizes) - sizes.begin());
    sizes.at(groups[each].part = part) += groups[each].rows;
    split.parts = std::max(split.parts, part + 1);
  }
  // An earlier part would have too few rows before it to learn from.
  if (split.is_in_time) split.parts = std::min<std::size_t>(split.parts - 1, 2);
  for (std::size_t& group : split.part_of) group = groups[group].part;
  return split;
}

}  // namespace flatnet::table
