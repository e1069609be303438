#include "host/steps.hpp"

#include "host/jit/tile_code.hpp"
#include "host/moves.hpp"

namespace flatnet::host {
namespace {

std::vector<Range> taps_on_input(const Slide& slide) {
  std::vector<Range> taps(slide.output);
  for (std::size_t position = 0; position < slide.output; ++position)
    taps[position] = slide.taps_on_input(position);
  return taps;
}

Epilogue epilogue_of(const expr::Program& program) {
  const auto is_input = [&](expr::Id id, std::size_t index) {
    return program.nodes[id] == expr::Node{.op = expr::Op::input, .index = index};
  };
  const expr::Node& last = program.nodes[program.outputs[0]];
  if (program.outputs.size() > 1) return Epilogue::other;
  if (is_input(program.outputs[0], 0)) return Epilogue::none;
  if (last.op == expr::Op::relu && is_input(last.operands[0], 0)) return Epilogue::relu;
  const bool gates =
      last.op == expr::Op::gate && is_input(last.operands[0], 1) && is_input(last.operands[1], 0);
  return gates ? Epilogue::relu_backward : Epilogue::other;
}

/// Returns the step's map, or its product's epilogue as a map if that may need a separate pass over the sums.
std::optional<FusedMap> pass_of(const Step& step) {
  if (const auto* map = step.as<FusedMap>()) return *map;
  if (step.product() == nullptr || step.adds_to_gradient()) return std::nullopt;
  const Epilogue epilogue = epilogue_of(step.product()->epilogue);
  if (epilogue == Epilogue::none || (epilogue != Epilogue::other && !step.slides())) return std::nullopt;
  // The sums are in the step's last slot. If they are a result, they can stay there.
  expr::Program program = step.product()->epilogue;
  if (program.nodes[program.outputs.back()] == expr::Node{.op = expr::Op::input}) program.outputs.pop_back();
  const std::size_t results = program.outputs.size();
  return FusedMap{.program = std::move(program),
                  .axis = {step.out[0].width},
                  .broadcast = std::vector<bool>(step.in.size()),
                  .reductions = std::vector<std::optional<ir::Reduction::Kind>>(results)};
}

/// With a row in each lane, the left operand is the weights, read from the flat array.
template <class T>
void multiply_lanes(const StepRows<T>& rows, Epilogue epilogue) {
  const Step& step = *rows.step;
  const FusedProduct& fused = *step.product();
  const bool is_forward = fused.contract.role == ir::Contract::Role::forward;
  const std::size_t units = fused.contract.geometry.filters;
  const Product<T> product{.rows = step.out[0].width,
                           .columns = rows.tile_lanes,
                           .depth = step.in[0].width,
                           .a = rows.weights + fused.contract.weights,
                           .a_row_step = is_forward ? 1 : units,
                           .a_depth_step = is_forward ? units : 1,
                           .b = rows.in[0],
                           .b_stride = rows.tile_lanes,
                           .c = rows.sums(),
                           .c_row_step = rows.tile_lanes,
                           .row_bias = fused.bias == none ? nullptr : rows.weights + fused.bias,
                           .epilogue = epilogue,
                           .y = epilogue == Epilogue::relu_backward ? rows.in[1] : nullptr};
  multiply(&product);
}

template <class T>
void multiply_slots(const ir::MatMul& matrices, const StepRows<T>& rows) {
  const Step& step = *rows.step;
  Product<T> product{.rows = matrices.rows,
                     .columns = matrices.columns,
                     .depth = matrices.depth,
                     .a_row_step = matrices.left.row,
                     .a_depth_step = matrices.left.column,
                     .b_stride = matrices.right.row,
                     .c_row_step = matrices.result.row};
  for (std::size_t row = 0; row < rows.rows; ++row) {
    for (std::size_t batch = 0; batch < matrices.batches; ++batch) {
      product.a = rows.in[0] + row * step.in[0].width + batch * matrices.left.batch;
      product.b = rows.in[1] + row * step.in[1].width + batch * matrices.right.batch;
      product.c = rows.out[0] + row * step.out[0].width + batch * matrices.result.batch;
      multiply(&product);
    }
  }
}

// These two are not inlined, or every step would pay for their large stack frames.

template <class T>
[[gnu::noinline]] void run_map(const FusedMap& map, const Formula& formula, const StepRows<T>& rows) {
  using Access = typename FormulaCall<T>::Input::Access;
  std::array<typename FormulaCall<T>::Input, 2 * most_operands> inputs;
  std::size_t count = 0;
  for (; count < map.broadcast.size(); ++count)
    inputs[count] = {rows.in[count], map.broadcast[count] ? Access::slice : Access::element, 0};
  for (const Range weights : map.parameters)
    inputs[count++] = {rows.weights + weights.start, weights.count == 1 ? Access::single : Access::channel,
                       weights.count};
  const std::array scalars{rows.job->loss_scale, rows.job->report_scale};
  ir::AxisView axis{rows.outer() * map.axis.outer, map.axis.length, map.axis.inner * rows.inner()};
  if (axis.length == 1) axis = {1, axis.size()};
  const FormulaCall<T> call{
      &formula, std::span(inputs).first(count), scalars, rows.out, axis, false, rows.inner(), map.axis};
  evaluate(&call);
}

template <class T>
[[gnu::noinline]] void run_epilogue(const Formula& formula, const StepRows<T>& rows) {
  const Step& step = *rows.step;
  std::array<typename FormulaCall<T>::Input, most_operands> inputs;
  for (std::size_t k = 0; k < step.in.size(); ++k)
    inputs[k] = {k == 0 ? rows.sums() : rows.in[k], FormulaCall<T>::Input::Access::element, 0};
  const FormulaCall<T> call{&formula,
                            std::span(inputs).first(step.in.size()),
                            {},
                            rows.out,
                            {1, rows.outer() * step.out[0].width * rows.inner()}};
  evaluate(&call);
}

}  // namespace

template <class T>
Steps<T>::Steps(const Plan& plan, bool by_units)
    : plan_(plan), target_(jit::target_for(plan)), prepared_(plan.steps.size()) {
  if (target_) module_.emplace(*target_);
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    if (is_own(plan.steps[index])) prepare(plan.steps[index], prepared_[index], by_units);
  }
  if (!module_ || module_->seal()) return;
  for (const Prepared& prepared : prepared_) {
    if (prepared.product) prepared.product->drop_generated_code();
  }
}

template <class T>
auto Steps<T>::generate_passes() const -> std::unique_ptr<Passes> {
  auto passes = std::make_unique<Passes>();
  passes->of_steps.resize(plan_.steps.size());
  if (!target_) return passes;
  jit::Module& module = passes->module.emplace(*target_);
  for (std::size_t index = 0; index < plan_.steps.size(); ++index) {
    const std::optional<FusedMap> map = pass_of(plan_.steps[index]);
    if (map && is_own(plan_.steps[index])) passes->of_steps[index] = jit::MapPass::add_to(module, *map);
  }
  if (!module.seal()) passes->of_steps.assign(plan_.steps.size(), {});
  return passes;
}

template <class T>
bool Steps<T>::run_pass(std::size_t index, const StepRows<T>& rows, const T* first_input) const {
  const std::optional<jit::MapPass>& pass = passes_.get([this] { return generate_passes(); }).of_steps[index];
  if (pass) pass->run(rows, first_input);
  return pass.has_value();
}

template <class T>
void Steps<T>::prepare(const Step& step, Prepared& prepared, bool by_units) {
  if (const std::optional<FusedMap> map = pass_of(step)) prepared.formula = Formula(*map);
  if (const auto* pool = step.as<FusedPool>()) {
    prepared.taps_down = taps_on_input(pool->pool.geometry.down);
    prepared.taps_across = taps_on_input(pool->pool.geometry.across);
  }
  const FusedProduct* const product = step.product();
  if (product == nullptr) return;
  if (!step.adds_to_gradient()) prepared.epilogue = epilogue_of(product->epilogue);
  // On the layered path the threads share a gradient's weights, which generated code cannot do.
  const bool generates = module_ && (plan_.path() == Path::fused || !step.adds_to_gradient());
  if (by_units && product->method != FusedProduct::Method::blocked)
    prepared.product =
        std::make_unique<ProductStep<T>>(*product, prepared.epilogue, generates ? &*module_ : nullptr);
}

template <class T>
std::vector<const void*> Steps<T>::packed() const {
  std::vector<const void*> all;
  all.reserve(prepared_.size());
  for (const Prepared& prepared : prepared_)
    all.push_back(prepared.product ? prepared.product->packed() : nullptr);
  return all;
}

template <class T>
void Steps<T>::load_weights(const Matrix& weights) {
  weights_ = weights.row<T>();
  // A short batch is trained on one core, where the packed weights should stay.
  const bool stays = plan_.has_gradient() && plan_.goal.batch != 0 && plan_.path() == Path::fused &&
                     plan_.copies_for(plan_.goal.batch) == 1;
  in_parallel(stays ? 1 : threads_for(weights.columns), [&](Share share) {
    for (const Prepared& prepared : prepared_) {
      if (prepared.product) prepared.product->pack_weights(weights_, share);
    }
  });
  // Training loads new weights for each batch, and would not repay looking at them.
  for (const Prepared& prepared : prepared_) {
    if (prepared.product && !plan_.has_gradient() && plan_.goal.members == 1)
      prepared.product->allow_skipping(weights_);
  }
}

template <class T>
void Steps<T>::run_product(std::size_t index, const StepRows<T>& rows) const {
  const Prepared& prepared = prepared_[index];
  if (rows.tile_lanes != 0) {
    if (rows.step->adds_to_gradient()) return rows_in_lanes::add_to_gradient(&rows);
    multiply_lanes(rows, prepared.epilogue);
    if (prepared.epilogue == Epilogue::other) run_epilogue(prepared.formula, rows);
    return;
  }
  // A blocked product has no `ProductStep`: the caller has already multiplied, and only the epilogue is left.
  if (prepared.product && prepared.product->run(rows, {})) return;
  finish_product(index, rows);
}

template <class T>
void Steps<T>::finish_product(std::size_t index, const StepRows<T>& rows) const {
  if (!run_pass(index, rows, rows.sums())) run_epilogue(prepared_[index].formula, rows);
}

template <class T>
void Steps<T>::run_shared(std::size_t index, StepRows<T>& rows) const {
  const Step& step = plan_.steps[index];
  const ProductStep<T>* const product = prepared_[index].product.get();
  rows.step = &step;
  rows.weights = weights_;
  // Reading a dense layer's weights takes as long as multiplying them by so many rows.
  const std::size_t reading = product != nullptr && !step.slides() ? 4 : 0;
  const std::size_t work = step.uses(FusedProduct::Method::blocked) ? step.out[0].width : step.row_work();
  const std::size_t threads = step.as<ir::Accumulate>() ? 1 : threads_for((rows.rows + reading) * work);
  const auto has_panels = [&] { return step.out[0].width > threads / 2 * product->panel(); };
  const bool by_weights =
      product != nullptr &&
      (step.adds_to_gradient() || (!step.slides() && rows.rows < 48 * threads && has_panels()));
  if (!by_weights) return share_rows(threads, rows, [&](StepRows<T>& own) { run(index, own); });
  bool is_finished = false;
  in_parallel(threads, [&](Share share) {
    const bool has_epilogue = product->run(rows, share);
    if (share.index == 0) is_finished = has_epilogue;
  });
  if (is_finished) return;
  share_rows(threads_for(rows.rows * step.out[0].width), rows,
             [&](const StepRows<T>& own) { finish_product(index, own); });
}

template <class T>
void Steps<T>::run(std::size_t index, StepRows<T>& rows) const {
  const Prepared& prepared = prepared_[index];
  const bool in_lanes = rows.tile_lanes != 0;
  rows.step = &plan_.steps[index];
  if (!in_lanes) rows.weights = weights_;
  std::visit(
      Overloaded{
          [&](const ir::Load& each) { run_load(each, rows); },
          [&](const ir::Store& each) { run_store(each, rows); },
          [&](const ir::Transpose& each) { run_transpose(each, rows); },
          [&](const ir::Piece& each) { run_copy(each, rows); },
          [&](const ir::Delay& each) { run_delay(each, rows); },
          [&](const ir::Gather&) { run_gather(&rows); },
          [&](const ir::Constant& each) { run_constant(each, rows); },
          [&](const ScatterOperand& each) { run_scatter_operand(each, rows); },
          [&](const ir::Corners&) { run_corners(&rows); }, [&](const ir::Lookup&) { run_lookup(&rows); },
          [&](const ir::Mask&) { draw_mask(&rows); },
          [&](const ir::Accumulate&) { in_lanes ? rows_in_lanes::accumulate(&rows) : accumulate(&rows); },
          [&](const FusedMap& each) {
            if (in_lanes || !run_pass(index, rows, each.broadcast.empty() ? nullptr : rows.in[0]))
              run_map(each, prepared.formula, rows);
          },
          [&](const FusedProduct&) { run_product(index, rows); },
          [&](const ir::MatMul& each) { multiply_slots(each, rows); },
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
