#include <sched.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <sstream>
#include <utility>

#include "commands.hpp"
#include "core/cgroup.hpp"
#include "core/names.hpp"
#include "core/note.hpp"
#include "formats/numbers.hpp"
#include "host/cores.hpp"
#include "interrupt.hpp"
#include "job.hpp"
#include "report.hpp"

namespace flatnet::cli {
namespace {

CLI::IsMember one_of(std::span<const std::string_view> names) {
  return CLI::IsMember(std::vector<std::string>(names.begin(), names.end()), CLI::ignore_case);
}

/// The library's own conversion would wrap -1 around, and read 010 as octal.
std::size_t whole_number(const std::string& option, const std::string& text, std::size_t least) {
  const auto value = plain_number<std::size_t>(text);
  if (!value || *value < least) {
    throw CLI::ValidationError(option,
                               fmt::format("{} is not a whole number from {} up", quote(text), least));
  }
  return *value;
}

template <class Target>
CLI::Option* add_count(CLI::App& app, const std::string& name, Target& target, std::size_t least,
                       const std::string& help) {
  const auto store = [&target, name, least](const std::string& text) {
    target = whole_number(name, text, least);
  };
  return app.add_option_function<std::string>(name, store, help)->type_name("N");
}

template <class Target, class Value>
CLI::Option* add_choice(CLI::App& app, const std::string& name, Target& target,
                        const std::vector<std::pair<std::string, Value>>& choices, const std::string& help) {
  std::vector<std::string_view> known;
  known.reserve(choices.size());
  for (const auto& choice : choices) known.emplace_back(choice.first);
  const auto store = [&target, choices](const std::string& text) {
    target = std::ranges::find(choices, text, &std::pair<std::string, Value>::first)->second;
  };
  return app.add_option_function<std::string>(name, store, help)->transform(one_of(known));
}

CLI::Option* add_batch(CLI::App& app, Options& options) {
  const auto store = [&](const std::string& text) {
    options.batch = text == "full" ? full_batch : whole_number("--batch", text, 1);
  };
  return app.add_option_function<std::string>("--batch", store, "Rows in a training step")
      ->type_name("N|full");
}

void add_precision(CLI::App& app, Options& options) {
  add_choice<std::optional<DType>, DType>(app, "--precision", options.precision,
                                          {{"f32", DType::f32}, {"f64", DType::f64}},
                                          "The element type; by default a model's own, or f32");
}

void add_device(CLI::App& app, Options& options) {
  app.add_option("--device", options.device,
                 "auto, host, gpu, opencl, an id from 'flatnet devices', or a list such as a,b or a=3,b=1")
      ->envname("FLATNET_DEVICE");
  add_precision(app, options);
}

void add_device_options(CLI::App& app, Options& options) {
  add_device(app, options);
  add_choice<Path, Path>(
      app, "--path", options.schedule.path,
      {{"auto", Path::automatic}, {"fused", Path::fused}, {"layered", Path::layered}, {"table", Path::table}},
      "How the layers are run");
  add_choice<Style, Style>(app, "--style", options.schedule.style,
                           {{"auto", Style::automatic}, {"cpu", Style::cpu}, {"gpu", Style::gpu}},
                           "Which schedule OpenCL kernels use");
  add_choice<Products, Products>(
      app, "--products", options.schedule.products,
      {{"auto", Products::automatic}, {"generated", Products::generated}, {"clblast", Products::clblast}},
      "What multiplies matrices on OpenCL's layered path");
}

void add_table_options(CLI::App& app, Options& options) {
  app.add_flag_function(
      "--header,!--no-header", [&](std::int64_t count) { options.format.header = count > 0; },
      "Whether the table starts with column names");
  add_choice<std::optional<char>, char>(app, "--delimiter", options.format.delimiter,
                                        {{",", ','}, {";", ';'}, {"|", '|'}, {"tab", '\t'}, {"space", ' '}},
                                        "The table's delimiter");
  add_choice<std::optional<char>, char>(app, "--decimal", options.format.decimal, {{".", '.'}, {",", ','}},
                                        "The table's decimal mark");
  add_choice<std::optional<std::size_t>, std::size_t>(app, "--first-index", options.first_index,
                                                      {{"0", 0}, {"1", 1}},
                                                      "What an svmlight file calls its first input");
  app.add_option("--encoding", options.format.encoding,
                 "The table's encoding, such as cp1252; by default UTF-8");
  app.add_option("--date-format", options.format.date_format,
                 "For dates that leave it open: dmy, mdy, ymd, or a pattern such as %d.%m.%Y");
  app.add_flag("--skip-empty-rows", options.format.skip_empty_rows,
               "Leave out rows in which every cell is empty");
}

void add_data_options(CLI::App& app, Options& options, bool with_targets) {
  app.add_option("DATA", options.data,
                 "A CSV, TSV, .npy, .egb or IDX file, gzipped or not, or - for standard input")
      ->required();
  if (with_targets) {
    app.add_option("--labels", options.labels, "A file with the targets of each row");
    app.add_option("--target", options.target,
                   "Target columns: names, numbers from 1, or ranges such as 5-7");
  }
  app.add_option("--ignore", options.ignore, "Columns to leave out, listed like --target");
  app.add_flag("--strict", options.strict,
               "Refuse missing values, ids and new categories, in place of dealing with them");
  add_table_options(app, options);
}

/// A number is a share of the rows, and anything else is a file.
void store_validation(const std::string& text, Options& options) {
  const bool percent = text.ends_with('%');
  const auto number = plain_number<double>(std::string_view(text).substr(0, text.size() - (percent ? 1 : 0)));
  if (!number) {
    options.validation = text;
    return;
  }
  const double share = options.validation_share.emplace(*number / (percent ? 100 : 1));
  if (std::isnan(share) || share < 0 || share >= 1)
    throw CLI::ValidationError("--validation",
                               fmt::format("{} is not a share such as 0.2 or 20%", quote(text)));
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
  add_count(app, "--patience", options.patience, 1,
            "Stop after so many epochs without a lower validation loss, and keep the best weights");
  app.add_option("--row-weights", options.row_weights, "The column that says how much each row counts");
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
        app.add_option("--optimizer", options.optimizer, "The update rule")
            ->transform(one_of(names::optimizers)),
        setting("--rate", "rate", "The learning rate, or RPROP's first step"),
        setting("--momentum", "momentum", "SGD's momentum"),
        setting("--weight-decay", "decay", "AdamW's weight decay"),
        setting("--tolerance", "tolerance", "The slope at which L-BFGS, BFGS and Levenberg-Marquardt stop"),
        app.add_option("--rate-decay", options.rate_decay, "How the rate changes")
            ->transform(one_of(names::rate_decays)),
        add_count(app, "--decay-epochs", options.decay_epochs, 1,
                  "With --rate-decay step: epochs between falls"),
        app.add_option("--decay-factor", options.decay_factor,
                       "With --rate-decay step: what each fall multiplies by"),
        add_count(app, "--warmup", options.warmup_steps, 0, "Steps over which the rate rises at first"),
        app.add_option("--clip", options.clip, "Scale a longer gradient down to this norm")
            ->check(CLI::PositiveNumber),
        add_count(app, "--seed", options.seed, 0, "Seeds the weights, the shuffling and dropout")}) {
    option->excludes(resume);
  }
}

void add_train_options(CLI::App& app, Options& options) {
  add_run_options(app, options);
  app.add_option("--input-shape", options.input_shape, "For images stored as rows: HxW or CxHxW")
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
  app.add_option("--loss", options.loss, "What training minimises")
      ->transform(one_of(std::span(names::losses).first(names::losses.size() - 1)));
  app.add_option("--loss-formula", options.loss_formula,
                 "One cell's loss, from the output y and the target t")
      ->excludes("--loss");
  app.add_option("--huber-delta", options.huber_delta,
                 "Where the Huber loss turns linear, in the targets' units")
      ->check(CLI::PositiveNumber);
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

void add_solve_options(CLI::App& app, Options& options) {
  const auto store_term = [&](const std::vector<std::string>& words) {
    const double weight = words.size() > 2 ? number_in("--term", words[2]) : 1;
    options.solves = true;
    options.terms.push_back({words[0], CLI::detail::split(words[1], ';'), weight});
  };
  app.add_option_function<std::vector<std::string>>(
         "--term", store_term, "A file of points, residuals with ; between them, and perhaps a weight")
      ->type_name("FILE RESIDUALS [WEIGHT]")
      ->expected(2, 3)
      ->trigger_on_parse()
      ->required();
  add_run_options(app, options);
  const auto store_unknown = [&](const std::string& text) {
    const std::size_t sign = text.find('=');
    if (sign == std::string::npos)
      throw CLI::ValidationError("--unknown", fmt::format("{} is not NAME=VALUE", quote(text)));
    options.unknowns.emplace_back(text.substr(0, sign), number_in("--unknown", text.substr(sign + 1)));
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

void add_commands(CLI::App& app, Options& options) {
  const auto command = [&](const std::string& name, const std::string& help,
                           void (*run)(const Options&)) -> CLI::App& {
    const bool on_every_rank = is_for_every_rank(name);
    return *app.add_subcommand(name, help)->callback([&options, run, on_every_rank] {
      if (on_every_rank || leads(options)) run(options);
    });
  };
  const auto add_model = [&](CLI::App& each) {
    return each.add_option("MODEL", options.model, "A .flatnet, .onnx or .eg file");
  };

  CLI::App& listing = command("devices", "List the host and the OpenCL devices", devices);

  CLI::App& training = command("train", "Train a network and save it", train);
  add_data_options(training, options, true);
  add_train_options(training, options);

  CLI::App& solving = command("solve", "Train a network on equations in its derivatives", train);
  add_solve_options(solving, options);

  CLI::App& evaluating =
      command("evaluate", "Write formulas in a model's outputs and derivatives as CSV or .npy", evaluate);
  add_model(evaluating)->required();
  evaluating.add_option("DATA", options.data, "A file of points, or - for standard input")->required();
  evaluating.add_option("FORMULA", options.formulas, "Such as 'd(u,x,x) + d(u,y,y)'")->required();
  evaluating.add_option("-o,--output", options.output, "The file to write, in place of standard output");
  evaluating.add_flag("--raw", options.raw, "Only the numbers");
  evaluating.add_option("--ignore", options.ignore,
                        "Columns to leave out, such as one with an output's name");
  add_table_options(evaluating, options);

  CLI::App& predicting = command("predict", "Write a model's outputs as CSV or .npy", predict);
  add_model(predicting)->required();
  add_data_options(predicting, options, false);
  predicting.add_option("-o,--output", options.output, "The file to write, in place of standard output");
  predicting.add_flag("--raw", options.raw, "Only the output numbers");
  predicting.add_option("--keep", options.keep, "Columns to write before the outputs, such as an id");
  predicting.add_flag("--jacobian", options.jacobian, "Each output's derivative by each input");

  CLI::App& scoring = command("score", "Measure a model's error and accuracy", score);
  add_model(scoring)->required();
  add_data_options(scoring, options, true);
  auto* importance = scoring.add_flag("--importance", options.importance,
                                      "How much worse the score gets when each column is permuted");
  add_count(scoring, "--seed", options.seed, 0, "Seeds the sample and the permutations")->needs(importance);

  CLI::App& converting = command("convert", "Write a model in another format or precision", convert);
  add_model(converting)->required();
  converting.add_option("OUT", options.output, "The file to write; its extension picks the format")
      ->required();
  add_precision(converting, options);

  for (CLI::App* each : {&training, &predicting, &scoring, &converting})
    each->add_option("--classes", options.classes,
                     "Names for the model's classes, in the order of its outputs");
  training.get_option("--classes")->needs("--from");

  CLI::App& inspecting = command("inspect", "Show a model's layers, plan or OpenCL source", inspect);
  add_model(inspecting)->required();
  inspecting.add_flag("--plan", options.plan, "Show the stages, fusions, placement, memory and launches");
  add_batch(inspecting, options);
  inspecting.add_flag("--graph", options.graph, "Show the graph of primitives that the plan is made from");
  inspecting.add_flag("--source", options.source, "Show the generated OpenCL C");
  inspecting.add_flag("--train", options.train, "With --plan, --graph or --source: those for training");

  CLI::App& timing = command("bench", "Time a network on random rows", bench);
  CLI::App& tuning =
      command("tune", "Search schedules for a network on a device, and remember the best", tune);
  for (CLI::App* each : {&timing, &tuning}) {
    auto* model = add_model(*each);
    auto* shape =
        each->add_option("--input-shape", options.input_shape, "The input of --layers: N, HxW or CxHxW")
            ->excludes(model);
    each->add_option("--layers", options.layers, "Time these layers in place of a model")->needs(shape);
    add_count(*each, "--rows", options.rows, 1, "Rows in a run");
    add_batch(*each, options);
  }
  add_device(tuning, options);
  tuning.add_flag("--forget", options.forget, "Go back to the default schedules");
  timing.add_flag("--train", options.train, "Time training: Adam on mean squared error");

  timing.get_option("--batch")->needs("--train");

  CLI::App& checking = command("check", "Compare every device's answers with the host's in float64", check);
  add_model(checking);
  add_device(checking, options);
  add_count(checking, "--timeout", options.timeout, 1, "Seconds after which a silent device counts as hung");

  for (CLI::App* each :
       {&training, &evaluating, &predicting, &scoring, &converting, &inspecting, &timing, &tuning, &checking})
    each->add_option("--outputs", options.loading.outputs, "Those to keep of an ONNX model's outputs")
        ->delimiter(',')
        ->allow_extra_args(false);
  training.get_option("--outputs")->needs("--from");
  for (CLI::App* each : {&training, &solving, &evaluating, &predicting, &scoring, &inspecting, &timing})
    add_device_options(*each, options);
  for (CLI::App* each : {&listing, &training, &solving, &scoring, &inspecting, &timing, &tuning, &checking})
    each->add_flag("--json", options.json, "Report as JSON");
}

/// PoCL starts a thread for each of the machine's cores, whatever the process may use.
void fit_pocl_threads() {
  // The name depends on its version.
  constexpr std::array names{"POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"};
  if (std::ranges::any_of(names, [](const char* name) { return std::getenv(name) != nullptr; })) return;
  const std::size_t allowed = host::cores_now().allowed.count();
  const std::size_t cores = std::min(allowed, cgroup_limits().cores);
  if (std::cmp_equal(cores, sysconf(_SC_NPROCESSORS_ONLN))) return;
  for (const char* name : names) setenv(name, std::to_string(cores).c_str(), 0);
}

int run(int argc, char** argv, const std::shared_ptr<Ranks>& ranks) {
  if (ranks) check_same_command(*ranks, {argv, static_cast<std::size_t>(argc)});
  fit_pocl_threads();
  // Otherwise PoCL compiles each kernel again for its grid, and a cached binary spares only half the work.
  setenv("POCL_WORK_GROUP_SPECIALIZATION", "0", 0);
  // A write past `ulimit -f` then fails as it does on a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  Options options;
  options.ranks = ranks;
  options.on_note = [](const std::string& line) { print_note("{}\n", with_flags(line)); };
  CLI::App app("Trains and evaluates small neural networks on OpenCL devices and the host.", "flatnet");
  app.set_version_flag("--version", "flatnet " FLATNET_VERSION);
  app.require_subcommand(0, 1);
  add_commands(app, options);
  if (argc > 1 && argv[1][0] != '-' &&
      app.get_subcommands([&](const CLI::App* each) { return each->check_name(argv[1]); }).empty()) {
    fail<UsageError>("there is no command {}; 'flatnet --help' lists them", quote(argv[1]));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::ostringstream unseen;
    return (leads(options) ? app.exit(error) : app.exit(error, unseen, unseen)) == 0 ? 0 : 2;
  }
  if (app.get_subcommands().empty()) {
    if (leads(options)) std::fputs(app.help().c_str(), stderr);
    return 2;
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail("cannot write to standard output");
  return 0;
}

/// Of the exception in flight. Among ranks, the first that failed speaks, and all get the same status.
int report(const char* message, int status, Ranks* ranks) {
  if (ranks == nullptr || ranks->fail(std::current_exception()) == ranks->rank())
    std::fprintf(stderr, "flatnet: %s\n", with_flags(message).c_str());
  if (caught_signal() != 0) status = 128 + caught_signal();
  try {
    return ranks == nullptr ? status : static_cast<int>(std::ranges::max(ranks->from_each(status)));
  } catch (const Error&) {
    return status;
  }
}

}  // namespace
}  // namespace flatnet::cli

int main(int argc, char** argv) {
  using flatnet::cli::report;
  std::shared_ptr<flatnet::Ranks> ranks;
  try {
    ranks = flatnet::cli::join_job({argv, static_cast<std::size_t>(argc)});
    const int status = flatnet::cli::run(argc, argv, ranks);
    // A rank may yet fail.
    if (ranks) ranks->barrier();
    return status;
  } catch (const flatnet::UsageError& error) {
    return report(error.what(), 2, ranks.get());
  } catch (const std::bad_alloc&) {
    return report("out of memory", 1, ranks.get());
  } catch (const std::exception& error) {
    return report(error.what(), 1, ranks.get());
  }
}
