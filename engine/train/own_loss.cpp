#include "train/own_loss.hpp"

#include "core/fail.hpp"
#include "dataset/checks.hpp"
#include "dataset/results.hpp"
#include "optimize/minimizer.hpp"
#include "optimize/option_use.hpp"
#include "train/rate_schedule.hpp"
#include "train/training_checks.hpp"

namespace flatnet::own_loss {
namespace {

void check_finite(const Matrix& deltas) {
  with_real(deltas.type, [&]<class T>(T) {
    for (std::size_t row = 0; row < deltas.rows; ++row) {
      if (!std::ranges::all_of(std::span(deltas.row<T>(row), deltas.columns),
                               [](T delta) { return std::isfinite(delta); }))
        fail<DivergedError>(
            "backward: the outputs' gradient of row {} is NaN or infinite, so nothing was added", row);
    }
  });
}

}  // namespace

BackwardRows::BackwardRows(const char* operation, const Network& network, const Tensor& given_inputs,
                           const Tensor& output_gradient, const Tensor& input_gradient) {
  check_inputs(operation, network, given_inputs);
  check_outputs(operation, "outputs' gradients", network, given_inputs, output_gradient);
  inputs = given_inputs.to(network.precision());
  deltas = output_gradient.to(network.precision());
  if (!input_gradient.defined()) return;
  if (inputs.is_sparse()) fail("{}: sparse rows have no gradient of their own; give dense ones", operation);
  check_result(operation, "inputs' gradients", input_gradient, inputs.extent(), inputs.type());
  inputs = apart_from(inputs, input_gradient);
  deltas = apart_from(deltas, input_gradient);
  derivatives = input_gradient.matrix();
}

Job BackwardRows::job(std::uint32_t dropout_key) const {
  return {.rows = inputs.rows(),
          .inputs = inputs.stored(),
          .targets = deltas.matrix(),
          .dropout_key = dropout_key,
          .derivatives = derivatives};
}

Tensor forward(const TrainingRun& run, PlanKeeper& plans, const Tensor& inputs, Tensor out,
               Interrupt interrupt) {
  check_inputs("forward", run.network, inputs);
  const Tensor rows = inputs.to(run.network.precision());
  if (!out.defined()) out = result_beside(rows, run.network.outputs());
  check_result("forward", "outputs", out, {rows.rows(), run.network.outputs()}, rows.type());
  plans.prepare_own_step("forward", rows);
  plans.trainer()->forward({.rows = rows.rows(),
                            .inputs = apart_from(rows, out).stored(),
                            .outputs = out.matrix(),
                            .dropout_key = run.dropout_key()},
                           interrupt);
  interrupt.throw_if_set();
  return out;
}

void backward(TrainingRun& run, PlanKeeper& plans, const BackwardRows& rows, Interrupt interrupt) {
  // A step has no earlier weights to go back to. Looking at a device's memory would wait for its queue.
  if (const Matrix deltas = rows.deltas.matrix(); deltas.size() > 0 && deltas.backend->is_host())
    check_finite(deltas);
  plans.prepare_own_step("backward", rows.inputs);
  DeviceTrainer& trainer = *plans.trainer();
  // An interrupt would leave part of this call in the device's gradient, so the sum so far is saved first.
  std::vector<double> before;
  if (interrupt.is_watched() && trainer.has_gradient()) before = trainer.own_gradient();
  trainer.backward(rows.job(run.dropout_key()), interrupt);
  if (!interrupt.is_set()) {
    // A device's scratch must not grow with the rows.
    const std::size_t most = trainer.compiled().plan().launch_rows;
    for (std::size_t first = 0; first < rows.inputs.rows(); first += most)
      run.input_range.add(rows.inputs.view({first, std::min(most, rows.inputs.rows() - first)}));
    return;
  }
  trainer.discard_step();
  run.state.gradient = std::move(before);
  interrupt.throw_if_set();
}

void step(TrainingRun& run, PlanKeeper& plans, const StepOptions& options) {
  // These checks come before the ranks' first exchange, so that an error leaves every gradient as it was.
  if (is_minimizer(run.options.optimizer))
    fail(
        "step: L-BFGS, BFGS and Levenberg-Marquardt must see the loss itself, so they need `fit`, or for a "
        "loss of your own `minimize`");
  if (!std::isfinite(options.rate_share) || options.rate_share < 0)
    fail("step: the rate's share is {}; it must be at least 0", options.rate_share);
  if (run.rule.needs_loss() && !std::isfinite(options.loss))
    fail("step: iRPROP+ needs the loss, and it is {}", options.loss);
  check_options_suit_step(run.options, options, run.has_used_loss);
  run.check_new_unknowns("step", {});
  run.check_not_busy("step");
  plans.restore_gradient();
  DeviceTrainer* const trainer = plans.trainer();
  if (trainer == nullptr || !run.on_any_rank(trainer->has_gradient()))
    fail("step: there is no gradient; call backward first");
  // `fit` would copy the weights of rank 0, but here each rank has already computed a gradient from its own.
  if (run.options.ranks && run.state.steps == 0)
    check_ranks_start_alike(*run.options.ranks, trainer->state().weights());
  if (run.options.ranks) run.input_range.share(*run.options.ranks);
  double loss = options.loss;
  if (run.options.ranks && run.rule.needs_loss()) run.options.ranks->sum({&loss, 1});
  const bool rose = run.rule.needs_loss() && loss > run.state.last_loss;
  trainer->update(run.rule,
                  run.rule.scalars(run.state.steps + 1, warmup_share(run) * options.rate_share, rose));
  ++run.state.steps;
  if (run.rule.needs_loss()) run.state.last_loss = loss;
  // The weights that an earlier `fit` kept, for a divergence or as the best, are now out of date.
  trainer->state().forget_kept();
  run.state.best_epoch = 0;
}

}  // namespace flatnet::own_loss
