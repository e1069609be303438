// What the headers promise to threads. ThreadSanitizer runs this file alone, so its problems are small.

#include <cmath>
#include <future>
#include <latch>

#include "host/threads.hpp"
#include "support/networks.hpp"

using namespace support;

namespace {

constexpr std::size_t callers = 8;

/// What `work` gives on each of several threads that start together.
std::vector<Values> from_each_caller(const std::function<Values(std::size_t)>& work) {
  std::latch ready(callers);
  std::vector<std::future<Values>> running;
  running.reserve(callers);
  for (std::size_t caller = 0; caller < callers; ++caller) {
    running.push_back(std::async(std::launch::async, [&, caller] {
      ready.arrive_and_wait();
      return work(caller);
    }));
  }
  std::vector<Values> results;
  results.reserve(callers);
  for (std::future<Values>& each : running) results.push_back(each.get());
  return results;
}

struct ExpectedCall {
  std::function<Tensor()> call;
  Values expected;
};

/// The threads share out the calls, so that each call races with itself and with the others.
void check_at_once(const std::vector<ExpectedCall>& calls) {
  for (const std::string round : {"cold", "warm"}) {
    const std::vector<Values> results =
        from_each_caller([&](std::size_t caller) { return values(calls[caller % calls.size()].call()); });
    for (std::size_t caller = 0; caller < callers; ++caller) {
      INFO(round, " call ", caller % calls.size());
      check_close(results[caller], calls[caller % calls.size()].expected, tolerance(DType::f32));
    }
  }
}

Problem callers_problem(unsigned seed, std::size_t rows, std::size_t width = 9) {
  Random random(seed);
  return make_problem(Network::input(3).dense(width, "tanh").dense(2), Loss::mean_squared, DType::f32, rows,
                      random);
}

Values trained_weights(const Problem& problem, const Dataset& data, const Optimizer& settings,
                       std::size_t steps, const Device& device) {
  Trainer trainer(problem.network, {.optimizer = settings, .batch = full_batch}, device);
  trainer.fit(data, {.epochs = steps});
  return trainer.network().flat().weights;
}

/// Members of two shapes, and their outputs in turn.
std::pair<std::vector<Network>, Values> two_shapes(const Values& inputs) {
  std::vector<Network> members;
  Values outputs;
  for (unsigned seed = 0; seed < 4; ++seed) {
    members.push_back(callers_problem(seed, 1, 4 + seed % 2).network);
    std::ranges::copy(oracle::outputs(members.back().flat(), inputs), std::back_inserter(outputs));
  }
  return {members, outputs};
}

}  // namespace

TEST_CASE("many threads may call one evaluator") {
  std::vector<Way> ways = default_ways();
  ways.push_back(generated_ways()[2]);
  for (const Way& way : ways) {
    const Evaluator evaluator(line_network(), way.device, way.schedule);
    const std::vector<Values> results = from_each_caller([&](std::size_t caller) {
      Values outputs(1000);
      for (double& output : outputs) output = run(evaluator, {static_cast<double>(caller)})[0];
      return outputs;
    });
    for (std::size_t caller = 0; caller < callers; ++caller)
      check_equal(results[caller], Values(1000, 2 * static_cast<double>(caller) + 1));
  }
}

TEST_CASE("many threads may be the first to ask an evaluator for derivatives") {
  const Problem problem = callers_problem(1, 11);
  const FlatNetwork& flat = problem.network.flat();
  const Dataset data = problem.dataset();
  for (const Evaluator& evaluator :
       {Evaluator(problem.network), Evaluator(problem.network, DeviceShares(all_devices()))}) {
    check_at_once({{[&] { return evaluator.run(data.inputs); }, oracle::outputs(flat, problem.inputs)},
                   {[&] { return evaluator.jacobian(data.inputs); }, oracle::jacobian(flat, problem.inputs)},
                   {[&] { return evaluator.run_with_vjp(data.inputs, data.targets).derivatives; },
                    oracle::pull_back(flat, problem.inputs, problem.targets).inputs},
                   {[&] { return evaluator.evaluate(data, {.layer_values = true}).layer_values; },
                    oracle::layer_values(flat, problem.inputs)}});
  }
}

TEST_CASE("many threads may run single rows, each in its own workspace") {
  for (const Problem& problem : {tangled(2, 5, DType::f64, callers), tangled(9, 3, DType::f64, callers),
                                 random_dense_problem(2, Loss::cross_entropy, DType::f64, callers)}) {
    const std::size_t inputs = problem.network.inputs();
    const std::size_t outputs = problem.network.outputs();
    const RowEvaluator evaluator(problem.network);
    Values alone(callers * outputs);
    Values together(callers * outputs);
    Values slopes(callers * outputs * inputs);
    from_each_caller([&](std::size_t row) -> Values {
      const auto part = [&](auto& all, std::size_t width) {
        return std::span(all).subspan(row * width, width);
      };
      RowEvaluator::Workspace workspace = evaluator.workspace();
      for (int turn = 0; turn < 200; ++turn) {
        evaluator.run(part(problem.inputs, inputs), part(alone, outputs), workspace);
        evaluator.run(part(problem.inputs, inputs), part(together, outputs), workspace,
                      part(slopes, inputs * outputs));
      }
      return {};
    });
    for (const Values& got : {alone, together})
      check_close(got, oracle::outputs(problem.network.flat(), problem.inputs), tolerance(DType::f64));
    check_close(slopes, oracle::jacobian(problem.network.flat(), problem.inputs), tolerance(DType::f64));
  }
}

TEST_CASE("many threads may call one population") {
  const Problem problem = callers_problem(2, 5);
  const Dataset data = problem.dataset();
  const std::pair<std::vector<Network>, Values> made = two_shapes(problem.inputs);
  const std::size_t cells = problem.targets.size();
  Values errors(made.first.size());
  Values means(cells);
  for (std::size_t i = 0; i < made.second.size(); ++i) {
    errors[i / cells] +=
        std::pow(made.second[i] - problem.targets[i % cells], 2) / static_cast<double>(cells);
    means[i % cells] += made.second[i] / static_cast<double>(errors.size());
  }
  for (const Device& device : all_devices()) {
    const Population population(made.first, device);
    check_at_once({{[&] { return population.run(data.inputs); }, made.second},
                   {[&] { return population.score(data); }, errors},
                   {[&] { return population.predict(data.inputs).mean; }, means}});
  }
}

TEST_CASE("many threads may apply operators to one tensor") {
  for (const Device& device : all_devices()) {
    const Tensor x = tensor({1, 2, 3, 4}, {2, 2}, DType::f32, device);
    check_at_once({{[&] { return ops::gemm(x, x); }, {7, 10, 15, 22}},
                   {[&] { return ops::map("x * x + 1", {{"x", x}}); }, {2, 5, 10, 17}},
                   {[&] { return ops::sum(x, Per::column); }, {4, 6}},
                   {[&] { return ops::pool({.input = {1, 2, 2}, .window = {2}}, x.reshape({1, 4})); }, {4}}});
  }
}

TEST_CASE("many threads may each train on one device and one data set") {
  const Problem problem = callers_problem(3, 20);
  const Sgd settings{0.125, 0.5};
  const Values expected = oracle_steps(problem, settings, 3);
  for (const Device& device : all_devices()) {
    const Dataset data = problem.dataset(device);
    for (const Values& weights : from_each_caller(
             [&](std::size_t /*caller*/) { return trained_weights(problem, data, settings, 3, device); }))
      check_close(weights, expected, tolerance(DType::f32));
  }
}

TEST_CASE("the engine's own threads share out each kind of work") {
  const ChosenThreads threads(3);
  // Each is just large enough to be shared.
  check_against_oracle(callers_problem(4, 2500, 80), {host_ways()[0], host_ways()[1], host_ways()[3]});
  Random random(5);
  const Problem wide =
      make_problem(Network::input(400).dense(250), Loss::mean_squared, DType::f64, 8, random);
  check_against_oracle(wide, {host_ways()[3]});
  for (const Optimizer& settings : {Optimizer(Adam{}), Optimizer(Sgd{})}) {
    check_close(trained_weights(wide, wide.dataset(), settings, 1, Device::host()),
                oracle_steps(wide, settings, 1), tolerance(DType::f64));
  }

  const Problem rows = callers_problem(6, 100);
  const std::pair<std::vector<Network>, Values> made = two_shapes(rows.inputs);
  check_close(values(Population(made.first, Device::host()).run(rows.dataset().inputs)), made.second,
              tolerance(DType::f32));

  constexpr std::size_t side = 320;
  const Tensor twos = ops::add(ops::transpose(tensor(Values(side * side, 1), {side, side})), 1);
  check_equal(values(ops::sum(twos, Per::column)), Values(side, 2 * side));
  check_equal(values(ops::gemm(twos, twos.view({}, {0, 16}))), Values(side * 16, 4 * side));
}

// tests/sanitized expects a report of this, to show that it would see one in the engine's loops.
TEST_CASE("a race is planted in a parallel loop" * doctest::skip()) {
  std::size_t last = 0;
  const ChosenThreads threads(2);
  std::atomic<std::size_t> written = 0;
  const auto wait_for = [&](std::size_t writes) {
    while (written.load(std::memory_order_relaxed) < writes) std::this_thread::yield();
  };
  host::in_parallel(2, [&](host::Share share) {
    // The sanitizer may miss two writes at the same instant, so they take turns, which a relaxed atomic hides
    // from it.
    wait_for(share.index);
    last = share.count;
    written.fetch_add(1, std::memory_order_relaxed);
    // Neither share ends before the other has written, so they cannot run on one thread.
    wait_for(2);
  });
  CHECK(last == 2);
}
