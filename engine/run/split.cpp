#include "run/split.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

#include "core/fail.hpp"
#include "core/random.hpp"
#include "device/matrix.hpp"
#include "run/classes.hpp"

namespace flatnet {
namespace {

Tensor rows_of(const Tensor& all, const std::vector<std::size_t>& rows) {
  if (!all.defined()) return {};
  Tensor part = Tensor::uninitialized({rows.size(), all.columns()}, all.type());
  const Matrix from = all.matrix();
  const Matrix to = part.matrix();
  for (std::size_t row = 0; row < rows.size(); ++row)
    copy(from.row_range(rows[row], 1), to.row_range(row, 1));
  return part;
}

Dataset rows_of(const Dataset& all, std::vector<std::size_t> rows) {
  std::ranges::sort(rows);
  return {rows_of(all.inputs, rows), rows_of(all.targets, rows), rows_of(all.weights, rows)};
}

}  // namespace

Split split(const Dataset& data, double share, std::uint64_t seed, bool by_class) {
  const Dataset all = data.to(Device::host());
  const std::size_t rows = all.inputs.rows();
  const std::vector<std::int64_t> classes =
      by_class ? chosen_classes(all.targets) : std::vector<std::int64_t>(rows);
  // The order of an epoch that never comes.
  const std::uint64_t key = random::key(seed, random::Stream::order, Range::to_end);
  std::vector<std::tuple<std::int64_t, std::uint64_t, std::size_t>> order(rows);
  for (std::size_t row = 0; row < rows; ++row) order[row] = {classes[row], random::draw(key, row), row};
  std::ranges::sort(order);

  std::vector<std::size_t> kept;
  std::vector<std::size_t> held;
  for (std::size_t i = 0; i < rows; ++i) {
    const auto [own_class, lot, row] = order[i];
    const bool first_of_class = i == 0 || std::get<0>(order[i - 1]) != own_class;
    const bool due = static_cast<double>(held.size()) + 0.5 <= share * static_cast<double>(i + 1);
    (due && !first_of_class ? held : kept).push_back(row);
  }
  if (held.empty()) fail("a validation share of {} leaves none of the {} rows to validate on", share, rows);
  return {rows_of(all, std::move(kept)), rows_of(all, std::move(held))};
}

}  // namespace flatnet
