#include "schedule/goal.hpp"

#include <array>

#include "ir/derivatives.hpp"
#include "network/endings.hpp"
#include "network/formula_graph.hpp"
#include "network/layers.hpp"
#include "network/network_graph.hpp"

namespace flatnet {
namespace {

/// Whether the goal's task is the one that has this setting, and has it switched on.
template <class Kind>
bool is_set(const Goal& goal, bool Kind::* setting) {
  return goal.as<Kind>() != nullptr && goal.as<Kind>()->*setting;
}

const TrainingLoss* training_loss_of(const Goal& goal) {
  if (const auto* training = goal.as<task::Training>()) return &training->loss;
  return goal.as<task::WeightJacobian>() ? &goal.as<task::WeightJacobian>()->loss : nullptr;
}

bool stores_input_gradient(const Goal& goal) {
  return goal.as<task::InputGradient>() || is_set(goal, &task::WeightGradient::with_input_gradient);
}

void store_outputs(ir::Graph& graph, ir::Value y) { graph.add(ir::Store{ir::Store::Port::outputs}, {y}); }

void store_derivatives(ir::Graph& graph, ir::Value derivatives, ir::Runs to = {1, 0}) {
  graph.add(ir::Store{ir::Store::Port::derivatives, to}, {derivatives});
}

ir::Value load_targets(ir::Graph& graph, std::size_t width) {
  return graph.add(ir::Load{ir::Load::Port::targets}, {}, width);
}

/// A forward pass gives one column of the Jacobian and a reverse pass one row, at about the same cost. So the
/// mode with the fewer passes is taken.
void add_jacobian(ir::Graph& graph, ir::Value x, ir::Value y) {
  const std::size_t inputs = graph.width(x);
  const bool forward = inputs < graph.width(y);
  const std::size_t passes = graph.width(forward ? x : y);
  graph.begin_part(none, fmt::format("Jacobian, {} {} passes", passes, forward ? "forward" : "reverse"));
  const ir::Value direction = graph.add(ir::Load{ir::Load::Port::direction}, {}, passes);
  if (forward) return store_derivatives(graph, ir::jvp(graph, y, x, direction), {inputs, 1});
  store_derivatives(graph, ir::vjp(graph, y, direction, {x}), {1, inputs});
}

/// Returns the derivative of y along each of the directions in turn. They lie in the job's targets, from the
/// column `first` on.
ir::Value along_directions(ir::Graph& graph, ir::Value y, ir::Value x, ir::Value targets, std::size_t first) {
  for (std::size_t column = first; column < graph.width(targets); column += graph.width(x))
    y = ir::jvp(graph, y, x, graph.slice(targets, {1, graph.width(targets)}, {column, graph.width(x)}));
  return y;
}

/// Returns a term's loss for one row. What is trained on also carries the gradient by way of the means.
RowLosses add_term_loss(ir::Graph& graph, const FlatNetwork& network, const RowFormulas& formulas,
                        const NetworkGraph::Options& options) {
  const FormulaValues values = add_formulas(graph, network, formulas, options);
  const bool squares = formulas.use == FormulaUse::squares;
  ir::Value loss = none;
  for (const ir::Value residual : values.formulas) {
    loss = loss == none ? graph.map(squares ? "r * r" : "r", {{"r", residual}})
                        : graph.map(squares ? "sum + r * r" : "sum + r", {{"sum", loss}, {"r", residual}});
  }
  if (values.through_means == none) return {loss, loss};
  return {graph.map("loss + rest", {{"loss", loss}, {"rest", values.through_means}}), loss};
}

/// Returns the steps of the outputs, or 1 if they are no sequence.
std::size_t target_steps(const FlatNetwork& network) {
  return std::max<std::size_t>(1, network.layer_shapes.back().steps);
}

/// Returns the shape of a row of the job's targets.
ir::AxisView target_row(const FlatNetwork& network, const TargetLoss& loss) {
  const std::size_t steps = target_steps(network);
  return {1, (loss.classes ? steps : network.layer_counts.back()) + (loss.weighted ? steps : 0U)};
}

ir::Value one_hot(ir::Graph& graph, ir::Value numbers, std::size_t classes) {
  const std::size_t steps = graph.width(numbers);
  const ir::Value places = graph.broadcast(graph.add(ir::Constant{}, {}, classes), {1, steps, classes});
  return graph.map("place == number",
                   {{"place", places}, {"number", graph.broadcast(numbers, {steps, classes})}});
}

/// Adds the values whose derivatives are those of the residuals. A target is a constant, so for a squared
/// error these are just the outputs, times the root of the row's weight.
ir::Value add_residuals(ir::Graph& graph, const FlatNetwork& network, const Goal& goal,
                        NetworkGraph::Options options) {
  if (goal.formulas())
    return graph.concat(add_formulas(graph, network, *goal.formulas(), options).formulas, 1);
  if (has_output_scaling(network)) options.last = network.layers[options.last].sources[0];
  NetworkGraph layers(graph, network, options);
  graph.begin_part(none, "residuals");
  const ir::Value y = layers.planar(options.last);
  if (!goal.target_loss()->weighted) return y;
  const ir::AxisView row = target_row(network, *goal.target_loss());
  const std::size_t steps = target_steps(network);
  const ir::Value weight = graph.slice(load_targets(graph, row.length), row, {row.length - steps, steps});
  return graph.map("y * sqrt(weight)",
                   {{"y", y}, {"weight", graph.broadcast(weight, {steps, graph.width(y) / steps})}});
}

void add_weight_jacobian(ir::Graph& graph, ir::Value residuals, const std::vector<Range>& trainable) {
  std::map<std::size_t, ir::Value> parts;
  const ir::Value direction = graph.add(ir::Load{ir::Load::Port::direction}, {}, graph.width(residuals));
  ir::vjp(graph, residuals, direction, {.weights = true, .each_row = &parts});
  const std::size_t count = total_count(trainable);
  ir::Copy copy;
  std::vector<ir::Value> operands;
  for (const auto& [first_weight, part] : parts) {
    std::size_t place = 0;
    for (const Range range : trainable)
      place += std::min(range.count, first_weight - std::min(first_weight, range.start));
    copy.pieces.push_back({1, graph.width(part), {graph.width(part), 0}, {count, place}});
    operands.push_back(part);
  }
  store_derivatives(graph, graph.add(copy, operands, count), {1, count});
}

RowLosses add_losses(ir::Graph& graph, const FlatNetwork& network, const Goal& goal,
                     NetworkGraph::Options options) {
  if (goal.formulas()) return add_term_loss(graph, network, *goal.formulas(), options);
  const std::size_t output = options.last;
  // Training works before any output scaling, unless the loss is a formula in the user's units. The
  // cross-entropies work on logits.
  const bool scaled = has_output_scaling(network) && goal.loss_kind() != Loss::formula;
  if (scaled || goal.loss_kind() == Loss::cross_entropy) options.last = network.layers[output].sources[0];
  options.activate_last = goal.loss_kind() != Loss::binary_cross_entropy;
  NetworkGraph layers(graph, network, options);
  graph.begin_part(none, "loss");
  const TargetLoss& loss = *goal.target_loss();
  if (is_set(goal, &task::Validation::with_logits)) store_outputs(graph, layers.planar(options.last));
  const Shape shape = network.layer_shapes[options.last];
  const std::size_t steps = target_steps(network);
  ir::Value predictions = layers.interleaved(options.last);
  const ir::AxisView row = target_row(network, loss);
  const ir::Value loaded = load_targets(graph, row.length);
  const ir::Value given = graph.slice(loaded, row, {0, loss.classes ? steps : shape.size()});
  const ir::Value planar = loss.classes ? one_hot(graph, given, shape.step().size()) : given;
  const ir::Value targets =
      shape.steps > 0 ? planar : graph.transpose(planar, shape.channels, shape.pixels());
  const ir::Value weight = loss.weighted ? graph.slice(loaded, row, {row.length - steps, steps}) : none;
  // A loss formula may have no value at the targets of padding. The two selections keep its NaN out of the
  // gradient and the sum.
  const bool skips_padding = loss.weighted && shape.steps > 0 && loss.settings.kind == Loss::formula;
  if (skips_padding)
    predictions =
        graph.map("weight == 0 ? 0 : y",
                  {{"y", predictions}, {"weight", graph.broadcast(weight, {steps, shape.step().size()})}});
  const auto scaling_weights = [&](std::size_t start) {
    return graph.add(ir::Parameter{{network.weight_index[output] + start, shape.channels}, false}, {},
                     shape.size());
  };
  std::optional<OutputScaling> scaling;
  if (scaled) scaling = {scaling_weights(0), scaling_weights(shape.channels)};
  const bool by_steps = loss.weighted || loss.settings.kind == Loss::cross_entropy;
  const RowLosses losses =
      loss_graph(graph, loss.settings, predictions, targets, scaling, by_steps ? steps : 1);
  const auto of_row = [&](ir::Value each) {
    if (loss.weighted)
      each = graph.map(skips_padding ? "weight == 0 ? 0 : loss * weight" : "loss * weight",
                       {{"loss", each}, {"weight", weight}});
    return graph.sum(each, {1, graph.width(each)});
  };
  const ir::Value trained = of_row(losses.trained);
  return {trained, losses.reported == losses.trained ? trained : of_row(losses.reported)};
}

}  // namespace

Task task_for(Purpose purpose) {
  const std::array<Task, 8> tasks{task::Outputs{},        task::LayerValues{},    task::Training{},
                                  task::InputGradient{},  task::WeightGradient{}, task::Jacobian{},
                                  task::WeightJacobian{}, task::Validation{}};
  return *std::ranges::find(tasks, purpose, [](const Task& each) { return Goal{each}.purpose(); });
}

const TargetLoss* Goal::target_loss() const {
  if (const auto* validation = as<task::Validation>()) return &validation->loss;
  return std::get_if<TargetLoss>(training_loss_of(*this));
}

std::shared_ptr<const RowFormulas> Goal::formulas() const {
  if (const auto* values = as<task::Formulas>()) return values->formulas;
  const auto* const residuals = std::get_if<std::shared_ptr<const RowFormulas>>(training_loss_of(*this));
  return residuals != nullptr ? *residuals : nullptr;
}

Loss Goal::loss_kind() const {
  return target_loss() != nullptr && !as<task::WeightJacobian>() ? target_loss()->settings.kind
                                                                 : Loss::automatic;
}

bool Goal::drops_units() const {
  return as<task::Training>() || is_set(*this, &task::Outputs::dropout) ||
         is_set(*this, &task::WeightGradient::dropout);
}

bool Goal::has_single_rows() const {
  return is_set(*this, &task::Outputs::single_rows) || is_set(*this, &task::Jacobian::single_rows);
}

bool Goal::reads_non_zeros() const {
  return sparse && !stores_input_gradient(*this) && !as<task::Jacobian>() && !as<task::WeightJacobian>();
}

Goal with_resolved_loss(Goal goal, const FlatNetwork& network) {
  auto* const training = std::get_if<task::Training>(&goal.task);
  TargetLoss* loss = training != nullptr ? std::get_if<TargetLoss>(&training->loss) : nullptr;
  if (auto* validation = std::get_if<task::Validation>(&goal.task)) loss = &validation->loss;
  if (loss != nullptr) loss->settings.kind = resolve_loss(network, loss->settings.kind);
  return goal;
}

ir::Graph graph_for(const FlatNetwork& network, const Goal& goal, bool moves_relus) {
  const NetworkGraph::Options options{.last = network.layers.size() - 1,
                                      .drops = goal.drops_units(),
                                      .moves_relus = moves_relus && !goal.as<task::LayerValues>(),
                                      .reads_non_zeros = goal.reads_non_zeros()};
  ir::Graph graph;
  if (const bool trains = goal.as<task::Training>(); trains || goal.as<task::Validation>()) {
    const RowLosses losses = add_losses(graph, network, goal, options);
    graph.add(ir::Store{ir::Store::Port::losses},
              {trains && !goal.formulas() ? losses.trained : losses.reported, losses.reported});
    if (trains)
      ir::vjp(graph, losses.trained, graph.add(ir::Scalar{ir::Scalar::Name::loss_scale}, {}, 1),
              {.weights = true});
    return graph;
  }
  if (goal.as<task::WeightJacobian>()) {
    add_weight_jacobian(graph, add_residuals(graph, network, goal, options),
                        trainable_weights(network, goal.unknowns));
    return graph;
  }
  if (goal.formulas()) {
    store_outputs(graph, graph.concat(add_formulas(graph, network, *goal.formulas(), options).formulas, 1));
    return graph;
  }
  NetworkGraph layers(graph, network, options);
  graph.begin_part(none, "store");
  if (goal.as<task::LayerValues>()) {
    std::vector<ir::Value> all(network.layers.size());
    for (std::size_t layer = 0; layer < all.size(); ++layer) all[layer] = layers.planar(layer);
    store_outputs(graph, graph.concat(all, 1));
    return graph;
  }
  const ir::Value x = layers.planar(0);
  ir::Value y = layers.planar(options.last);
  const bool to_inputs = stores_input_gradient(goal);
  const bool to_weights = goal.as<task::WeightGradient>();
  const bool pulls_back = to_inputs || to_weights;
  const std::size_t deltas = pulls_back ? graph.width(y) : 0;
  ir::Value targets = none;
  if (goal.directions > 0) {
    targets = load_targets(graph, deltas + goal.directions * graph.width(x));
    y = along_directions(graph, y, x, targets, deltas);
  }
  if (!pulls_back || is_set(goal, &task::InputGradient::with_outputs)) store_outputs(graph, y);
  if (goal.as<task::Jacobian>()) add_jacobian(graph, x, y);
  if (!pulls_back) return graph;
  if (targets == none) targets = load_targets(graph, deltas);
  const ir::Value by_inputs = ir::vjp(graph, y, graph.slice(targets, {1, graph.width(targets)}, {0, deltas}),
                                      {to_inputs ? x : none, to_weights});
  if (to_inputs) store_derivatives(graph, by_inputs);
  // Behind a step function every derivative is 0, and a plan must still have something to do.
  if (!graph.has_effects()) graph.add(ir::Accumulate{{0, 1}}, {graph.constant(0, 1)});
  return graph;
}

}  // namespace flatnet
