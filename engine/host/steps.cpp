#include "host/steps.hpp"

#include <algorithm>

#include "expr/parse.hpp"
#include "host/moves.hpp"

namespace flatnet::host {
namespace {

std::vector<Range> taps_on_input(const Slide& slide) {
  std::vector<Range> taps(slide.output);
  for (std::size_t position = 0; position < slide.output; ++position)
    taps[position] = slide.taps_on_input(position);
  return taps;
}

/// The product writes its sums to the step's last slot. If they are a result, the formula need not copy them.
expr::Program without_kept_sums(expr::Program epilogue) {
  const expr::Node& last = epilogue.nodes[epilogue.outputs.back()];
  if (epilogue.outputs.size() > 1 && last.op == expr::Op::input && last.index == 0)
    epilogue.outputs.pop_back();
  return epilogue;
}

// These two stay out of line, or every step would pay for their large stack frames.

template <class T>
[[gnu::noinline]] void run_map(const FusedMap& map, const Formula& formula, const StepRows<T>& rows) {
  using Access = typename Cells<T>::Input::Access;
  std::array<typename Cells<T>::Input, 2 * most_operands> inputs;
  std::size_t count = 0;
  for (; count < map.broadcast.size(); ++count)
    inputs[count] = {rows.in[count], map.broadcast[count] ? Access::line : Access::cell, 0};
  for (const Range weights : map.parameters)
    inputs[count++] = {rows.weights + weights.start, weights.count == 1 ? Access::single : Access::channel,
                       weights.count};
  const std::array scalars{rows.job->loss_scale, rows.job->report_scale};
  ir::Lines lines{rows.outer() * map.lines.outer, map.lines.length, map.lines.inner * rows.inner()};
  if (lines.length == 1) lines = {1, lines.size()};
  const Cells<T> cells{&formula,    std::span(inputs).first(count), scalars, rows.out, lines, false,
                       rows.inner()};
  evaluate(&cells);
}

template <class T>
[[gnu::noinline]] void run_epilogue(const Formula& formula, const StepRows<T>& rows) {
  const Step& step = *rows.step;
  std::array<typename Cells<T>::Input, most_operands> inputs;
  for (std::size_t k = 0; k < step.in.size(); ++k)
    inputs[k] = {k == 0 ? rows.out[step.out.size() - 1] : rows.in[k], Cells<T>::Input::Access::cell, 0};
  const Cells<T> cells{&formula,
                       std::span(inputs).first(step.in.size()),
                       {},
                       rows.out,
                       {1, rows.outer() * step.out[0].width * rows.inner()}};
  evaluate(&cells);
}

}  // namespace

bool is_squared_error(const FusedMap& map) {
  if (map.broadcast != std::vector{false, false} || !map.parameters.empty() || map.reductions.size() != 2 ||
      map.reductions[1])
    return false;
  expr::Graph graph;
  const std::vector<expr::Id> inputs = graph.inputs(2);
  const expr::Names names{{"error", graph.apply(expr::Op::subtract, inputs[0], inputs[1])},
                          {"scale", graph.scalar(static_cast<std::size_t>(ir::Scalar::Name::loss_scale))}};
  const std::vector wanted{expr::parse(graph, "error * error", names),
                           expr::parse(graph, "scale * (error + error)", names)};
  const bool sums_row =
      map.lines.size() == 1 || (map.lines.count() == 1 && map.reductions[0] == ir::Reduction::Kind::sum);
  return sums_row && graph.call(map.program, inputs) == wanted;
}

Epilogue epilogue_of(const expr::Program& program) {
  const auto is = [&](std::string_view formula) { return expr::is_formula(program, formula); };
  if (is("a")) return Epilogue::none;
  if (is("relu(a)")) return Epilogue::relu;
  if (is("tanh(a)")) return Epilogue::tanh;
  if (is("sigmoid(a)")) return Epilogue::sigmoid;
  if (is("a * (1 - b * b)")) return Epilogue::tanh_backward;
  if (is("a * b") || is("b * a")) return Epilogue::times;
  const expr::Node& last = program.nodes.back();
  const bool gates = program.nodes.size() == 3 && program.outputs.size() == 1 && last.op == expr::Op::gate &&
                     program.nodes[last.operands[0]].index == 1 &&
                     program.nodes[last.operands[1]] == expr::Node{.op = expr::Op::input};
  return gates ? Epilogue::relu_backward : Epilogue::other;
}

template <class T>
Steps<T>::Steps(const Plan& plan, bool by_units) : plan_(plan), prepared_(plan.steps.size()) {
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    Prepared& prepared = prepared_[index];
    if (!plan.is_for_host() && !step.place.on_host) continue;
    if (const auto* map = step.as<FusedMap>()) {
      prepared.formula = Formula(*map);
      prepared.squared_error = is_squared_error(*map);
    }
    if (const auto* pool = step.as<FusedPool>()) {
      prepared.taps_down = taps_on_input(pool->pool.geometry.down);
      prepared.taps_across = taps_on_input(pool->pool.geometry.across);
    }
    const FusedProduct* const product = step.product();
    if (product != nullptr && !step.adds_to_gradient()) {
      prepared.formula = Formula(without_kept_sums(product->epilogue));
      prepared.epilogue = epilogue_of(product->epilogue);
    }
    if (product != nullptr && by_units && product->method != FusedProduct::Method::blocked)
      prepared.product = std::make_unique<ProductStep<T>>(*product, prepared.epilogue);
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
void Steps<T>::run_product(const Prepared& prepared, StepRows<T>& rows, Share share) const {
  const Step& step = *rows.step;
  T* const* const results = rows.out;
  if (step.out.size() > 1) rows.out += step.out.size() - 1;
  rows.epilogue = Epilogue::none;
  if (rows.tile_lanes != 0) {
    if (prepared.epilogue != Epilogue::other) rows.epilogue = prepared.epilogue;
    rows_in_lanes::run_product(&rows);
  } else if (prepared.product) {
    // Without one, the caller has multiplied in blocks.
    prepared.product->run(rows, share);
    rows.epilogue = prepared.product->epilogue();
  }
  rows.out = results;
  if (rows.epilogue == prepared.epilogue) return;
  run_epilogue(prepared.formula, rows);
}

template <class T>
void Steps<T>::run(std::size_t index, StepRows<T>& rows, Share share) const {
  const Prepared& prepared = prepared_[index];
  const bool in_lanes = rows.tile_lanes != 0;
  rows.step = &plan_.steps[index];
  if (!in_lanes) rows.weights = weights_;
  // Most steps are products, and a test is quicker than a jump through a table.
  if (rows.step->product() != nullptr) return run_product(prepared, rows, share);
  std::visit(Overloaded{[&](const ir::Load& each) { run_load(each, rows); },
                        [&](const ir::Store& each) { run_store(each, rows); },
                        [&](const ir::Transpose& each) { run_transpose(each, rows); },
                        [&](const ir::Piece& each) { run_copy(each, rows); },
                        [&](const ir::Gather& each) { run_gather(each, rows); },
                        [&](const ir::Mask&) {
                          in_lanes ? rows_in_lanes::draw_mask(&rows) : units_in_lanes::draw_mask(&rows);
                        },
                        [&](const ir::Accumulate&) {
                          in_lanes ? rows_in_lanes::accumulate(&rows) : units_in_lanes::accumulate(&rows);
                        },
                        [&](const FusedMap& each) {
                          in_lanes&& prepared.squared_error ? rows_in_lanes::squared_error(&rows)
                                                            : run_map(each, prepared.formula, rows);
                        },
                        [&](const FusedProduct&) { run_product(prepared, rows, share); },
                        [&](const FusedPool&) {
                          rows.taps_down = prepared.taps_down;
                          rows.taps_across = prepared.taps_across;
                          run_pool_step(&rows);
                        },
                        // The pipeline makes transfers itself.
                        [](const Transfer&) {}},
             rows.step->operation);
}

template class Steps<float>;
template class Steps<double>;

}  // namespace flatnet::host
