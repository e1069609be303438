// Training on short batches, where each device avoids some fixed cost of a step.
#include "support/networks.hpp"

using namespace support;

namespace {

const Adam gentle_adam{.rate = 0.01, .epsilon = 0.1};

/// Returns the weights after the oracle has taken one epoch in order.
Values after_oracle_epoch(const Problem& problem, std::size_t batch) {
  FlatNetwork flat = problem.network.flat();
  oracle::Optimizer optimizer(gentle_adam);
  for (std::size_t first = 0; first < problem.rows(); first += batch) {
    const auto rows_of = [&](const Values& all) {
      const std::size_t width = all.size() / problem.rows();
      const auto part =
          std::span(all).subspan(first * width, std::min(batch, problem.rows() - first) * width);
      return Values(part.begin(), part.end());
    };
    optimizer.step(flat.weights,
                   oracle::gradient(flat, {}, rows_of(problem.inputs), rows_of(problem.targets)), 1,
                   {0, flat.weights.size()});
  }
  return flat.weights;
}

TrainOptions in_order(std::size_t batch, const Schedule& schedule = {}) {
  return {.optimizer = gentle_adam, .batch = batch, .shuffle = false, .schedule = schedule};
}

}  // namespace

TEST_CASE("the host's threads each keep some rows of a wide layer's weights, and take the oracle's steps") {
  const ChosenThreads threads(3);
  Random random(1);
  for (const std::size_t batch : {3, 14}) {
    NetworkBuilder builder = Network::input(333).dense(271, "relu").dense(208, "tanh").dense(200).dense(2);
    const Problem problem = make_problem(builder, Loss::mean_squared, DType::f64, 2 * batch + 1, random);
    const Values expected = after_oracle_epoch(problem, batch);
    for_each_instruction_set([&] {
      Trainer trainer(problem.network, in_order(batch), Device::host());
      trainer.fit(problem.dataset(), {.epochs = 1});
      CHECK(trainer.plan().find("layered") != std::string::npos);
      check_close(trainer.network().flat().weights, expected, tolerance(DType::f64));
    });
  }
}

TEST_CASE("OpenCL's CPU style takes an epoch of short batches in one launch, in either layout") {
  const Device device = opencl_devices()[0];
  Random random(2);
  const Problem problem =
      make_problem(perceptron({5, 21, 19, 2}, "tanh"), Loss::mean_squared, DType::f32, 62, random);
  const Values expected = after_oracle_epoch(problem, 3);
  for (const Lanes lanes : {Lanes::rows, Lanes::units}) {
    Trainer trainer(problem.network, in_order(3, {.style = Style::cpu, .lanes = lanes}), device);
    const std::uint64_t launches = device.counters().launches;
    trainer.fit(problem.dataset(), {.epochs = 1});
    CHECK(device.counters().launches - launches < 21);
    check_close(trainer.network().flat().weights, expected, tolerance(DType::f32));
  }
}
