// Declares the commands that train, `train` and `solve`, and their options.
#include <cmath>

#include "arguments/shared_options.hpp"
#include "internal.hpp"

namespace flatnet::cli {
namespace {

/// Returns a function for `CLI::Option::each`, which records that the option was on the command line.
auto sets_flag(bool& given) {
  return [&given](const std::string& /*text*/) { given = true; };
}

/// Adds an option that takes one of `known`, which are in the order of the enumeration `Choice`.
template <class Choice>
CLI::Option* add_named(CLI::App& app, const std::string& name, Choice& target,
                       std::span<const std::string_view> known, const std::string& help) {
  const auto store = [&target, known](const std::string& text) {
    target = names::find<Choice>(known, text, "name");
  };
  return app.add_option_function<std::string>(name, store, help)->transform(one_of(known));
}

/// A number is a share of the rows, and anything else is a file.
void store_validation(const std::string& text, Options& options) {
  const bool percent = text.ends_with('%');
  const auto number = plain_number<double>(std::string_view(text).substr(0, text.size() - (percent ? 1 : 0)));
  if (!number) {
    options.validation = text;
    return;
  }
  const double share = *number / (percent ? 100 : 1);
  options.training.validation_share = share;
  options.given.validation_share = true;
  if (std::isnan(share) || share < 0 || share >= 1)
    throw CLI::ValidationError("--validation",
                               fmt::format("{} is not a share such as 0.2 or 20%", quote(text)));
}

CLI::Option* add_patience(CLI::App& app, Options& options) {
  return add_count(app, "--patience", options.training.patience, 1,
                   "Stop after so many epochs without a lower validation loss, and keep the best weights");
}

void add_training_aids(CLI::App& app, Options& options) {
  app.add_option_function<std::string>(
         "--validation", [&](const std::string& text) { store_validation(text, options); },
         "The share of the rows to hold out and measure each epoch, or a file of such rows")
      ->type_name("SHARE|FILE");
  app.add_option("--validation-labels", options.validation_labels, "The validation file's --labels")
      ->needs("--validation");
  app.add_option("--split-by", options.split_by,
                 "Hold out whole groups of this column for the trial and the score, or its latest dates");
  add_patience(app, options);
  app.add_option("--row-weights", options.row_weights, "The column that says how much each row counts");
  app.add_option("--step-weights", options.step_weights,
                 "A file of [rows, steps] that says how much each step of a sequence counts");
  app.add_option("--validation-step-weights", options.validation_step_weights,
                 "The validation file's --step-weights")
      ->needs("--validation");
  app.add_option("--class-weights", options.class_weights, "'balanced', or a list such as spam=5,ham=1");
}

/// Those that `train` and `solve` share.
void add_run_options(CLI::App& app, Options& options) {
  app.add_option("-o,--output", options.output, "The model file to write")->required();
  auto* from = app.add_option("--from", options.from, "Start from this model's weights");
  auto* resume = app.add_option("--resume", options.resume, "Continue from a checkpoint, with its settings")
                     ->excludes(from);
  app.add_option("--checkpoint", options.checkpoint,
                 "Write a checkpoint here as epochs end, and on Ctrl-C; by default that of --resume");
  app.add_flag("--all-threads", options.all_threads,
               "Resume on more threads than the checkpoint had, which rounds differently")
      ->needs(resume);
  add_count(app, "--epochs", options.epochs, 0, "Passes over the data; with --resume, in all");
  app.add_flag("-q,--quiet", options.quiet, "Print no progress");
  app.add_option("--log", options.log, "Write each epoch's losses here, as CSV");
  app.add_option("--curve", options.curve, "Draw the losses here, as SVG");
  const auto store_optimizer = [&](const std::string& name) {
    options.training.optimizer = names::optimizer(name);
    options.given.optimizer_kind = true;
  };
  const auto setting = [&](const std::string& name, const std::string& key, const std::string& help) {
    return app.add_option_function<double>(
        name, [&options, key](double value) { options.optimizer_settings[key] = value; }, help);
  };
  for (CLI::Option* option :
       {app.add_option("--layers", options.layers, "The layers after the input, such as 256:relu,10:softmax"),
        app.add_flag("--no-scaling", options.no_scaling, "Use the inputs and targets as they are"),
        app.add_option("--start", options.start, "How new layers' weights start")
            ->transform(one_of(names::starts)),
        app.add_option("--freeze", options.freeze,
                       "Layers that training leaves as they are, such as 1-3, or none"),
        add_batch(app, options),
        app.add_option_function<std::string>("--optimizer", store_optimizer, "The update rule")
            ->transform(one_of(names::optimizers)),
        setting("--rate", "rate", "The learning rate, or RPROP's first step"),
        setting("--momentum", "momentum", "SGD's momentum"),
        setting("--weight-decay", "decay", "AdamW's weight decay"),
        setting("--tolerance", "tolerance", "The slope at which L-BFGS, BFGS and Levenberg-Marquardt stop"),
        add_named(app, "--rate-decay", options.training.rate_decay, names::rate_decays,
                  "How the rate changes")
            ->each(sets_flag(options.given.rate_decay)),
        add_count(app, "--decay-epochs", options.training.decay_epochs, 1,
                  "With --rate-decay step: epochs between falls")
            ->each(sets_flag(options.given.step_decay)),
        app.add_option("--decay-factor", options.training.decay_factor,
                       "With --rate-decay step: what each fall multiplies by")
            ->each(sets_flag(options.given.step_decay)),
        add_count(app, "--warmup", options.training.warmup_steps, 0,
                  "Steps over which the rate rises at first"),
        app.add_option("--clip", options.training.clip_norm, "Scale a longer gradient down to this norm")
            ->check(CLI::PositiveNumber),
        add_count(app, "--seed", options.training.seed, 0, "Seeds the weights, the shuffling and dropout")}) {
    option->excludes(resume);
  }
}

void add_train_options(CLI::App& app, Options& options) {
  add_run_options(app, options);
  app.add_option("--input-shape", options.input_shape,
                 "For images or windows stored as rows: HxW, CxHxW or STEPSxVALUES")
      ->excludes("--from");
  app.add_option("--categorical", options.categorical,
                 "Input columns to read as categories, whatever they hold")
      ->excludes("--from");
  app.add_option("--numeric", options.numeric,
                 "Columns to read as numbers, even if they look like ids or codes")
      ->excludes("--from");
  app.add_option("--log-scale", options.log_scale,
                 "Inputs or targets that span decades, and are better learnt by their logarithms")
      ->excludes("--from");
  app.add_option("--task", options.task, "What the targets are")
      ->check(CLI::IsMember({"classify", "regress"}));
  add_count(app, "--keep-layers", options.keep_layers, 0,
            "Keep the model up to this layer, and put --layers on it as a new head")
      ->needs("--from")
      ->needs("--layers");
  // The last loss, "formula", is chosen with --loss-formula.
  add_named(app, "--loss", options.training.loss, std::span(names::losses).first(names::losses.size() - 1),
            "What training minimises");
  app.add_option("--loss-formula", options.training.loss_formula,
                 "One cell's loss, from the output y and the target t")
      ->excludes("--loss");
  app.add_option("--huber-delta", options.training.huber_delta,
                 "Where the Huber loss turns linear, in the targets' units")
      ->check(CLI::PositiveNumber)
      ->each(sets_flag(options.given.huber_delta));
  add_training_aids(app, options);
  for (const char* name : {"--input-shape", "--categorical", "--numeric", "--log-scale", "--task", "--loss",
                           "--loss-formula", "--huber-delta", "--patience", "--class-weights"})
    app.get_option(name)->excludes("--resume");
}

double number_in(const std::string& option, const std::string& text) {
  const auto number = plain_number<double>(text);
  if (!number) throw CLI::ValidationError(option, fmt::format("{} is not a number", quote(text)));
  return *number;
}

/// Parses a box, such as x=0:1,t=0,points=500. Returns none if the text names a file.
Box box_in(const std::string& option, const std::string& text) {
  Box box;
  if (text.find('=') == std::string::npos || std::filesystem::exists(text)) return box;
  for (const std::string& entry : CLI::detail::split(text, ',')) {
    const std::vector<std::string> halves = CLI::detail::split(entry, '=');
    const std::vector<std::string> ends = CLI::detail::split(halves.size() == 2 ? halves[1] : "", ':');
    const std::string name = CLI::detail::trim_copy(halves[0]);
    const auto low = plain_number<double>(CLI::detail::trim_copy(ends.front()));
    const auto high = plain_number<double>(CLI::detail::trim_copy(ends.back()));
    const auto count = plain_number<std::size_t>(CLI::detail::trim_copy(ends.front()));
    if (!low || !high || ends.size() > 2 || (name == "points" && (!count || ends.size() > 1)))
      throw CLI::ValidationError(
          option, fmt::format("{} is neither a file nor a box such as x=0:1,t=0,points=500", quote(text)));
    if (name == "points") box.points = count.value_or(0);
    if (name != "points") box.sides.push_back({name, *low, *high});
  }
  if (box.sides.empty())
    throw CLI::ValidationError(option, fmt::format("the box {} names no input", quote(text)));
  return box;
}

void add_solve_options(CLI::App& app, Options& options) {
  const auto add_term_option = [&](const std::string& name, bool squared, const std::string& help) {
    const auto store = [&options, name, squared](const std::vector<std::string>& words) {
      const double weight = words.size() > 2 ? number_in(name, words[2]) : 1;
      options.solves = true;
      options.terms.push_back(
          {words[0], CLI::detail::split(words[1], ';'), weight, squared, box_in(name, words[0])});
    };
    app.add_option_function<std::vector<std::string>>(name, store, help)
        ->type_name("POINTS RESIDUALS [WEIGHT]")
        ->expected(2, 3)
        ->trigger_on_parse();
  };
  add_term_option(
      "--term", true,
      "A file of points or a box such as x=0:1,t=0; residuals with ; between them; and perhaps a weight");
  add_term_option("--signed-term", false,
                  "The same for the mean of a formula that is not squared, such as an energy");
  app.parse_complete_callback([&] {
    if (options.terms.empty()) throw CLI::RequiredError("--term");
  });
  add_run_options(app, options);
  const auto store_share = [&](const std::string& text) {
    store_validation(text, options);
    if (!options.validation.empty())
      throw CLI::ValidationError("--validation",
                                 fmt::format("{} is not a share such as 0.2 or 20%", quote(text)));
  };
  app.add_option_function<std::string>("--validation", store_share,
                                       "The share of each term's points to hold out and measure each epoch")
      ->type_name("SHARE")
      ->excludes("--resume");
  add_patience(app, options)->excludes("--resume");
  const auto store_unknown = [&](const std::string& text) {
    const std::size_t sign = text.find('=');
    if (sign == std::string::npos)
      throw CLI::ValidationError("--unknown", fmt::format("{} is not NAME=VALUE", quote(text)));
    options.training.unknowns.emplace_back(text.substr(0, sign),
                                           number_in("--unknown", text.substr(sign + 1)));
  };
  for (CLI::Option* option :
       {app.add_option("--inputs", options.inputs, "The names of the network's inputs, such as x,t")
            ->delimiter(','),
        app.add_option("--outputs", options.outputs, "The names of its outputs")->delimiter(','),
        app.add_option_function<std::string>("--unknown", store_unknown,
                                             "A number to find too, with its first value")
            ->type_name("NAME=VALUE")
            ->trigger_on_parse()}) {
    option->excludes("--resume");
  }
  add_table_options(app, options);
}

}  // namespace

void add_training_commands(CLI::App& app, Options& options) {
  CLI::App& training = add_command(app, "train", "Train a network and save it", train, options);
  add_data_options(training, options, true);
  add_train_options(training, options);
  add_classes(training, options)->needs("--from");
  for (CLI::Option* each : add_onnx_options(training, options)) each->needs("--from");
  add_device_options(training, options);
  add_json_flag(training, options);

  CLI::App& solving =
      add_command(app, "solve", "Train a network on equations in its derivatives", train, options);
  add_solve_options(solving, options);
  add_device_options(solving, options);
  solving.get_option("--precision")->description("The element type; by default a model's own, or f64");
  add_json_flag(solving, options);
}

}  // namespace flatnet::cli
