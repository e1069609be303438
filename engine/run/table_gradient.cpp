#include "run/table_gradient.hpp"

#include <array>

#include "flatnet/ranks.hpp"

namespace flatnet {

TableGradient::TableGradient(DeviceArrays& arrays) : arrays_(arrays) {
  const std::size_t weights = arrays.plan().goal.members * arrays.plan().member_stride();
  sums_ = {arrays.zeros(1, weights),
           marks_.matrix(arrays.backend(), DType::i64, 1, TableSums::mark_words(weights))};
  arrays.backend().zero(sums_.marks);
}

Matrix TableGradient::aside() {
  if (!aside_) aside_ = arrays_.zeros(3, sums_.gradient.columns);
  return aside_;
}

void TableGradient::add(const Matrix& from, const Matrix& to) {
  expr::Graph graph;
  arrays_.backend().map(graph.program({graph.apply(expr::Op::add, graph.input(0), graph.input(1))}),
                        std::array{to, from}, {}, to);
}

void TableGradient::set_aside(bool first) {
  const Matrix total = aside().row_range(0, 1);
  first ? copy(sums_.gradient, total) : add(sums_.gradient, total);
  arrays_.backend().zero(sums_.gradient);
}

void TableGradient::take_back() { add(aside_.row_range(0, 1), sums_.gradient); }

void TableGradient::sum_over(Ranks& ranks) {
  sum_over_ranks(ranks, sums_.gradient, sums_.gradient, on_host_);
  unmarked_ = true;
}

void TableGradient::restore(std::span<const double> sum) {
  for (const auto [start, count] : arrays_.plan().tables)
    upload(sum.subspan(start, count), sums_.gradient.column_range(start, count));
  unmarked_ = true;
}

void TableGradient::add_squares(const ClipRule& rule, const Matrix& sums) {
  arrays_.backend().update({&rule.squares, {}, aside(), sums_.gradient});
  add(arrays_.row_sums(aside_.row_range(1, 2)), sums);
}

void TableGradient::clip(const ClipRule& rule, const Matrix& sums) {
  const std::array inputs{aside_.row_range(0, 1), sums.column_range(0, 1), sums.column_range(1, 1)};
  arrays_.backend().map(rule.clipped, inputs, {&rule.norm, 1}, sums_.gradient);
}

void TableGradient::update(const UpdateRule& rule, std::span<const double> scalars, const Matrix& state) {
  Update update{&rule.table_program(), scalars, state.column_range(0, sums_.gradient.columns),
                sums_.gradient};
  if (std::exchange(unmarked_, false)) {
    arrays_.backend().zero(sums_.marks);
  } else {
    update.is_adam = rule.is_adam();
    update.marks = sums_.marks;
  }
  arrays_.backend().update(update);
}

void TableGradient::clear() {
  for (const Matrix& matrix : {sums_.gradient, sums_.marks}) arrays_.backend().zero(matrix);
  unmarked_ = false;
}

}  // namespace flatnet
