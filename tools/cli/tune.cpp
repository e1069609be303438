// `flatnet tune` times a network under several schedules on a device, and remembers the fastest.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "device_option.hpp"
#include "internal.hpp"
#include "report.hpp"
#include "timed_work.hpp"

namespace flatnet::cli {
namespace {

using Clock = std::chrono::steady_clock;

/// A smaller speed-up than this is noise.
constexpr double worthwhile = 1.03;

/// Returns the schedules to try. The default comes first, in a form that no earlier tuning replaces.
std::vector<Schedule> schedules_for(const DeviceInfo& device) {
  std::vector<Schedule> all{{.launch_rows = Range::to_end},
                            {.path = Path::layered, .products = Products::generated}};
  if (device.kind == DeviceKind::host || device.kind == DeviceKind::cpu) {
    all.push_back({.path = Path::fused, .lanes = Lanes::rows});
    for (const std::size_t rows : {24, 48, 96, 192})
      all.push_back({.path = Path::fused, .tile_rows = rows, .lanes = Lanes::units});
    return all;
  }
  all.push_back({.path = Path::layered, .products = Products::clblast});
  for (const std::size_t work_items : {64, 128, 256}) {
    for (const std::size_t depth : {16, 32}) {
      all.push_back({.path = Path::layered, .group_size = work_items, .slab_depth = depth});
      for (const std::size_t held : {0, 1})
        all.push_back(
            {.path = Path::fused, .group_size = work_items, .slab_depth = depth, .held_values = held});
    }
    for (const std::size_t rows : {16, 32, 64, 128})
      all.push_back({.path = Path::fused, .tile_rows = rows, .group_size = work_items});
  }
  return all;
}

std::string name_of(const Plan& plan) {
  const bool clblast = std::ranges::any_of(
      plan.steps, [](const Step& step) { return step.uses(FusedProduct::Method::clblast); });
  return path_text(plan) + (clblast ? ", CLBlast" : "");
}

struct Candidate {
  Schedule schedule;
  std::string name;
  std::function<void()> run;
  std::vector<double> seconds{};
};

class Search {
 public:
  Search(const Network& network, Purpose purpose, const Device& device, const Options& options)
      : network_(network),
        purpose_(purpose),
        device_(device),
        batch_(std::min(options.training.batch, options.rows)),
        data_{random_rows({options.rows, network.inputs()}, network.precision(), device),
              random_rows({options.rows, network.outputs()}, network.precision(), device)} {
    std::set<std::string> seen;
    for (const Schedule& schedule : schedules_for(device.info())) {
      try {
        const std::string name = name_of(
            make_plan(network.flat(), {.task = task_for(purpose), .batch = batch_}, device.info(), schedule));
        if (seen.insert(name).second) add(schedule, name);
      } catch (const Error&) {
        if (candidates_.empty()) throw;
      }
    }
  }

  /// Times the candidates and remembers the best. Their runs alternate, so that whatever else the machine
  /// does slows them alike.
  nlohmann::ordered_json run() {
    for (const Clock::time_point end = Clock::now() + std::chrono::seconds(1);
         Clock::now() < end || candidates_[0].seconds.size() < 7;) {
      for (Candidate& candidate : candidates_) {
        const Clock::time_point start = Clock::now();
        candidate.run();
        device_.finish();
        candidate.seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
      }
    }
    const Candidate* best =
        &*std::ranges::max_element(candidates_, {}, [&](const Candidate& each) { return gain(each); });
    const bool better = gain(*best) >= worthwhile;
    if (!better) best = candidates_.data();
    tuned::remember(network_.flat(), purpose_, device_.info(),
                    better ? std::optional(best->schedule) : std::nullopt);
    return {{"device", device_.info().id},
            {"schedules", candidates_.size()},
            {"best", best->name},
            {"gain", gain(*best)},
            {"remembered", better}};
  }

 private:
  void add(const Schedule& schedule, const std::string& name) {
    Candidate candidate{schedule, name, {}};
    std::vector<double> result;
    if (purpose_ == Purpose::training) {
      // Random targets must not drive the weights anywhere.
      const auto trainer = std::make_shared<Trainer>(
          network_, TrainOptions{.optimizer = Adam{.rate = 1e-12}, .batch = batch_, .schedule = schedule},
          device_);
      result = trainer->gradient(data_).weights;
      candidate.run = [this, trainer] { trainer->fit(data_, {.epochs = 1}); };
    } else {
      const Evaluator evaluator(network_, device_, schedule);
      const Tensor outputs = evaluator.run(data_.inputs);
      result = outputs.to_vector<double>();
      candidate.run = [this, evaluator, outputs] { evaluator.run(data_.inputs, outputs); };
    }
    if (candidates_.empty()) expected_ = result;
    if (!agrees(result)) {
      fmt::print(stderr, "flatnet: left out, since its numbers differ from the default's: {}\n", name);
      return;
    }
    candidate.run();
    candidates_.push_back(std::move(candidate));
  }

  [[nodiscard]] bool agrees(const std::vector<double>& result) const {
    double largest = 0;
    for (const double value : expected_)
      largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
    return std::ranges::equal(result, expected_, [&](double a, double b) {
      return a == b || (std::isnan(a) && std::isnan(b)) || std::abs(a - b) <= 1e-3 * largest;
    });
  }

  /// Returns the candidate's speed-up over the default, as the median of the rounds.
  [[nodiscard]] double gain(const Candidate& candidate) const {
    std::vector<double> ratios(candidate.seconds.size());
    std::ranges::transform(candidates_[0].seconds, candidate.seconds, ratios.begin(), std::divides());
    std::ranges::sort(ratios);
    return ratios[ratios.size() / 2];
  }

  const Network& network_;
  Purpose purpose_;
  Device device_;
  std::size_t batch_;
  Dataset data_;
  std::vector<double> expected_;
  std::vector<Candidate> candidates_;
};

}  // namespace

void tune(const Options& options) {
  const Network network = network_to_time(options);
  const Device named = device_of(options);
  const bool trainable = !trainable_weights(network.flat()).empty();
  nlohmann::ordered_json fields = nlohmann::ordered_json::object();
  for (const Purpose purpose : {Purpose::outputs, Purpose::training}) {
    const bool training = purpose == Purpose::training;
    if (training && !trainable) continue;
    const std::size_t rows = training ? std::min(options.training.batch, options.rows) : options.rows;
    const Device device =
        named.is_auto() ? choose_device(network.flat(), {}, {rows, Usage::many_calls, training, options.rows})
                        : named;
    if (options.forget) {
      tuned::remember(network.flat(), purpose, device.info(), std::nullopt);
      continue;
    }
    const nlohmann::ordered_json found = Search(network, purpose, device, options).run();
    for (const auto& [key, value] : found.items())
      fields[fmt::format("{}_{}", training ? "training" : "evaluation", key)] = value;
  }
  print_report(fields, options.json);
}

}  // namespace flatnet::cli
