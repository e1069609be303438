#include "host/steps.hpp"

#include <algorithm>
#include <utility>

#include "expr/activation.hpp"

namespace flatnet::host {
namespace {

std::vector<Range> taps_on_input(const Slide& slide) {
  std::vector<Range> taps(slide.output);
  for (std::size_t position = 0; position < slide.output; ++position)
    taps[position] = slide.taps_on_input(position);
  return taps;
}

template <class T>
void copy_runs(const T* from, std::size_t from_stride, T* to, std::size_t to_stride, std::size_t runs,
               std::size_t length) {
  if (from_stride == length && to_stride == length) {
    std::copy_n(from, runs * length, to);
    return;
  }
  for (std::size_t run = 0; run < runs; ++run)
    std::copy_n(from + run * from_stride, length, to + run * to_stride);
}

template <class T>
void load_rows(const Matrix& data, const StepRows<T>& rows) {
  if (!rows.job->order) {
    copy_runs(data.row<T>(rows.first), data.stride, rows.out[0], data.columns, rows.rows, data.columns);
    return;
  }
  const std::int64_t* const order = rows.job->order.template row<std::int64_t>() + rows.first;
  for (std::size_t row = 0; row < rows.rows; ++row) {
    // Shuffled rows defeat the hardware's prefetcher.
    if (row + 4 < rows.rows) __builtin_prefetch(data.row<T>(static_cast<std::size_t>(order[row + 4])));
    std::copy_n(data.row<T>(static_cast<std::size_t>(order[row])), data.columns,
                rows.out[0] + row * data.columns);
  }
}

template <class T>
void store_derivatives(const StepRows<T>& rows) {
  const Step& step = *rows.step;
  const Matrix& to = rows.job->derivatives;
  const std::size_t width = step.lines.length;
  for (std::size_t row = 0; row < rows.rows; ++row) {
    T* const first = to.row<T>(rows.first + row) + rows.job->direction * step.to.offset;
    const T* const values = rows.in[0] + row * width;
    if (step.to.stride == 1) std::copy_n(values, width, first);
    for (std::size_t i = 0; step.to.stride != 1 && i < width; ++i) first[i * step.to.stride] = values[i];
  }
}

Finish finish_of(const expr::Program& program) {
  // Never destroyed, so that a static object's destructor can still plan.
  static const auto& relu_backward = *new expr::Program(expr::compile("relu").backward);
  static const auto& tanh_backward = *new expr::Program(expr::compile("tanh").backward);
  if (program.is_identity()) return Finish::none;
  if (program.is(expr::Op::relu)) return Finish::relu;
  if (program.is(expr::Op::tanh)) return Finish::tanh;
  if (program.is(expr::Op::sigmoid)) return Finish::sigmoid;
  if (program == relu_backward) return Finish::relu_backward;
  if (program == tanh_backward) return Finish::tanh_backward;
  return program == expr::binary(expr::Op::multiply) ? Finish::times : Finish::other;
}

}  // namespace

template <class T>
Steps<T>::Steps(const Plan& plan, bool by_units) : plan_(plan), prepared_(plan.steps.size()) {
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    if (plan.device.kind != DeviceKind::host && !step.on_host) continue;
    prepared_[index].formula = Formula(step.program);
    if (step.is_product()) prepared_[index].finish = finish_of(step.program);
    if (by_units && step.is_product() && !step.blocked)
      prepared_[index].product = std::make_unique<ProductStep<T>>(step, prepared_[index].finish);
    if (step.is_pool()) {
      prepared_[index].taps_down = taps_on_input(step.geometry.down);
      prepared_[index].taps_across = taps_on_input(step.geometry.across);
    }
  }
}

template <class T>
void Steps<T>::load_weights(const Matrix& weights) {
  weights_ = weights.row<T>();
  in_parallel(threads_for(weights.columns), [&](Share share) {
    for (const Prepared& prepared : prepared_) {
      if (prepared.product) prepared.product->pack_weights(weights_, share);
    }
  });
}

template <class T>
void Steps<T>::run(std::size_t index, StepRows<T>& rows, Share share) const {
  const Step& step = plan_.steps[index];
  const Prepared& prepared = prepared_[index];
  const Job& job = *rows.job;
  const std::size_t width = step.lines.size();
  rows.step = &step;
  rows.weights = weights_;
  rows.formula = &prepared.formula;
  rows.taps_down = prepared.taps_down;
  rows.taps_across = prepared.taps_across;
  if (step.kind == StepKind::load_inputs || step.kind == StepKind::load_targets) {
    load_rows(step.kind == StepKind::load_inputs ? job.inputs : job.targets, rows);
  } else if (step.kind == StepKind::store_outputs) {
    copy_runs(rows.in[0], width, job.outputs.row<T>(rows.first), job.outputs.stride, rows.rows, width);
  } else if (step.kind == StepKind::store_derivatives) {
    store_derivatives(rows);
  } else if (step.kind == StepKind::seed) {
    std::fill_n(rows.out[0], rows.rows * width, T{0});
    for (std::size_t row = 0; row < rows.rows; ++row) rows.out[0][row * width + job.direction] = 1;
  } else if (step.kind == StepKind::copy_columns) {
    copy_runs(rows.in[0] + step.from.offset, step.from.stride, rows.out[0] + step.to.offset, step.to.stride,
              rows.rows * step.lines.outer, step.lines.length);
  } else if (step.kind == StepKind::transpose) {
    for (std::size_t row = 0; row < rows.rows; ++row) {
      const Transposition<T> image{rows.in[0] + row * width, step.lines.outer,          step.lines.length,
                                   step.lines.length,        rows.out[0] + row * width, step.lines.outer};
      transpose(&image);
    }
  } else if (step.kind == StepKind::map) {
    run_formula(rows, rows.in[0], rows.rows * width);
  } else if (step.blocked) {
    // The caller has made the sums.
    run_formula(rows, rows.out[rows.out[1] != nullptr ? 1 : 0], rows.rows * width);
  } else if (step.is_product()) {
    T* const y = rows.out[0];
    if (rows.out[1] != nullptr) rows.out[0] = rows.out[1];
    prepared.product->run(rows, share);
    const T* const sums = std::exchange(rows.out[0], y);
    if (!prepared.product->applies_formula()) run_formula(rows, sums, rows.rows * width);
  } else if (step.is_pool()) {
    run_pool_step(&rows);
  } else {
    run_row_step(&rows);
  }
}

template <class T>
void Steps<T>::run_in_lanes(std::size_t index, StepRows<T>& rows) const {
  rows.step = &plan_.steps[index];
  rows.formula = &prepared_[index].formula;
  rows.finish = prepared_[index].finish;
  if (rows.step->is_product() || rows.step->adds_to_gradient() ||
      rows.step->kind <= StepKind::store_derivatives) {
    run_lane_product(&rows);
  } else {
    run_lane_step(&rows);
  }
}

template class Steps<float>;
template class Steps<double>;

}  // namespace flatnet::host
