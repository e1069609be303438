#include "plan/lower.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "expr/parse.hpp"
#include "network/layers.hpp"
#include "plan/layer_steps.hpp"

namespace flatnet {
namespace {

/// Puts around the layers' steps what a goal needs: loads, a loss or seeds, derivatives, and stores.
class Lowering {
 public:
  Lowering(Plan& plan, const Schedule& schedule)
      : plan_(plan),
        network_(plan.network),
        goal_(plan.goal),
        tape_(plan),
        layers_(plan, schedule, tape_),
        output_(network_.layers.size() - 1) {}

  void run() {
    if (goal_.purpose == Purpose::training) {
      train();
      return;
    }
    layers_.emit_up_to(output_);
    tape_.begin_stage(none, "store");
    if (goal_.purpose == Purpose::layer_values) {
      store(layers_.all_values());
      return;
    }
    if (goal_.purpose == Purpose::outputs || goal_.purpose == Purpose::jacobian || goal_.with_outputs)
      store(layers_.planar(output_));
    if (goal_.purpose == Purpose::jacobian) jacobian();
    if (goal_.purpose == Purpose::input_gradient || goal_.purpose == Purpose::weight_gradient) pull_back();
  }

 private:
  void store(std::size_t value) {
    plan_.stored_width = std::max(plan_.stored_width, tape_.width(value));
    tape_.emit({.kind = StepKind::store_outputs, .in = reads(value), .lines = {1, tape_.width(value)}});
  }

  void store_derivatives(std::size_t value, Runs to) {
    plan_.stored_width = std::max(plan_.stored_width, plan_.directions * tape_.width(value));
    tape_.emit({.kind = StepKind::store_derivatives,
                .in = reads(value),
                .lines = {1, tape_.width(value)},
                .to = to});
  }

  void pull_back() {
    const std::size_t y = layers_.planar(output_);
    tape_.contribute(y, tape_.emit({.kind = StepKind::load_targets}, tape_.width(y)));
    tape_.backward();
    if (goal_.purpose == Purpose::input_gradient || goal_.with_input_gradient)
      store_derivatives(tape_.delta_of(layers_.planar(0)), {1, 0});
  }

  /// A pass costs the same either way, so it starts from the narrower end.
  void jacobian() {
    const std::size_t x = layers_.planar(0);
    const std::size_t y = layers_.planar(output_);
    const std::size_t inputs = tape_.width(x);
    const bool forward = inputs < tape_.width(y) && layers_.pass_tangents();
    plan_.directions = tape_.width(forward ? x : y);
    tape_.begin_stage(
        none, fmt::format("Jacobian, {} {} passes", plan_.directions, forward ? "forward" : "reverse"));
    tape_.begin_repeating();
    tape_.contribute(forward ? x : y, tape_.emit({.kind = StepKind::seed}, plan_.directions));
    if (forward) {
      tape_.forward();
      store_derivatives(tape_.delta_of(y), {inputs, 1});
    } else {
      tape_.backward();
      store_derivatives(tape_.delta_of(x), {1, inputs});
    }
  }

  void train() {
    // A formula is in the user's units. The cross-entropies work on logits, which cannot overflow.
    const bool scaled = has_output_scaling(network_) && goal_.loss != Loss::formula;
    std::size_t last = scaled ? output_ - 1 : output_;
    if (goal_.loss == Loss::cross_entropy) last = network_.layers[last].sources[0];
    layers_.emit_up_to(last, goal_.loss != Loss::binary_cross_entropy);

    tape_.begin_stage(none, "loss");
    const Shape shape = network_.layer_shapes[last];
    const std::size_t prediction = layers_.interleaved(last);
    const std::size_t loaded =
        tape_.emit({.kind = StepKind::load_targets}, shape.size() + (goal_.weighted ? 1 : 0));
    const std::size_t targets = layers_.transpose(
        goal_.weighted ? columns(loaded, {0, shape.size()}) : loaded, shape.channels, shape.pixels());
    Step step{.kind = StepKind::loss,
              .in = goal_.loss == Loss::formula ? losses_and_slopes(prediction, targets)
                                                : reads(prediction, targets),
              .lines = channel_lines(shape),
              .number = goal_.huber_delta,
              .loss = goal_.loss};
    if (scaled) {
      step.subtract = network_.weight_index[output_];
      step.weights = step.subtract + shape.channels;
    }
    std::size_t delta = tape_.emit(step, shape.size());
    if (goal_.weighted) {
      const std::size_t weights = columns(loaded, {shape.size(), 1});
      delta = tape_.emit({.kind = StepKind::weigh_rows, .in = reads(delta, weights)}, shape.size());
    }
    tape_.contribute(prediction, delta);
    tape_.backward();
  }

  std::array<std::size_t, 3> losses_and_slopes(std::size_t prediction, std::size_t targets) {
    const auto map = [&](const expr::Program& program) {
      return tape_.emit({.kind = StepKind::map, .in = reads(prediction, targets), .program = program},
                        tape_.width(prediction));
    };
    const LossPrograms programs = loss_programs(goal_.loss_formula);
    const std::size_t losses = map(programs.loss);
    return reads(losses, map(programs.slope));
  }

  std::size_t columns(std::size_t x, Range part) {
    return tape_.emit({.kind = StepKind::copy_columns,
                       .in = reads(x),
                       .from = {tape_.width(x), part.start},
                       .to = {part.count, 0}},
                      part.count);
  }

  Plan& plan_;
  const FlatNetwork& network_;
  const Goal& goal_;
  Tape tape_;
  LayerSteps layers_;
  std::size_t output_;
};

}  // namespace

void lower(Plan& plan, const Schedule& schedule) { Lowering(plan, schedule).run(); }

LossPrograms loss_programs(const std::string& formula) {
  expr::Graph graph;
  const expr::Id y = graph.input(0);
  const expr::Id loss = expr::parse(graph, formula, {{"y", y}, {"t", graph.input(1)}});
  if (!graph.program({loss}).reads_input(0))
    fail("the loss {} does not depend on the output y", quote(formula));
  const expr::Id slope = expr::differentiate(graph, loss, {y});
  return {graph.program({loss}), graph.program({slope})};
}

}  // namespace flatnet
