#include "table/read/run_settings.hpp"

#include "core/names.hpp"

namespace flatnet::table {

void mark_changed_as_given(TableSettings& settings, const FitOptions& fit) {
  if (fit.epochs != FitOptions().epochs && settings.epochs.value_or(fit.epochs) != fit.epochs)
    fail<UsageError>("the settings and the `FitOptions` give different `epochs`");
  if (fit.epochs != FitOptions().epochs) settings.epochs = fit.epochs;
  const TrainOptions defaults;
  const TrainOptions& own = settings.training;
  GivenOptions& given = settings.given;
  given.batch |= own.batch != defaults.batch;
  given.rate_decay |= own.rate_decay != defaults.rate_decay;
  given.validation_share |= own.validation_share != defaults.validation_share;
  given.huber_delta |= own.huber_delta != defaults.huber_delta;
  given.step_decay |= own.decay_epochs != defaults.decay_epochs || own.decay_factor != defaults.decay_factor;
  const auto settings_of = [](Optimizer optimizer) {
    std::map<std::string, double> all;
    names::for_each_setting(optimizer,
                            [&](const char* key, auto value) { all[key] = static_cast<double>(value); });
    return std::pair(optimizer.index(), all);
  };
  given.optimizer |= !given.optimizer_kind && settings_of(own.optimizer) != settings_of(defaults.optimizer);
  given.optimizer_kind |= given.optimizer;
  if (given.optimizer) settings.optimizer_settings.merge(settings_of(own.optimizer).second);
}

void check_all_apply(const RunSettings& options) {
  const TrainOptions& training = options.training;
  if (training.ranks) fail<UsageError>("`ranks` is for a `Trainer`");
  if (!training.unknowns.empty() && !options.solves) fail<UsageError>("`unknowns` is for equations");
  if (!training.loss_formula.empty() && training.loss != Loss::automatic && training.loss != Loss::formula)
    fail<UsageError>("`loss_formula` excludes `loss` {}", names::of(names::losses, training.loss));
  if (!training.class_weights.empty() && !options.class_weights.empty())
    fail<UsageError>("give `class_weights` as numbers or as text, not as both");
  if (options.given.huber_delta && training.loss != Loss::huber)
    fail<UsageError>("`huber_delta` needs `loss` huber");
  if (options.given.step_decay && training.rate_decay != RateDecay::step)
    fail<UsageError>("`decay_epochs` and `decay_factor` need `rate_decay` step");
  const bool shapes_layers = !options.layers.empty() || !options.task.empty() || options.start != "auto" ||
                             (options.no_scaling && !options.solves);
  if (!options.from.empty() && !options.keep_layers && shapes_layers) {
    fail<UsageError>(
        "`from` excludes `layers`, `task`, `start` and `no_scaling`, unless `keep_layers` makes room for a "
        "new head in training on a table");
  }
  if (!options.validation_labels.empty() && options.validation.empty())
    fail<UsageError>("`validation_labels` needs a file for `validation`, not a share");
  if (!options.validation_step_weights.empty() && options.validation.empty())
    fail<UsageError>("`validation_step_weights` needs a file for `validation`, not a share");
  if (!options.split_by.empty() &&
      (options.held_share() > 0 || !options.from.empty() || !options.resume.empty()))
    fail<UsageError>(
        "`split_by` is for a new network's trial, so it excludes `from`, `resume` and a random share for "
        "`validation` or `patience`; give those a file");
  if (!(options.step_weights.empty() && options.validation_step_weights.empty()) &&
      !options.row_weights.empty())
    fail<UsageError>("give `row_weights` or `step_weights`, not both");
  const FileFormat& format = options.format;
  if (options.frame != nullptr && options.validation.empty() &&
      (format.delimiter || format.header || !format.encoding.empty()))
    fail<UsageError>("`delimiter`, `header` and `encoding` are for files, but the table is in memory");
  if (!options.task.empty() && options.task != "classify" && options.task != "regress")
    fail<UsageError>("`task` is {}; it must be classify or regress", quote(options.task));
  if (training.batch == 0) fail<UsageError>("`batch` is 0; it must be at least 1");
  if (const double share = options.held_share(); std::isnan(share) || share < 0 || share >= 1)
    fail<UsageError>("`validation` is {}, which is not a share such as 0.2", share);
}

}  // namespace flatnet::table
