#include <algorithm>
#include <chrono>
#include <functional>
#include <nlohmann/json.hpp>
#include <thread>

#include "commands.hpp"
#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/random.hpp"
#include "device/matrix.hpp"
#include "host/peak.hpp"
#include "layer_spec.hpp"
#include "network/layers.hpp"
#include "report.hpp"

namespace flatnet::cli {
namespace {

using Clock = std::chrono::steady_clock;

Network network_to_time(const Options& options) {
  if (!options.model.empty()) return load_model(options.model, options);
  if (options.layers.empty()) fail<UsageError>("bench needs a MODEL, or --layers with --input-shape");
  NetworkBuilder builder = Network::input(parse_shape(options.input_shape));
  append_layers(builder, split_layers(options.layers));
  return builder.build({options.precision.value_or(DType::f32)});
}

/// On the device if a buffer there can hold it; otherwise runs include streaming it from the host.
Tensor random_rows(Extent extent, DType type, const Device& device) {
  const Tensor rows = Tensor::uninitialized(extent, type);
  with_real(type, [&]<class T>(T) {
    T* const values = rows.matrix().row<T>();
    for (std::size_t i = 0; i < rows.size(); ++i)
      values[i] = static_cast<T>(2 * random::uniform(extent.columns, i) - 1);
  });
  return rows.size() * size_of(type) <= device.info().buffer_bytes ? rows.to(device) : rows;
}

struct Timing {
  std::vector<double> seconds;  ///< Of each warm run, in order of length.
  double peak = 0;
};

/// Alternates bursts of runs with the peak, since neighbours on a shared machine can slow either.
Timing time_runs(const std::function<void()>& run, const Device& device, DType type) {
  constexpr std::size_t rounds = 9;
  constexpr std::chrono::milliseconds burst(120);
  const bool on_cpu = device.info().kind == DeviceKind::host || device.info().kind == DeviceKind::cpu;
  Timing timing;
  run();
  const Clock::time_point start = Clock::now();
  for (std::size_t round = 0;
       round < rounds && (round < 3 || Clock::now() < start + std::chrono::seconds(10)); ++round) {
    for (int i = 0; on_cpu && i < 3; ++i) timing.peak = std::max(timing.peak, host::measure_fma_peak(type));
    // OpenMP's threads spin for a while after the peak, and would take cores from the driver's.
    if (device.info().kind == DeviceKind::cpu) std::this_thread::sleep_for(std::chrono::milliseconds(30));
    for (const Clock::time_point end = Clock::now() + burst; Clock::now() < end;) {
      const Clock::time_point before = Clock::now();
      run();
      timing.seconds.push_back(std::chrono::duration<double>(Clock::now() - before).count());
    }
  }
  std::ranges::sort(timing.seconds);
  return timing;
}

void report(const Options& options, const Network& network, const Device& device, const Timing& timing) {
  const auto rows = static_cast<double>(options.rows);
  const double flops = rows * product_flops(network.flat(), options.train);
  const double median = timing.seconds[timing.seconds.size() / 2];
  const double best = timing.seconds.front();
  nlohmann::ordered_json fields{{"device", device.info().id},
                                {"work", options.train ? "training" : "evaluation"},
                                {"rows", options.rows},
                                {"runs", timing.seconds.size()},
                                {"rows_per_second", rows / median},
                                {"best_rows_per_second", rows / best},
                                {"gflops", flops / median / 1e9},
                                {"best_gflops", flops / best / 1e9}};
  if (timing.peak > 0)
    fields.update({{"peak_gflops", timing.peak / 1e9}, {"best_share_of_peak", flops / best / timing.peak}});
  print_report(fields, options.json);
}

}  // namespace

void bench(const Options& options) {
  const Network network = network_to_time(options);
  const DType type = network.precision();
  const Device named = Device::named(options.device);
  if (options.train) {
    const std::size_t batch = std::min(options.batch.value_or(128), options.rows);
    Trainer trainer(network, {.batch = batch, .loss = Loss::mean_squared, .schedule = options.schedule},
                    named);
    const Device device = trainer.device();
    const Dataset data{random_rows({options.rows, network.inputs()}, type, device),
                       random_rows({options.rows, network.outputs()}, type, device)};
    report(options, network, device, time_runs([&] { trainer.fit(data, {.epochs = 1}); }, device, type));
    return;
  }
  const Evaluator evaluator(network, named, options.schedule);
  const Device device = evaluator.device(options.rows);
  const Tensor inputs = random_rows({options.rows, network.inputs()}, type, device);
  const Tensor outputs = random_rows({options.rows, network.outputs()}, type, device);
  const auto run = [&] {
    evaluator.run(inputs, outputs);
    device.finish();
  };
  report(options, network, device, time_runs(run, device, type));
}

}  // namespace flatnet::cli
