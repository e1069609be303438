// A training run is what a checkpoint holds: a network, its options and the trainer's state. The parts of a
// trainer share one run. `PlanKeeper` puts it on a device, `Fitter` trains it on a data set or on terms, and
// the functions in own_loss.hpp train it on a loss that the caller computes.
#pragma once

#include "optimize/update_rule.hpp"
#include "ranks/interrupt.hpp"
#include "train/loss_parts.hpp"
#include "train/range_tracker.hpp"

namespace flatnet {

/// Runs `work` so that the other ranks, if there are any, learn of its errors.
template <class Work>
auto together(const TrainOptions& options, const Work& work) {
  return options.ranks ? options.ranks->together(work) : work();
}

struct TrainingRun {
  /// Throws unless the options and the state suit the network. For a population, `member_weights` has a row
  /// for each member, and the network gives only their shape.
  TrainingRun(Network start, TrainOptions given, TrainerState resumed, const Tensor& member_weights = {});

  [[nodiscard]] std::size_t ranks() const { return options.ranks ? options.ranks->size() : 1; }
  [[nodiscard]] bool on_any_rank(bool holds) const {
    return options.ranks ? options.ranks->any(holds) : holds;
  }
  /// Returns an interrupt that all the ranks see once the flag is set on any of them.
  [[nodiscard]] Interrupt interrupt(const std::atomic<bool>* flag) const {
    return Interrupt(flag, options.ranks.get());
  }
  /// Returns the key of the dropout masks for the next step, or for the step that is `ahead` steps after it.
  [[nodiscard]] std::uint32_t dropout_key(std::size_t ahead = 0) const;
  /// Sets a network's weights and unknowns from a device's weights, which end in the scaled unknowns.
  void assign(Network& to, std::vector<double> weights) const;
  /// Returns the network's weights, followed by its unknowns as the optimiser sees them.
  [[nodiscard]] std::vector<double> scaled_weights() const;
  /// Before the first step, throws if the caller listed an unknown that the loss does not depend on.
  void check_new_unknowns(const char* operation, const LossParts& parts) const;
  /// Throws if a callback of `fit` has made this call.
  void check_not_busy(const char* operation) const;

  /// Has the best epoch's weights if there is one. Otherwise it has the starting weights, of which the lookup
  /// weights are lost once a device has them.
  Network network;
  TrainOptions options;
  UpdateRule rule;
  TrainerState state;  ///< Its moments and latest weights are empty while a device has them.
  RangeTracker input_range{network.inputs(), network.input_range()};
  std::size_t members = 1;
  std::size_t listed_unknowns;  ///< How many of `options.unknowns` the caller gave. The network's own follow.
  bool has_used_loss;           ///< Whether `fit` or `gradient` has run, here or before a checkpoint.
  bool busy = false;            ///< Whether `fit` or `gradient` is running.
  bool is_minimizing = false;   ///< Whether `minimize` is running.
};

}  // namespace flatnet
