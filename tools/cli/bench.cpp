// `flatnet bench` times a network on random rows, and compares its speed with the CPU's peak.
#include <algorithm>
#include <chrono>
#include <functional>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "device_option.hpp"
#include "internal.hpp"
#include "job.hpp"
#include "report.hpp"
#include "timed_work.hpp"

namespace flatnet::cli {
namespace {

using Clock = std::chrono::steady_clock;

struct Timing {
  std::vector<double> seconds;  ///< The time of each run after the warm-up, in ascending order.
  double peak = 0;
};

/// Alternates bursts of runs with measurements of the peak, since other work on a shared machine can slow
/// either.
Timing time_runs(const std::function<void()>& run, const DeviceShares& devices, DType type, Ranks* ranks) {
  constexpr std::size_t rounds = 9;
  constexpr std::chrono::milliseconds burst(120);
  const auto is_cpu = [](const Device& device) {
    return device.info().kind == DeviceKind::host || device.info().kind == DeviceKind::cpu;
  };
  const auto on_any_rank = [&](bool holds) { return ranks == nullptr ? holds : ranks->any(holds); };
  const bool on_cpu = !on_any_rank(!std::ranges::all_of(devices.devices(), is_cpu));
  Timing timing;
  run();
  const Clock::time_point start = Clock::now();
  for (std::size_t round = 0;
       round < rounds && (round < 3 || on_any_rank(Clock::now() < start + std::chrono::seconds(10)));
       ++round) {
    for (int i = 0; on_cpu && i < 8; ++i) {
      double peak = host::measure_fma_peak(type);
      if (ranks != nullptr) ranks->sum({&peak, 1});
      timing.peak = std::max(timing.peak, peak);
    }
    for (const Clock::time_point end = Clock::now() + burst; on_any_rank(Clock::now() < end);) {
      const Clock::time_point before = Clock::now();
      run();
      if (ranks != nullptr) ranks->barrier();
      timing.seconds.push_back(std::chrono::duration<double>(Clock::now() - before).count());
    }
  }
  std::ranges::sort(timing.seconds);
  return timing;
}

void report(const Options& options, const Network& network, const DeviceShares& devices,
            const Timing& timing) {
  if (!leads(options)) return;
  std::string ids;
  for (const Device& device : devices.devices()) ids.append(ids.empty() ? "" : ",").append(device.info().id);
  const auto rows = static_cast<double>(options.rows);
  const double flops = rows * product_flops(network.flat(), options.train);
  const double median = timing.seconds[timing.seconds.size() / 2];
  const double best = timing.seconds.front();
  nlohmann::ordered_json fields{{"device", ids},
                                {"work", options.train ? "training" : "evaluation"},
                                {"rows", options.rows},
                                {"runs", timing.seconds.size()},
                                {"rows_per_second", rows / median},
                                {"best_rows_per_second", rows / best},
                                {"gflops", flops / median / 1e9},
                                {"best_gflops", flops / best / 1e9}};
  if (options.ranks) fields["ranks"] = options.ranks->size();
  if (timing.peak > 0)
    fields.update({{"peak_gflops", timing.peak / 1e9}, {"best_share_of_peak", flops / best / timing.peak}});
  print_report(fields, options.json);
}

std::size_t own_rows(const Options& options) {
  if (!options.ranks) return options.rows;
  return ceil_div(options.rows - std::min(options.rows, options.ranks->rank()), options.ranks->size());
}

void time_training(const Options& options, const Network& network) {
  const DType type = network.precision();
  Trainer trainer(network,
                  {.batch = std::min(options.training.batch, options.rows),
                   .loss = Loss::mean_squared,
                   .schedule = options.schedule,
                   .ranks = options.ranks,
                   .sharding = options.ranks ? Sharding::in_turn : Sharding::in_runs},
                  device_of(options));
  const Device device = trainer.device();
  const Dataset data{random_rows({own_rows(options), network.inputs()}, type, device),
                     random_rows({own_rows(options), network.outputs()}, type, device)};
  const DeviceShares devices({device});
  report(options, network, devices,
         time_runs([&] { trainer.fit(data, {.epochs = 1}); }, devices, type, options.ranks.get()));
}

void time_evaluation(const Options& options, const Network& network) {
  const DType type = network.precision();
  const std::size_t rows = own_rows(options);
  DeviceShares devices = devices_of(options);
  const Evaluator evaluator = evaluator_for(network, devices, options);
  const bool several = devices.devices().size() > 1;
  if (!several) devices = DeviceShares({evaluator.device(rows)});
  const Device home = several ? Device::host() : devices.devices()[0];
  const Tensor inputs = random_rows({rows, network.inputs()}, type, home);
  const Tensor outputs = random_rows({rows, network.outputs()}, type, home);
  const auto run = [&] {
    evaluator.run(inputs, outputs);
    home.finish();
  };
  report(options, network, devices, time_runs(run, devices, type, options.ranks.get()));
}

}  // namespace

void bench(const Options& options) {
  (options.train ? time_training : time_evaluation)(options, network_to_time(options));
}

}  // namespace flatnet::cli
