#include "train/training_run.hpp"

#include "core/fail.hpp"
#include "core/random.hpp"
#include "network/layers.hpp"
#include "optimize/minimizer.hpp"
#include "train/training_checks.hpp"
#include "train/unknowns.hpp"

namespace flatnet {
namespace {

/// Makes the network, the options and the state agree on the unknowns and on their order.
void gather_unknowns(Network& network, TrainOptions& options, TrainerState& state) {
  const Unknowns all = merged_unknowns(options.unknowns, network);
  network.set_unknowns(all);
  // A new run trains the network's own unknowns too. It does not with weight decay, which would shrink them.
  // A resumed run keeps to the unknowns that it began with.
  if (state.steps == 0 && !decays_weights(options.optimizer))
    options.unknowns.insert(options.unknowns.end(), all.begin() + std::ssize(options.unknowns), all.end());
  // A checkpoint that has steps but no scales holds its unknowns unscaled.
  for (std::size_t k = state.unknown_scales.empty() ? 0 : all.size(); k < options.unknowns.size(); ++k)
    state.unknown_scales.push_back(state.steps == 0 ? unknown_scale(all[k].second) : 1);
}

}  // namespace

TrainingRun::TrainingRun(Network start, TrainOptions given, TrainerState resumed,
                         const Tensor& member_weights)
    : network(std::move(start)),
      options(std::move(given)),
      rule(options.optimizer),
      state(std::move(resumed)),
      listed_unknowns(options.unknowns.size()),
      has_used_loss(state.planned_epochs > 0) {
  if (options.loss == Loss::automatic && !options.loss_formula.empty()) options.loss = Loss::formula;
  check_unknowns(options.unknowns);
  if (!member_weights.defined()) {
    gather_unknowns(network, options, state);
    check_state(state, network.flat().weights.size(), options.unknowns.size());
  }
  check_options(network, options);
  check_minimizer(options.optimizer, total_count(trainable_weights(network.flat(), options.unknowns.size())),
                  state.curvature);
  if (options.patience == 0) state.best_epoch = 0;
  if (state.best_epoch == 0 && !state.latest_weights.empty())
    assign(network, std::exchange(state.latest_weights, {}));
  if (member_weights.defined()) {
    members = member_weights.rows();
    state.latest_weights = member_weights.to_vector<double>();
  }
}

std::uint32_t TrainingRun::dropout_key(std::size_t ahead) const {
  return static_cast<std::uint32_t>(random::key(options.seed, random::Stream::dropout, state.steps + ahead));
}

void TrainingRun::assign(Network& to, std::vector<double> weights) const {
  const std::size_t own = weights.size() - options.unknowns.size();
  Unknowns unknowns = to.unknowns();
  for (std::size_t k = 0; k < options.unknowns.size(); ++k)
    unknowns[k].second = weights[own + k] * state.unknown_scales[k];
  to.set_unknowns(std::move(unknowns));
  weights.resize(own);
  to.set_weights(std::move(weights));
}

std::vector<double> TrainingRun::scaled_weights() const {
  std::vector<double> weights = network.flat().weights;
  for (std::size_t k = 0; k < options.unknowns.size(); ++k)
    weights.push_back(network.unknowns()[k].second / state.unknown_scales[k]);
  return weights;
}

void TrainingRun::check_new_unknowns(const char* operation, const LossParts& parts) const {
  if (state.steps == 0) check_unknowns_are_used(operation, options.unknowns, listed_unknowns, parts);
}

void TrainingRun::check_not_busy(const char* operation) const {
  if (busy) fail("{}: a callback may read the trainer, but not train with it", operation);
}

}  // namespace flatnet
