// The GPU schedule, on an OpenCL device that poses as a GPU.
#include "device/backend.hpp"
#include "schedule/launch_list.hpp"
#include "support/gpu_checks.hpp"

using namespace support;

TEST_CASE("a GPU's generated kernels match the oracle with spills and held sums" *
          doctest::test_suite("long")) {
  check_long_tiles(50, 333, 256);
}

TEST_CASE("a GPU's generated kernels match the oracle with wide layers and sliced gradients") {
  check_sliced_gradient(150, 1100, 256);
}

TEST_CASE("a GPU without local memory matches the oracle") { check_without_local_memory(64); }

TEST_CASE("a GPU's blocks match the oracle at random widths" * doctest::test_suite("long")) {
  Random random(89);
  for (std::size_t trial = 0; trial < 8; ++trial) {
    std::vector<std::size_t> widths(4);
    for (std::size_t& width : widths) width = random.between(1, trial % 2 == 0 ? 64 : 140);
    const Problem problem = make_problem(perceptron(widths, "tanh"), Loss::mean_squared, DType::f32,
                                         random.between(1, 1500), random);
    check_against_oracle(problem, {{posing_gpu(1 + trial % 3), {}, "random widths"}});
  }
}

TEST_CASE("a GPU's launch takes several steps") { check_own_steps(); }

TEST_CASE("a GPU's general products are exact on whole numbers") {
  check_general_product({260, 131}, 37, false, false);
  check_general_product({63, 65}, 3001, true, false);
  check_general_product({400, 130}, 1100, false, true);
  check_general_product({5, 33}, 1500, false, true, DType::f64);
}

TEST_CASE("a GPU's steps overwrite what the last step left of the gradient") {
  Random random(85);
  const Problem problem =
      make_problem(perceptron({3, 5, 2}, "tanh"), Loss::mean_squared, DType::f32, 40, random);
  const Dataset data = problem.dataset();
  const Device device = posing_gpu(20);
  // Two launches add to each gradient, and the first has more parts than the second.
  const TrainOptions options{
      .optimizer = Sgd{0.1, 0.5},
      .schedule = {.path = Path::fused, .launch_rows = 36, .tile_rows = 1, .group_size = 16}};
  Trainer trainer(problem.network, options, device);
  trainer.fit(data, {.epochs = 3});
  check_close(trainer.network().flat().weights, oracle_steps(problem, options.optimizer, 3),
              tolerance(DType::f32));
  const Dataset few{data.inputs.view({0, 2}), data.targets.view({0, 2})};
  check_close(
      trainer.gradient(few).weights,
      oracle::gradient(trainer.network().flat(), problem.objective, values(few.inputs), values(few.targets))
          .weights,
      tolerance(DType::f32));
}

TEST_CASE("a plan's list of launches is what runs") {
  const Network network = perceptron({4, 132, 2}).build();
  const Device device = posing_gpu(8);
  Trainer trainer(network, {.batch = 128}, device);
  const auto launches_in = [&](std::size_t steps) {
    const std::uint64_t before = device.counters().launches;
    trainer.fit({Tensor::zeros({steps * 128, 4}), Tensor::zeros({steps * 128, 2})}, {.epochs = 1});
    return device.counters().launches - before;
  };
  const Plan plan = make_plan(network.flat(), {.task = task::Training{}, .batch = 128}, device.info(), {});
  CHECK(launches_in(2) - launches_in(1) == launches_of(plan, 128).size());
}

TEST_CASE("the host's rows stream through a GPU in order") {
  constexpr std::size_t rows = 300'000;
  const Values inputs = Random(86).integers(rows, 1000);
  Values expected = inputs;
  for (double& value : expected) value = 2 * value + 1;
  const Device device = posing_gpu();
  // Seven launches go round the stream's buffers more than twice.
  const Evaluator evaluator(line_network(), device, {.launch_rows = 45'000, .group_size = 16});
  const Guarded x(inputs, {rows, 1}, DType::f32, Device::host());
  const Guarded y(Values(rows), {rows, 1}, DType::f32, Device::host());
  evaluator.run(x.view, y.view);
  check_equal(values(y.view), expected);
  y.check_intact();
  const std::uint64_t before = device.counters().allocations;
  evaluator.run(x.view, x.view);
  check_equal(values(x.view), expected);
  CHECK(device.counters().allocations == before);

  // These rows are too many to stay on the device.
  DeviceInfo small = device.info();
  small.memory_bytes = 4 << 20;
  Trainer trainer(
      line_network(1, 0),
      {.optimizer = Sgd{1e-7, 0}, .batch = 50'000, .shuffle = false, .schedule = {.group_size = 16}},
      Device(device.backend()->with_info(small)));
  trainer.fit({tensor(inputs, {rows, 1}), tensor(expected, {rows, 1})}, {.epochs = 1});
  FlatNetwork stepped = line_network(1, 0).flat();
  for (std::size_t first = 0; first < rows; first += 50'000) {
    const auto part = [&](const Values& all) { return Values(&all[first], &all[first] + 50'000); };
    const Values gradient = oracle::gradient(stepped, {}, part(inputs), part(expected)).weights;
    for (std::size_t i = 0; i < gradient.size(); ++i) stepped.weights[i] -= 1e-7 * gradient[i];
  }
  check_close(trainer.network().flat().weights, stepped.weights, tolerance(DType::f32));
}
