#include "explain/row_sample.hpp"

#include "core/fail.hpp"
#include "core/random.hpp"
#include "device/sparse_rows.hpp"

namespace flatnet::explain {

void RowSample::add(const Tensor& inputs, const Tensor& targets) {
  if (seen_ > 0 && (inputs.is_sparse() != is_sparse_ || targets.columns() != target_columns_))
    fail("importance: all blocks must be sparse or all dense, and have equally many columns of targets");
  is_sparse_ = inputs.is_sparse();
  target_columns_ = targets.columns();
  const std::uint64_t stream = random::key(seed_, random::Stream::order, 0);
  const Tensor sparse = is_sparse_ ? inputs.to(DType::f64) : Tensor();
  for (std::size_t row = 0; row < inputs.rows(); ++row) {
    const std::uint64_t key = random::draw(stream, seen_++);
    if (key >= smallest_dropped_) continue;
    SampledRow own{{}, {}, targets.view({row, 1}).to_vector<double>()};
    if (is_sparse_) {
      const SparseRow<double> non_zeros(sparse.stored(), row);
      own.columns.assign(non_zeros.columns, non_zeros.columns + non_zeros.count);
      own.values.assign(non_zeros.values, non_zeros.values + non_zeros.count);
    } else {
      own.values = inputs.view({row, 1}).to_vector<double>();
    }
    keep(key, std::move(own));
  }
}

void RowSample::keep(std::uint64_t key, SampledRow row) {
  constexpr std::size_t most_values = std::size_t{1} << 22;
  values_ += row.values.size() + outputs_;
  kept_.emplace(key, std::move(row));
  while (kept_.size() > most_rows || (values_ > most_values && kept_.size() > 2)) {
    const auto last = kept_.extract(std::prev(kept_.end()));
    smallest_dropped_ = last.key();
    values_ -= last.mapped().values.size() + outputs_;
  }
}

std::vector<const SampledRow*> RowSample::rows() const {
  std::vector<const SampledRow*> rows;
  rows.reserve(kept_.size());
  for (const auto& [key, row] : kept_) rows.push_back(&row);
  return rows;
}

}  // namespace flatnet::explain
