// `Population`: evaluates, scores and trains many networks at once.
#include "flatnet/population.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "core/limits.hpp"
#include "dataset/checks.hpp"
#include "dataset/classes.hpp"
#include "dataset/results.hpp"
#include "dataset/row_weights.hpp"
#include "dispatch/choice.hpp"
#include "flatnet/ops.hpp"
#include "network/input_range.hpp"
#include "optimize/minimizer.hpp"
#include "train/fitter.hpp"
#include "train/members.hpp"
#include "train/unknowns.hpp"

namespace flatnet {
namespace {

void check_size(std::size_t members, std::size_t weights) {
  if (members == 0 || members > limits::members)
    fail("a population has 1 to {} members, not {}", limits::members, members);
  if (weights > limits::weights)
    fail("the population has {} weights in all; the limit is {}", weights, limits::weights);
}

/// Throws if two members' inputs, or their outputs, are sequences that are cut into steps differently.
void check_same_windows(const std::vector<Network>& members, bool of_inputs) {
  const auto shape_of = [&](const Network& member) {
    return of_inputs ? member.flat().layer_shapes.front() : member.flat().layer_shapes.back();
  };
  std::size_t first = none;
  for (std::size_t index = 0; index < members.size(); ++index) {
    const Shape shape = shape_of(members[index]);
    if (shape.steps == 0) continue;
    first = std::min(first, index);
    if (shape.steps != shape_of(members[first]).steps)
      fail("member {} {} {}, but member {} {}", index, of_inputs ? "takes" : "gives", to_string(shape), first,
           to_string(shape_of(members[first])));
  }
}

std::size_t checked_size(const std::vector<Network>& members) {
  std::size_t weights = 0;
  for (std::size_t index = 0; index < members.size(); ++index) {
    const auto ends = [&](std::size_t which) {
      return std::tuple(members[which].inputs(), members[which].outputs(),
                        to_string(members[which].precision()));
    };
    if (const auto [inputs, outputs, type] = ends(index); ends(index) != ends(0)) {
      fail("member {} has {} inputs and {} outputs in {}, but member 0 has {} and {} in {}", index, inputs,
           outputs, type, members[0].inputs(), members[0].outputs(), to_string(members[0].precision()));
    }
    weights += members[index].flat().weights.size();
  }
  check_same_windows(members, true);
  check_same_windows(members, false);
  check_size(members.size(), weights);
  return members.size();
}

void check_weights(const Tensor& weights, Extent needed) {
  if (!weights.defined() || weights.extent() != needed) {
    fail("the population's weights are {}, but a row for each member makes {}", extent_text(weights),
         to_string(needed));
  }
}

/// Returns the device for a population. The weights go there before any rows are seen, so `auto` assumes a
/// typical number of rows.
Device resolve(const Device& device, const Network& shape, const Schedule& schedule, std::size_t members) {
  check_schedule_applies(schedule, {&device, 1});
  return device.is_auto() ? choose_device(shape.flat(), schedule,
                                          {.rows = 256, .calls = Usage::many_calls, .members = members})
                          : device;
}

/// Returns each step's weight, repeated for each output and scaled to a mean of 1 within each member's block.
/// `extent` has a row for each block. The result is undefined if the rows have no weights.
Tensor element_weights(const Dataset& data, OutputSteps outputs, Extent extent, DType type) {
  if (!data.weights.defined()) return {};
  const std::size_t rows = data.inputs.rows() / extent.rows;
  std::vector<double> elements;
  for (std::size_t block = 0; block < extent.rows; ++block) {
    const Range own{block * rows, rows};
    for (const double weight : row_weights({data.inputs.view(own), {}, data.weights.view(own)}, {}, outputs))
      elements.insert(elements.end(), outputs.width, weight);
  }
  return Tensor::from(elements, extent).to(type);
}

/// Returns the members' mean losses and their time together. The rest is that of the last member that has not
/// converged, if there is one.
Progress mean_of(const std::vector<Progress>& ends) {
  Progress mean = ends.back();
  for (const Progress& end : ends) {
    if (!end.converged) mean = end;
  }
  mean.loss = mean.validation_loss = mean.seconds = 0;
  mean.term_losses.assign(ends[0].term_losses.size(), 0);
  const auto count = static_cast<double>(ends.size());
  for (const Progress& end : ends) {
    mean.seconds += end.seconds;
    mean.loss += end.loss / count;
    mean.validation_loss += end.validation_loss / count;
    for (std::size_t term = 0; term < mean.term_losses.size(); ++term)
      mean.term_losses[term] += end.term_losses.empty() ? unmeasured : end.term_losses[term] / count;
  }
  return mean;
}

}  // namespace

class Population::Engine {
 public:
  Engine(std::vector<Network> members, const Device& named, const Schedule& schedule)
      : size(checked_size(members)),
        networks(std::move(members)),
        device(resolve(named, networks[0], schedule, size)),
        named_device(named),
        own_schedule(schedule),
        compiled(networks, device, schedule) {}

  Engine(const Network& shape, const Tensor& weights, const Device& named, const Schedule& schedule)
      : size(weights.rows()),
        networks{shape},
        device(resolve(named, shape, schedule, size)),
        named_device(named),
        own_schedule(schedule),
        compiled(shape, weights, device, schedule) {}

  [[nodiscard]] DType type() const { return networks[0].precision(); }
  [[nodiscard]] std::size_t outputs() const { return networks[0].outputs(); }
  [[nodiscard]] Tensor fetched(const Tensor& tensor) const { return tensor.dense().to(type()).to(device); }

  /// Checks the inputs, and returns how many rows each member gets.
  [[nodiscard]] std::size_t rows_each(const char* operation, const Tensor& inputs, Rows rows) const {
    check_inputs(operation, networks[0], inputs);
    if (rows == Rows::shared) return inputs.rows();
    if (inputs.rows() % size != 0)
      fail("{}: {} rows do not make an equal block for each of {} members", operation, inputs.rows(), size);
    return inputs.rows() / size;
  }

  /// Runs a part of each member's rows.
  void run(const Tensor& inputs, Rows rows, Range part, const Tensor& out) {
    compiled.run({.rows = part.count,
                  .inputs = inputs.matrix().row_range(part.start, part.count),
                  .outputs = out.matrix(),
                  .members = {0, size, rows == Rows::own ? inputs.rows() / size : 0, part.count}});
  }

  /// Evaluates the rows in parts, so that the scratch does not grow with them. Calls `use` with each part's
  /// outputs, as one row for each member, and with their range among all of a member's outputs.
  template <class Use>
  void for_each_part(const Tensor& inputs, Rows rows, std::size_t count, const Use& use) {
    const std::size_t capacity =
        std::min<std::size_t>(32 << 20, device.backend()->info().buffer_bytes) / size_of(type());
    const std::size_t most =
        std::clamp<std::size_t>(capacity / size / outputs(), 1, std::max<std::size_t>(count, 1));
    const Tensor scratch = Tensor::uninitialized({size * most, outputs()}, type(), device);
    for (std::size_t first = 0; first < count; first += most) {
      const Range part{first, std::min(most, count - first)};
      const Tensor out = scratch.view({0, size * part.count});
      run(inputs, rows, part, out);
      use(out.reshape({size, part.count * outputs()}), Range{first * outputs(), part.count * outputs()});
    }
  }

  Progress fit(const Dataset& data, const TrainOptions& options, const FitOptions& fit) {
    need_one_shape("fit");
    if (options.clip_norm > 0 || options.patience > 0 || options.validation_share > 0 ||
        fit.validation.inputs.defined() || std::holds_alternative<IRprop>(options.optimizer)) {
      fail(
          "fit: clipping, validation and iRPROP+ follow one network's loss or gradient, so they need a "
          "Trainer");
    }
    if (is_minimizer(options.optimizer) || !options.unknowns.empty())
      fail("fit: on a data set, L-BFGS, BFGS, Levenberg-Marquardt and unknowns need a Trainer");
    term_states.clear();
    const bool goes_on = last_fit && last_fit->optimizer == options.optimizer.index();
    TrainOptions own = options;
    if (own.schedule == Schedule{}) own.schedule = own_schedule;
    // As in a trainer, the loss that the first targets chose stands.
    if (goes_on && own.loss == Loss::automatic && own.loss_formula.empty()) own.loss = last_fit->chosen_loss;
    TrainingRun training(networks[0], own, goes_on ? last_fit->state : TrainerState{}, compiled.weights());
    // The members may have ranges of their own, so this run notes only what it sees itself.
    training.input_range = RangeTracker(networks[0].inputs(), {});
    PlanKeeper plans(training, device);
    const auto keep_weights = [&] {
      compiled.set_weights(Tensor::from(plans.weights(), compiled.weights().extent()));
    };
    // A callback may look at the population, as it may at a trainer.
    FitOptions relayed = fit;
    if (fit.on_epoch) {
      relayed.on_epoch = [&](const Progress& progress) {
        keep_weights();
        return fit.on_epoch(progress);
      };
    }
    const auto keep_all = [&] {
      keep_weights();
      for (Network& member : networks)
        member.set_input_range(joined(member.input_range(), training.input_range.range()));
      const bool chose = options.loss == Loss::automatic && options.loss_formula.empty();
      last_fit = {options.optimizer.index(), chose ? training.options.loss : Loss::automatic, plans.state()};
      last_fit->state.history.clear();
      last_fit->state.latest_weights.clear();
      last_fit->state.threads = 0;
    };
    Progress progress;
    try {
      progress = Fitter(training, plans).fit(data, relayed);
    } catch (...) {
      keep_all();
      throw;
    }
    keep_all();
    return progress;
  }

  Progress fit(const std::vector<Term>& terms, TrainOptions options, const FitOptions& fit) {
    need_one_shape("fit");
    if (options.schedule == Schedule{}) options.schedule = own_schedule;
    last_fit.reset();
    if (term_optimizer != options.optimizer.index()) term_states.clear();
    term_optimizer = options.optimizer.index();
    term_states.resize(size);
    // From now on the members differ in their unknowns too.
    networks.resize(size, Network(networks[0]));
    std::vector<Progress> ends;
    for (std::size_t index = 0; index < size; ++index) {
      // A run that goes on must list all the unknowns that it began with.
      TrainOptions own = options;
      const Unknowns all = merged_unknowns(options.unknowns, networks[index]);
      if (term_states[index].unknown_scales.size() != all.size()) term_states[index] = {};
      if (term_states[index].steps > 0) own.unknowns = all;
      Trainer trainer(member(index), own, named_device, term_states[index]);
      const auto keep_weights = [&] {
        networks[index] = trainer.network();
        compiled.set_weights(index, networks[index].flat().weights);
      };
      FitOptions relayed = fit;
      if (fit.on_epoch) {
        relayed.on_epoch = [&](const Progress& progress) {
          keep_weights();
          return fit.on_epoch(progress);
        };
      }
      ends.push_back(trainer.fit(terms, relayed));
      keep_weights();
      term_states[index] = trainer.state();
      term_states[index].history.clear();
      if (ends.back().stop == Stop::callback || ends.back().stop == Stop::interrupted) break;
    }
    return mean_of(ends);
  }

  [[nodiscard]] Network member(std::size_t index) const {
    Network network = networks[std::min(index, networks.size() - 1)];
    if (compiled.have_one_shape())
      network.set_weights(compiled.weights().view({index, 1}).to_vector<double>());
    return network;
  }

  void need_one_shape(const char* operation) const {
    if (!compiled.have_one_shape()) fail("{}: the members must all have one shape", operation);
  }

  std::size_t size;
  /// All the members, or one network that gives their shape. If they have one shape, only `compiled` has
  /// their present weights.
  std::vector<Network> networks;
  Device device;
  Device named_device;    ///< It may be `auto`, which then chooses for each member that trains on terms.
  Schedule own_schedule;  ///< `fit` follows it too, unless its options have another.
  CompiledMembers compiled;

  /// What the next `fit` goes on from.
  struct LastFit {
    std::size_t optimizer;  ///< The index in the variant `Optimizer`.
    Loss chosen_loss;
    TrainerState state;
  };
  std::optional<LastFit> last_fit;
  /// After a `fit` on terms, each member's state, and the index of the optimiser in the variant `Optimizer`.
  std::vector<TrainerState> term_states;
  std::size_t term_optimizer = none;
};

Population::Population(std::vector<Network> members, const Device& device, const Schedule& schedule) {
  const DefaultVectorFloats floats;
  engine_ = std::make_unique<Engine>(std::move(members), device, schedule);
}

Population::Population(const Network& shape, const Tensor& weights, const Device& device,
                       const Schedule& schedule) {
  const DefaultVectorFloats floats;
  check_weights(weights, {weights.rows(), shape.flat().weights.size()});
  check_size(weights.rows(), weights.size());
  engine_ = std::make_unique<Engine>(shape, weights, device, schedule);
}

Population::Population(Population&&) noexcept = default;
Population& Population::operator=(Population&&) noexcept = default;
Population::~Population() = default;

Tensor Population::run(const Tensor& inputs, Rows rows, const Tensor& out) const {
  const DefaultVectorFloats floats;
  const std::size_t count = engine_->rows_each("run", inputs, rows);
  const Extent extent{size() * count, engine_->outputs()};
  if (out.defined()) check_result("run", "outputs", out, extent, engine_->type());
  const bool in_place = out.defined() && out.matrix().backend->shares_memory_with(*device().backend());
  const Tensor result = in_place ? out : Tensor::uninitialized(extent, engine_->type(), device());
  engine_->run(apart_from(engine_->fetched(inputs), result), rows, {0, count}, result);
  if (!out.defined()) return result.to(inputs.device());
  out.copy_from(result);
  return out;
}

Tensor Population::score(const Dataset& data, Rows rows, const std::string& formula) const {
  const DefaultVectorFloats floats;
  const std::size_t count = engine_->rows_each("score", data.inputs, rows);
  check_data("score", engine_->networks[0], data);
  const Tensor given = with_padding_cleared(engine_->networks[0], data).targets;
  check_class_numbers("score", engine_->networks[0], given, Shard());
  if (count == 0) fail("score: the data has no rows");
  const std::size_t per_member = count * engine_->outputs();
  Tensor targets = one_hot_rows(engine_->fetched(given), engine_->networks[0]);
  targets =
      (targets.contiguous() ? targets : targets.clone()).reshape({targets.size() / per_member, per_member});
  const Tensor weights = element_weights(data, engine_->networks[0], targets.extent(), engine_->type());
  const Tensor scores = Tensor::zeros({size(), 1}, engine_->type(), device());
  engine_->for_each_part(engine_->fetched(data.inputs), rows, count, [&](const Tensor& outputs, Range place) {
    const Tensor losses = ops::map(formula, {{"y", outputs}, {"t", targets.view({}, place)}}, outputs);
    if (weights.defined())
      ops::map("w == 0 ? 0 : w * loss", {{"loss", losses}, {"w", weights.view({}, place).to(device())}},
               losses);
    ops::sum_columns(losses, {1 / static_cast<double>(per_member), 1}, scores);
  });
  return scores.to(data.inputs.device());
}

Prediction Population::predict(const Tensor& inputs) const {
  const DefaultVectorFloats floats;
  const Extent extent{engine_->rows_each("predict", inputs, Rows::shared), engine_->outputs()};
  const auto flat_row = [&] { return Tensor::uninitialized({1, extent.size()}, engine_->type(), device()); };
  const Prediction all{flat_row(), flat_row()};
  engine_->for_each_part(
      engine_->fetched(inputs), Rows::shared, extent.rows, [&](const Tensor& outputs, Range place) {
        // `ops::mean` would add up a single column in another order, which would change a lone row's bits.
        const auto reduce = [&](const Reduction& how, const Tensor& to) {
          device().backend()->reduce(how, outputs.matrix(), to.view({}, place).matrix());
        };
        reduce({.kind = Reduction::Kind::mean, .per = Per::column}, all.mean);
        reduce({.kind = Reduction::Kind::variance, .per = Per::column, .root = true}, all.spread);
      });
  return {all.mean.reshape(extent).to(inputs.device()), all.spread.reshape(extent).to(inputs.device())};
}

Tensor Population::weights() const {
  engine_->need_one_shape("weights");
  return engine_->compiled.weights().clone();
}

void Population::set_weights(const Tensor& weights) {
  engine_->need_one_shape("set_weights");
  check_weights(weights, engine_->compiled.weights().extent());
  engine_->compiled.set_weights(weights);
  engine_->last_fit.reset();
  engine_->term_states.clear();
}

Progress Population::fit(const Dataset& data, const TrainOptions& options, const FitOptions& fit) {
  return fit_in_default_floats(fit, [&](const FitOptions& own) {
    return together(options, [&] { return engine_->fit(data, options, own); });
  });
}

Progress Population::fit(const std::vector<Term>& terms, const TrainOptions& options, const FitOptions& fit) {
  return fit_in_default_floats(fit, [&](const FitOptions& own) { return engine_->fit(terms, options, own); });
}

std::size_t Population::size() const { return engine_->size; }

Network Population::member(std::size_t index) const {
  if (index >= size()) fail("there is no member {} among {}", index, size());
  return engine_->member(index);
}

Device Population::device() const { return engine_->device; }

}  // namespace flatnet
