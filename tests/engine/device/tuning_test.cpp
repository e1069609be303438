#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "device/tuned.hpp"
#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

/// While it lives, flatnet's cache is a new folder, for this process and its children.
struct OwnSchedules {
  Folder folder;
  std::string before = std::getenv("FLATNET_CACHE_DIR") != nullptr ? std::getenv("FLATNET_CACHE_DIR") : "";

  OwnSchedules() { setenv("FLATNET_CACHE_DIR", folder.path().c_str(), 1); }
  OwnSchedules(const OwnSchedules&) = delete;
  OwnSchedules& operator=(const OwnSchedules&) = delete;
  ~OwnSchedules() { setenv("FLATNET_CACHE_DIR", before.c_str(), 1); }
};

bool is_tuned(const std::string& plan) { return plan.find("as tuned") != std::string::npos; }

}  // namespace

TEST_CASE("a remembered schedule serves its network, device and purpose, unless the caller gives one") {
  const OwnSchedules cache;
  const Device host = Device::host();
  const Problem problem = random_dense_problem(0, Loss::mean_squared, DType::f32, 20);
  tuned::remember(problem.network.flat(), Purpose::outputs, host.info(),
                  Schedule{.path = Path::fused, .tile_rows = 7});
  const Evaluator evaluator(problem.network, host);
  CHECK(is_tuned(evaluator.plan()));
  CHECK(evaluator.plan().find("tiles of 7 rows") != std::string::npos);
  check_close(run(evaluator, problem.inputs), oracle::outputs(problem.network.flat(), problem.inputs),
              tolerance(DType::f32));
  CHECK(!is_tuned(Evaluator(problem.network, host, {.path = Path::layered}).plan()));
  CHECK(!is_tuned(Evaluator(line_network(), host).plan()));
  CHECK(!is_tuned(Trainer(problem.network, {}, host).plan()));
  CHECK(!tuned::plan(problem.network.flat(), {}, opencl_devices()[0].info(), {}).tuned);
}

TEST_CASE("tune replaces a remembered schedule with what it finds, and can forget it") {
  const OwnSchedules cache;
  const Shell shell;
  const Network network = Network::input(6).dense(20, "tanh").dense(2).build();
  save(network, shell / "model");
  const auto plant = [&] {
    tuned::remember(network.flat(), Purpose::training, Device::host().info(), Schedule{.tile_rows = 1});
  };
  const auto plan = [&] { return shell.flatnet("inspect model --plan --train --device host"); };
  plant();
  CHECK(is_tuned(plan()));
  const auto report = shell.report("tune model --device host --rows 512");
  CHECK(report.at("training_schedules").get<int>() >= 5);
  CHECK(report.at("evaluation_gain").get<double>() >= 1);
  CHECK(is_tuned(plan()) == report.at("training_remembered").get<bool>());
  CHECK(plan().find(report.at("training_best").get<std::string>()) != std::string::npos);
  plant();
  CHECK(shell.flatnet("tune model --device host --forget").empty());
  CHECK(!is_tuned(plan()));
}

TEST_CASE("past one launch, ten times the rows take no more scratch") {
  const Network network = Network::input(3).dense(20, "relu").dense(2).build();
  for (const Way& way : {host_ways()[0], host_ways()[3], default_ways()[1]}) {
    INFO(way.name);
    Schedule schedule = way.schedule;
    schedule.launch_rows = 5000;
    const Evaluator evaluator(network, way.device, schedule);
    Trainer trainer(network, {.batch = full_batch, .schedule = schedule}, way.device);
    const Dataset data{Tensor::zeros({50000, 3}, DType::f32, way.device),
                       Tensor::zeros({50000, 2}, DType::f32, way.device)};
    const auto allocations_for = [&](Range rows) {
      const std::uint64_t before = way.device.counters().allocations;
      evaluator.run(data.inputs.view(rows), data.targets.view(rows));
      trainer.backward(data.inputs.view(rows), data.targets.view(rows));
      return way.device.counters().allocations - before;
    };
    CHECK(allocations_for({0, 5000}) > 0);
    CHECK(allocations_for({}) == 0);
  }
}

TEST_CASE("a long batch of a wide network is exact on whole numbers, however the threads share it") {
  Random random(71);
  Network network = Network::input(70).dense(1100, "relu").dense(64).build({DType::f64});
  network.set_weights(random.integers(network.flat().weights.size(), 1));
  const Values inputs = random.integers(std::size_t{3} * 70, 2);
  const Values deltas = random.integers(std::size_t{3} * 64, 1);
  Values expected = oracle::pull_back(network.flat(), inputs, deltas).weights;
  // Three rows, 700 times each.
  for (std::size_t i = 0; i < expected.size(); ++i)
    expected[i] = network.flat().weights[i] - 700 * expected[i];
  const auto repeated = [](const Values& rows) {
    return ops::repeat_rows(tensor(rows, {1, rows.size()}, DType::f64), 700).reshape({2100, rows.size() / 3});
  };
  for (const Way& way : {host_ways()[0], host_ways()[1], host_ways()[3]}) {
    INFO(way.name);
    Trainer trainer(network, {.optimizer = Sgd{1, 0}, .schedule = way.schedule}, way.device);
    trainer.backward(repeated(inputs), repeated(deltas));
    trainer.step();
    check_equal(trainer.network().flat().weights, expected);
  }
}

TEST_CASE("a batch that the threads take in spare parts has the oracle's gradient") {
  Random random(72);
  const Problem problem = make_problem(Network::input(3).dense(17, "tanh").dense(2), Loss::mean_squared,
                                       DType::f32, 20000, random);
  check_against_oracle(problem, {host_ways()[0], host_ways()[1], generated_ways()[5]});
}

TEST_CASE("activations that a product applies stay within 1e-6, and keep NaN and their limits") {
  Values inputs{support::nan, infinity, -infinity, 0x1p100, -0x1p100};
  for (int step = -6000; step <= 6000; ++step) inputs.push_back(step / 256.0);
  for (const char* name : {"tanh", "sigmoid", "relu"}) {
    Values expected(inputs.size());
    std::ranges::transform(inputs, expected.begin(), [&](double x) {
      return name == std::string("relu") ? std::max(x, 0.0) : oracle::activations().at(name).value(x);
    });
    for_each_instruction_set([&] {
      check_each(run(Evaluator(line_network(1, 0, name), Device::host()), inputs), expected, 0, 1e-6);
    });
    if (name == std::string("tanh"))
      check_each(run(Evaluator(line_network(1, 0, name), opencl_devices()[0]), inputs), expected, 0, 1e-6);
  }
}
