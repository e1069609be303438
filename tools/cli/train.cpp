// `flatnet train` and `flatnet solve`. They run the trainer, keep the checkpoint and the log up to date, and
// save and report on the model.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>

#include "device_option.hpp"
#include "internal.hpp"
#include "interrupt.hpp"
#include "job.hpp"
#include "launch.hpp"
#include "outputs.hpp"
#include "progress_display.hpp"
#include "report.hpp"
#include "shared_start.hpp"

namespace flatnet::cli {
namespace {

/// Keeps the checkpoint, the log and the curve up to date.
class Recorder {
 public:
  Recorder(const Options& options, const Trainer& trainer, const Notes& notes)
      : options_(options), trainer_(trainer), notes_(notes) {}

  /// Writes the files, unless epochs are so short that this would take over a tenth of the time.
  void after_epoch() {
    if (options_.checkpoint.empty() && options_.log.empty() && options_.curve.empty()) return;
    const Clock::time_point start = Clock::now();
    if (start < due_) return;
    write(false);
    const Clock::time_point end = Clock::now();
    due_ = end + 9 * (end - start);
  }

  void write(bool last) const {
    if (!leads(options_)) return;
    if (!options_.checkpoint.empty()) save_checkpoint(trainer_, options_.checkpoint, notes_);
    write_history(last);
  }

  /// Writes the log and the curve. A pipe cannot be rewritten, so it gets only their `last` version.
  void write_history(bool last) const {
    const auto wanted = [&](const std::string& path) {
      return leads(options_) && !path.empty() && (last || !std::filesystem::is_other(path));
    };
    if (wanted(options_.log)) save_log(trainer_.history(), options_.log);
    if (wanted(options_.curve)) save_loss_curve(trainer_.history(), options_.curve);
  }

 private:
  using Clock = std::chrono::steady_clock;

  const Options& options_;
  const Trainer& trainer_;
  const Notes& notes_;
  Clock::time_point due_;
};

/// Returns the options with `--checkpoint` set to the file of `--resume`, unless it is given. Otherwise a
/// second interrupt would lose all the work since the first.
Options with_checkpoint(Options options) {
  options.may_write_checkpoint = true;
  if (options.resume.empty() || !options.checkpoint.empty()) return options;
  const bool is_file = leads(options) && std::filesystem::is_regular_file(options.resume);
  if (!(options.ranks ? options.ranks->any(is_file) : is_file)) return options;
  if (leads(options) && options.precision == DType::f32 && load(options.resume).precision() == DType::f64)
    fail<UsageError>(
        "--precision f32 would round the checkpoint; give --checkpoint another file for this run's");
  options.checkpoint = options.resume;
  try {
    if (leads(options)) check_output(Output::checkpoint, options.checkpoint, {});
  } catch (const Error& error) {
    fail("{}; give --checkpoint another file for this run's checkpoints", error.what());
  }
  return options;
}

/// Claims the output files. Processes that one launcher started, but that form no MPI job, each train alone
/// and must not overwrite one another's work.
std::deque<platform::OutputClaim> claim_outputs(const Options& options) {
  std::deque<platform::OutputClaim> claims;
  const std::optional<Siblings> siblings = options.ranks ? std::nullopt : launchers_siblings();
  if (!siblings) return claims;
  for (const std::string& path : {options.output, options.checkpoint, options.log, options.curve}) {
    if (path.empty() || std::filesystem::is_other(path) || !claims.emplace_back(path).is_taken()) continue;
    fail(
        "this is one of several processes ({}) that each train alone, and another is writing {} too; give "
        "each its own files, or {}",
        siblings->sign, printable(path), how_to_join);
  }
  note_if_alone_among_several(options);
  return claims;
}

/// Tells the user if a resumed run may round differently from an unbroken one, or leaves threads idle in
/// order not to.
void explain_resumption(const TrainerState& state, const Options& options) {
  const std::size_t ranks = options.ranks ? options.ranks->size() : 1;
  if (options.resume.empty() || options.all_threads) return;
  if (state.threads == 0) {
    print_note(
        "the checkpoint has no count of threads; on another count than before, the result rounds "
        "differently\n");
  } else if (state.ranks != ranks) {
    print_note("the checkpoint is from {} rank(s) and this run has {}, so the result rounds differently\n",
               state.ranks, ranks);
  } else if (state.threads < thread_count()) {
    print_note(
        "the steps keep to the checkpoint's {} thread(s), for the same result; --all-threads uses {}\n",
        state.threads, thread_count());
  }
}

void announce(const TrainStart& start) {
  const Network& network = start.point.network;
  if (!start.terms.empty()) {
    print_note("{} term(s); {} on {} {} weights\n", start.terms.size(),
               names::optimizers.at(start.point.options.optimizer.index()), network.flat().weights.size(),
               to_string(network.precision()));
    return;
  }
  const Labels& labels = network.labels();
  std::string task = labels.classes.empty() ? fmt::format("{} number(s)", OutputSteps(network).width)
                                            : fmt::format("{} classes", labels.classes.size());
  if (OutputSteps(network).count > 1) task += " at each step";
  if (!labels.targets.empty()) task += " from " + quote(fmt::format("{}", fmt::join(labels.targets, ", ")));
  const std::size_t categories =
      labels.categories.size() - static_cast<std::size_t>(std::ranges::count(labels.categories, ""));
  const Shape input = network.flat().layer_shapes[0];
  print_note("{} rows of {} inputs{}; learning {} with {} {} weights\n", start.data.count,
             input.steps > 0 ? to_string(input) : std::to_string(input.size()),
             categories == 0 ? "" : fmt::format(", {} of them categories", categories), task,
             network.flat().weights.size(), to_string(network.precision()));
  if (start.epochs == 0 && start.trial_score)
    return print_note("a linear model did best in the trial; it is solved directly, with no epochs\n");
  if (const auto* const decaying = std::get_if<AdamW>(&start.point.options.optimizer))
    print_note("weight decay {:g}\n", decaying->decay);
}

Progress run(Trainer& trainer, TrainStart& start, std::size_t epochs, const std::atomic<bool>* interrupt,
             const Options& options) {
  Recorder recorder(options, trainer, start.point.notes);
  ProgressDisplay display(options.quiet || !leads(options));
  FitOptions fit{.epochs = epochs, .validation = start.validation.own, .interrupt = interrupt};
  fit.on_progress = [&](const Progress& progress) { display.show(progress, false); };
  fit.on_epoch = [&](const Progress& progress) {
    display.show(progress, false);
    recorder.after_epoch();
  };
  try {
    const Progress last = start.terms.empty()
                              ? trainer.fit(start.data.own, fit)
                              : equations::fit_in_rounds(trainer, start.terms, start.point.notes, fit);
    display.show(last, true);
    recorder.write(true);
    return last;
  } catch (const DivergedError&) {
    recorder.write_history(true);
    throw;
  }
}

void report(const Trainer& trainer, const Network& model, const Progress& last,
            const std::optional<HeldOutScore>& held_out, const Options& options) {
  nlohmann::ordered_json fields{
      {"model", options.output}, {"device", trainer.device().info().id}, {"epochs", last.epoch}};
  if (options.ranks) fields["ranks"] = options.ranks->size();
  if (!std::isnan(last.loss)) fields.update({{"loss", last.loss}, {"seconds", last.seconds}});
  fields["stop"] = names::of(names::stops, last.stop);
  if (last.converged) fields["converged"] = true;
  for (std::size_t term = 0; term < last.term_losses.size(); ++term)
    fields[fmt::format("term_{}", term + 1)] = last.term_losses[term];
  for (const auto& [name, value] : model.unknowns()) fields["unknown_" + name] = value;
  if (last.best_epoch > 0) fields["best_epoch"] = last.best_epoch;
  const std::vector<EpochRecord>& history = trainer.history();
  const auto saved =
      std::ranges::find(history, last.best_epoch > 0 ? last.best_epoch : last.epoch, &EpochRecord::epoch);
  if (saved != history.end() && !std::isnan(saved->validation_loss)) {
    fields["validation_loss"] = saved->validation_loss;
    if (!std::isnan(saved->validation_accuracy)) fields["validation_accuracy"] = saved->validation_accuracy;
  }
  if (held_out) {
    const std::string measure = held_out->is_accuracy ? "accuracy" : "r2";
    fields.update({{"held_out_rows", held_out->rows},
                   {"held_out_" + measure, held_out->score},
                   {"baseline_" + measure, held_out->baseline}});
    if (!std::isnan(held_out->auc)) fields["held_out_auc"] = held_out->auc;
    if (!held_out->caveat.empty()) fields["held_out_caveat"] = with_flags(held_out->caveat);
  }
  print_report(fields, options.json);
}

/// Without `--checkpoint`, the run goes to a new file beside the model's, so that no older file is harmed.
/// Returns the end of the message, which says how to go on.
std::string keep_interrupted_run(const Trainer& trainer, const Notes& notes, const Options& options) {
  namespace fs = std::filesystem;
  fs::path path = options.checkpoint;
  if (path.empty()) {
    const fs::path model = fs::is_other(options.output) ? "model" : options.output;
    for (int count = 1; path.empty() || fs::exists(fs::symlink_status(path)); ++count)
      path = fs::path(model).replace_extension(count == 1 ? ".interrupted.ckpt"
                                                          : fmt::format(".interrupted-{}.ckpt", count));
    save_checkpoint(trainer, path, notes);
  }
  return fmt::format("; --resume {} continues from there", printable(path.string()));
}

void train_and_save(const Options& options) {
  const Device device = device_of(options);
  if (leads(options)) check_train_outputs(options);
  const std::deque<platform::OutputClaim> claims = claim_outputs(options);
  TrainStart start = shared_start(options);
  if (leads(options)) check_format_holds(start.point.network, options.output);
  if (!options.quiet && leads(options)) announce(start);
  if (leads(options)) explain_resumption(start.point.state, options);

  Checkpoint& point = start.point;
  const std::size_t epochs = start.epochs - point.state.epochs;
  point.options.schedule = options.schedule;
  start.terms = equations::scaled_terms(std::move(start.terms), point.notes);
  const std::atomic<bool>& interrupt = catch_interrupts(false);
  Trainer trainer(std::move(point.network), point.options, device, std::move(point.state));
  Progress last = run(trainer, start, epochs, &interrupt, options);
  if (last.stop == Stop::interrupted) {
    fail<InterruptedError>("interrupted in epoch {} of {}{}", last.epoch, last.epochs,
                           leads(options) ? keep_interrupted_run(trainer, point.notes, options) : "");
  }
  if (!leads(options)) return;
  const Network model = start.terms.empty() ? finished_model(trainer.network(), point.notes)
                                            : equations::solution_of(trainer, start.terms, point.notes, last);
  save(model, options.output);
  if (start.point_survey) {
    const std::string warning =
        equations::judge(*start.point_survey, model, trainer, equations::is_scaled(point.notes), last);
    if (!warning.empty()) note(options.on_note, "{}", warning);
  }
  report(trainer, model, last, held_out_score(start, model, options), options);
}

}  // namespace

void train(const Options& options) {
  // The model is still wanted when the reader of the progress has gone.
  platform::survive_closed_pipes();
  check_all_apply(options);
  train_and_save(with_checkpoint(options));
}

}  // namespace flatnet::cli
