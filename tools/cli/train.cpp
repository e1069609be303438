#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/basics.hpp"
#include "formats/names.hpp"
#include "new_network.hpp"
#include "report.hpp"
#include "run/update_rule.hpp"

namespace flatnet::cli {
namespace {

/// A bar that redraws itself on a terminal; elsewhere, a line for each of about twenty epochs.
class ProgressDisplay {
 public:
  explicit ProgressDisplay(bool quiet) : quiet_(quiet), terminal_(isatty(STDERR_FILENO) != 0) {}
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() {
    if (drawn_) std::fputc('\n', stderr);
  }

  void show(const Progress& progress) {
    if (quiet_) return;
    const bool epoch_ended = progress.fraction == 1;
    const bool finished = epoch_ended && progress.epoch == progress.epochs;
    if (!terminal_) {
      if (finished || (epoch_ended && progress.epoch % ceil_div(progress.epochs, 20) == 0))
        print_progress(progress);
      return;
    }
    if (drawn_ && !finished && progress.seconds < drawn_at_ + 0.1) return;
    const std::string status = fmt::format("epoch {}/{}  loss {:.5g}  {:.1f} s", progress.epoch,
                                           progress.epochs, progress.loss, progress.seconds);
    // A line that wraps cannot be redrawn.
    winsize window{};
    const std::size_t room =
        (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80) - 1;
    const std::size_t width = std::clamp<std::size_t>(room, 54, 74) - 44;
    const double done =
        (static_cast<double>(progress.epoch - 1) + progress.fraction) / static_cast<double>(progress.epochs);
    const std::string line = fmt::format(
        "[{:<{}}] {}", std::string(static_cast<std::size_t>(done * static_cast<double>(width)), '#'), width,
        status);
    fmt::print(stderr, "\r{}\x1b[K", line.substr(0, room));
    drawn_ = true;
    drawn_at_ = progress.seconds;
  }

 private:
  bool quiet_;
  bool terminal_;
  bool drawn_ = false;
  double drawn_at_ = 0;
};

Optimizer optimizer_from(const Options& options, const Network& network) {
  Optimizer optimizer = names::optimizer(options.optimizer);
  auto unused = options.optimizer_settings;
  // Each of a small network's few weights has further to go.
  if (options.optimizer.starts_with("adam") && options.from.empty() && network.flat().weights.size() < 10000)
    unused.emplace("rate", 0.01);
  names::for_each_setting(optimizer, [&](const char* name, double& value) {
    if (const auto given = unused.extract(name)) value = given.mapped();
  });
  if (!unused.empty())
    fail<UsageError>("the optimiser {} has no {}", options.optimizer, unused.begin()->first);
  try {
    const UpdateRule checked(optimizer);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  return optimizer;
}

TrainOptions train_options(const Options& options, const Network& network, std::size_t rows) {
  TrainOptions chosen{
      .optimizer = optimizer_from(options, network),
      .loss = names::find<Loss>(names::losses, options.loss, "loss"),
      .huber_delta = options.huber_delta,
      .rate_decay = names::find<RateDecay>(names::rate_decays, options.rate_decay, "rate decay"),
      .seed = options.seed};
  // The rules that see only the gradient's sign are misled by a mini-batch's noise.
  const bool by_sign = options.optimizer.ends_with("prop+") || options.optimizer == "manhattan";
  const std::size_t usual_batch = rows < 8192 ? 32 : 128;
  chosen.batch = options.batch.value_or(by_sign ? full_batch : usual_batch);
  const bool sigmoid_classes =
      !network.labels().classes.empty() && network.flat().layers.back().activation.text == "sigmoid";
  if (chosen.loss == Loss::automatic && sigmoid_classes) chosen.loss = Loss::binary_cross_entropy;
  return chosen;
}

/// Small data needs more passes to get enough steps.
std::size_t default_epochs(std::size_t rows, std::size_t batch) {
  if (batch >= rows && rows > 8192) return 200;
  return std::clamp<std::size_t>(ceil_div(4000, ceil_div(rows, batch)), 10, 2000);
}

struct Start {
  Checkpoint point;
  Dataset data;
};

Start starting_point(const Options& options) {
  if (!options.resume.empty()) {
    Checkpoint point = load_checkpoint(options.resume);
    if (options.precision) point.network.set_precision(*options.precision);
    Dataset data = Samples(options, point.network, true).dataset(point.network);
    return {std::move(point), std::move(data)};
  }
  const auto fresh = [&](const Samples& samples, const Network& network) {
    return Start{{network, train_options(options, network, samples.data().rows()), {}},
                 samples.dataset(network)};
  };
  if (options.from.empty()) {
    const Samples samples(options, options.precision.value_or(DType::f32));
    return fresh(samples, new_network(samples, options));
  }
  const Network network = load_model(options.from, options);
  return fresh(Samples(options, network, true), network);
}

void check_targets(const Checkpoint& point, const Dataset& data) {
  const Layer& last = point.network.flat().layers.back();
  if (last.kind != LayerKind::softmax && last.activation.text != "sigmoid") return;
  const double low = ops::min(data.targets).item();
  const double high = ops::max(data.targets).item();
  if (low < 0 || high > 1)
    fail("the last layer gives values from 0 to 1, but the targets run from {} to {}", low, high);
}

std::string task_text(const Network& network) {
  const Labels& labels = network.labels();
  const std::string source =
      labels.targets.empty() ? "" : " from " + quote(fmt::format("{}", fmt::join(labels.targets, ", ")));
  if (labels.classes.empty()) return fmt::format("{} number(s){}", network.outputs(), source);
  return fmt::format("{} classes{}", labels.classes.size(), source);
}

}  // namespace

void train(const Options& options) {
  const Device device = Device::named(options.device);
  check_output(options.output, {options.data, options.labels, options.resume});
  if (!options.checkpoint.empty() &&
      std::filesystem::weakly_canonical(std::filesystem::absolute(options.checkpoint)) ==
          std::filesystem::weakly_canonical(std::filesystem::absolute(options.output))) {
    fail<UsageError>("the model would replace the checkpoint; give them different names");
  }
  if (!options.checkpoint.empty())
    check_output(options.checkpoint, {options.data, options.labels, options.from});
  auto [point, data] = starting_point(options);
  check_targets(point, data);
  const std::size_t rows = data.inputs.rows();
  const std::size_t done = point.state.epochs;
  const std::size_t epochs = options.epochs.value_or(
      options.resume.empty() ? default_epochs(rows, point.options.batch) : point.state.planned_epochs);
  if (epochs < done)
    fail<UsageError>("the checkpoint has done {} epochs, more than --epochs {}", done, epochs);
  if (!options.quiet) {
    fmt::print(stderr, "{} rows of {} inputs; learning {} with {} {} weights\n", rows, point.network.inputs(),
               task_text(point.network), point.network.flat().weights.size(),
               to_string(point.network.precision()));
  }

  point.options.schedule = options.schedule;
  Trainer trainer(std::move(point.network), point.options, device, std::move(point.state));
  Progress last;
  {
    ProgressDisplay display(options.quiet);
    double saved_at = -1;
    const auto on_epoch = [&](const Progress& progress) {
      display.show(progress);
      // Short epochs would spend their time on the disk.
      if (options.checkpoint.empty() || (progress.seconds < saved_at + 1 && progress.epoch < progress.epochs))
        return;
      save_checkpoint(trainer, options.checkpoint);
      saved_at = progress.seconds;
    };
    last = trainer.fit(data,
                       {epochs - done, on_epoch, [&](const Progress& progress) { display.show(progress); }});
  }
  save(trainer.network(), options.output);
  nlohmann::ordered_json report{
      {"model", options.output}, {"device", trainer.device().info().id}, {"epochs", last.epoch}};
  if (epochs > done) report.update({{"loss", last.loss}, {"seconds", last.seconds}});
  print_report(report, options.json);
}

}  // namespace flatnet::cli
