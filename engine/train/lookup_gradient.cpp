#include "train/lookup_gradient.hpp"

#include <array>

#include "flatnet/ranks.hpp"

namespace flatnet {

LookupGradient::LookupGradient(DeviceArrays& arrays) : arrays_(arrays) {
  const std::size_t weights = arrays.plan().goal.members * arrays.plan().member_stride();
  sums_ = {arrays.zeros(1, weights),
           marks_.matrix(arrays.backend(), DType::i64, 1, LookupSums::mark_words(weights))};
  arrays.backend().zero(sums_.marks);
}

Matrix LookupGradient::aside() {
  if (!aside_) aside_ = arrays_.zeros(3, sums_.gradient.columns);
  return aside_;
}

void LookupGradient::add(const Matrix& from, const Matrix& to) {
  expr::Graph graph;
  arrays_.backend().map(graph.program({graph.apply(expr::Op::add, graph.input(0), graph.input(1))}),
                        std::array{to, from}, {}, to);
}

void LookupGradient::set_aside(bool first) {
  const Matrix total = aside().row_range(0, 1);
  first ? copy(sums_.gradient, total) : add(sums_.gradient, total);
  arrays_.backend().zero(sums_.gradient);
}

void LookupGradient::take_back() { add(aside_.row_range(0, 1), sums_.gradient); }

void LookupGradient::sum_over(Ranks& ranks) {
  sum_over_ranks(ranks, sums_.gradient, sums_.gradient, on_host_);
  unmarked_ = true;
}

void LookupGradient::restore(std::span<const double> sum) {
  for (const auto [start, count] : arrays_.plan().lookups)
    upload(sum.subspan(start, count), sums_.gradient.column_range(start, count));
  unmarked_ = true;
}

void LookupGradient::add_squares(const ClipRule& rule, const Matrix& sums) {
  arrays_.backend().update({&rule.squares, {}, aside(), sums_.gradient});
  add(arrays_.row_sums(aside_.row_range(1, 2)), sums);
}

void LookupGradient::clip(const ClipRule& rule, const Matrix& sums) {
  const std::array inputs{aside_.row_range(0, 1), sums.column_range(0, 1), sums.column_range(1, 1)};
  arrays_.backend().map(rule.clipped, inputs, {&rule.norm, 1}, sums_.gradient);
}

void LookupGradient::update(const UpdateRule& rule, std::span<const double> scalars, const Matrix& state) {
  Update update{&rule.lookup_program(), scalars, state.column_range(0, sums_.gradient.columns),
                sums_.gradient};
  if (std::exchange(unmarked_, false)) {
    arrays_.backend().zero(sums_.marks);
  } else {
    update.is_adam = rule.is_adam();
    update.marks = sums_.marks;
  }
  arrays_.backend().update(update);
}

void LookupGradient::clear() {
  for (const Matrix& matrix : {sums_.gradient, sums_.marks}) arrays_.backend().zero(matrix);
  unmarked_ = false;
}

}  // namespace flatnet
