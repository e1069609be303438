#include "train/fitter.hpp"

#include "core/fail.hpp"
#include "dataset/checks.hpp"
#include "dataset/classes.hpp"
#include "dataset/row_weights.hpp"
#include "network/endings.hpp"
#include "optimize/option_use.hpp"
#include "train/fit_loop.hpp"
#include "train/full_batch.hpp"
#include "train/loss_choice.hpp"
#include "train/training_checks.hpp"
#include "train/unknowns.hpp"

namespace flatnet {

/// Holds the data for the length of one call.
class Fitter::Attachment {
 public:
  Attachment(Fitter& fitter, const char* operation, const LossParts& parts, std::size_t epochs)
      : fitter_(fitter) {
    fitter.attach(operation, parts, epochs);
    fitter.run_.busy = true;
  }
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment() {
    for (Feed& feed : fitter_.feeds_) feed.batches.detach();
    if (Validator* const validator = fitter_.plans_.validator()) validator->detach();
    // An exception may have left part of a step's gradient, which a later `step` must not use.
    fitter_.plans_.trainer()->disown_gradient();
    fitter_.run_.busy = false;
  }

 private:
  Fitter& fitter_;
};

// The choice stands from the first step on, so that no batch of odd targets changes what the outputs mean.
void Fitter::choose_loss(const char* operation, const Dataset& data) {
  if (!chooses_loss_ || run_.busy) return;
  check_data(operation, run_.network, data);
  if (run_.state.steps == 0) {
    run_.options.loss = loss_for_targets(run_.network, data, run_.options.ranks.get());
  } else if (run_.options.loss == Loss::cross_entropy) {
    check_still_classes(operation, run_.network, data);
  }
}

void Fitter::attach(const char* operation, const LossParts& parts, std::size_t epochs) {
  const LossPart& first = parts.training[0];
  const std::vector<double> weights =
      row_weights(first.rows, run_.options.class_weights, run_.network, first.shard);
  DataForm form{.residuals = {},
                .weighted = first.shard.any(!weights.empty()),
                .classes = !first.residuals && holds_class_numbers(first.rows.targets, run_.network),
                .sparse = first.rows.inputs.is_sparse()};
  if (first.shard.any(form.sparse) != form.sparse) fail("{}: only some ranks have sparse rows", operation);
  for (const LossPart& part : parts.training) form.residuals.push_back(part.residuals);
  const std::size_t rows = parts.epoch_rows(run_.options.batch);
  const std::size_t batch = is_minimizer(run_.options.optimizer) ? rows : std::min(run_.options.batch, rows);
  // The finished epochs count too, so that `auto` gives a resumed run the device that it had before.
  const double steps = (static_cast<double>(run_.state.epochs) + static_cast<double>(epochs)) *
                       static_cast<double>(ceil_div(rows, batch));
  plans_.prepare_fit(
      operation, first.rows.inputs.device(),
      {.rows = batch, .calls = steps, .data_rows = ceil_div(rows, run_.ranks()), .sparse = form.sparse},
      form);
  DeviceTrainer& trainer = *plans_.trainer();
  // A checkpoint holds one number of threads, so it holds none if the ranks' numbers differ.
  const auto threads = static_cast<double>(run_.state.threads);
  if (run_.on_any_rank(first.shard.max(threads) != threads)) run_.state.threads = 0;
  // The ranks start from the weights of rank 0. Later, `weights_are_finite` repairs a rank that differs.
  if (run_.options.ranks && run_.state.steps == 0) trainer.state().copy_from_first_rank();
  if (run_.options.ranks && run_.state.steps > 0) static_cast<void>(trainer.state().weights_are_finite());
  if (parts.validation.inputs.defined()) {
    plans_.prepare_validator(parts.validation);
    plans_.validator()->attach(parts.validation,
                               row_weights(parts.validation, run_.options.class_weights, run_.network,
                                           parts.validation_shard, "validation row"));
  }
  plans_.prepare_term_validator(parts.validation_terms);
  feeds_.resize(parts.training.size());
  for (std::size_t index = 0; index < feeds_.size(); ++index) {
    const LossPart& part = parts.training[index];
    const Tensor targets = form.weighted ? beside(part.rows.targets, weights, OutputSteps(run_.network).count,
                                                  run_.network.precision())
                                         : part.rows.targets;
    feeds_[index].batches.attach({part.rows.inputs, targets}, part.shard, trainer.compiled(index));
    feeds_[index].weight = part.weight;
    feeds_[index].is_whole = part.has_means();
  }
}

Progress Fitter::fit(const Dataset& data, const FitOptions& fit) {
  return together(run_.options, [&] {
    check_ranks_agree("fit", run_, fit);
    if (!fit.validation_terms.empty()) fail("fit: a data set is validated on a data set, not on terms");
    choose_loss("fit", data);
    if (std::holds_alternative<LevenbergMarquardt>(run_.options.optimizer) &&
        resolve_loss(run_.network.flat(), run_.options.loss) != Loss::mean_squared)
      fail("fit: Levenberg-Marquardt minimises only squared errors; use BFGS or L-BFGS for this loss");
    if (data.weights.defined() && data.weights.columns() > 1 && fit.validation.inputs.defined() &&
        fit.validation.inputs.rows() > 0 && !fit.validation.weights.defined()) {
      fail(
          "fit: the data has a weight for each step, so the validation data needs weights too, or its "
          "padding "
          "would count; give weights of 1 if every step is to count");
    }
    return this->fit(with_validation(run_.network, run_.options, data, fit.validation), fit);
  });
}

Progress Fitter::fit(const std::vector<Term>& terms, const FitOptions& fit) {
  return together(run_.options, [&] {
    check_ranks_agree("fit", run_, fit, terms);
    if (fit.validation.inputs.defined()) fail("fit: terms are validated on terms, not on a data set");
    check_options_suit_terms(run_.options, !chooses_loss_);
    check_unknowns_do_not_decay(run_.options.optimizer, run_.network.unknowns());
    const LossParts parts =
        with_validation(run_.network, run_.options, terms, fit.validation_terms, run_.state.unknown_scales);
    const auto is_plain = [](const LossPart& part) {
      return !part.has_means() && part.residuals->use == FormulaUse::squares;
    };
    if (std::holds_alternative<LevenbergMarquardt>(run_.options.optimizer) &&
        !std::ranges::all_of(parts.training, is_plain))
      fail(
          "fit: Levenberg-Marquardt minimises only the squares of residuals without `mean`; use BFGS or "
          "L-BFGS");
    return this->fit(parts, fit);
  });
}

Progress Fitter::fit(const LossParts& parts, const FitOptions& fit) {
  run_.check_new_unknowns("fit", parts);
  const Attachment attachment(*this, "fit", parts, fit.epochs);
  for (const LossPart& part : parts.training) {
    if (part.weight > 0) run_.input_range.add(part.rows.inputs, part.rows.weights);
  }
  if (run_.options.ranks) run_.input_range.share(*run_.options.ranks);
  return run_epochs(run_, plans_, log_, feeds_, parts, fit);
}

Gradient Fitter::gradient(const Dataset& data, const std::atomic<bool>* interrupt) {
  return together(run_.options, [&] {
    check_ranks_agree("gradient", run_, {.interrupt = interrupt});
    choose_loss("gradient", data);
    return gradient(loss_parts("gradient", run_.network, run_.options, data), interrupt);
  });
}

Gradient Fitter::gradient(const std::vector<Term>& terms, const std::atomic<bool>* interrupt) {
  return together(run_.options, [&] {
    check_ranks_agree("gradient", run_, {.interrupt = interrupt}, terms);
    check_options_suit_terms(run_.options, !chooses_loss_);
    return gradient(loss_parts("gradient", run_.network, run_.options, terms, run_.state.unknown_scales),
                    interrupt);
  });
}

Gradient Fitter::gradient(const LossParts& parts, const std::atomic<bool>* interrupt) {
  const Attachment attachment(*this, "gradient", parts, 1);
  std::vector<double> reported;
  Gradient whole =
      whole_gradient(*plans_.trainer(), feeds_, run_.dropout_key(), reported, run_.interrupt(interrupt));
  const std::span by_unknowns = std::span(whole.weights).last(run_.state.unknown_scales.size());
  std::ranges::transform(by_unknowns, run_.state.unknown_scales, by_unknowns.begin(), std::divides{});
  return whole;
}

}  // namespace flatnet
