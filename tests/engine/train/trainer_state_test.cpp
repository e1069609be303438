// What a trainer carries from one call to the next: after a divergence, an interrupt, early stopping or
// `backward`.
#include <atomic>
#include <cmath>
#include <thread>

#include "support/equations.hpp"

using namespace support;

namespace {

Values weights_of(const Trainer& trainer) { return trainer.network().flat().weights; }

/// Rows whose target is `offset` + `slope` times the first input.
Dataset sloped_rows(std::size_t rows, double offset, double slope, unsigned seed) {
  Random random(seed);
  const Values inputs = random.reals(2 * rows);
  Values targets = random.reals(rows, -0.2, 0.2);
  for (std::size_t row = 0; row < rows; ++row) targets[row] += offset + slope * inputs[2 * row];
  return {tensor(inputs, {rows, 2}), tensor(targets, {rows, 1})};
}

double oracle_mse(const Network& network, const Dataset& data) {
  return oracle::gradient(network.flat(), {Loss::mean_squared}, values(data.inputs), values(data.targets))
      .loss;
}

}  // namespace

TEST_CASE("a divergence goes back one epoch, however large the table") {
  const Network start = Network::input(1).embedding(40000, 4).dense(1).build();
  const auto rows_of = [](unsigned epoch) {
    Random random(epoch);
    Values ids(20);
    for (double& id : ids) id = static_cast<double>(random.between(0, 39999));
    return Dataset{tensor(ids, {20, 1}), tensor(random.reals(20), {20, 1})};
  };
  Trainer trainer(start, {.optimizer = Adam{0.01}, .batch = 8});
  for (unsigned round = 0; round < 2; ++round) {
    for (unsigned epoch = 0; epoch < 9; ++epoch) trainer.fit(rows_of(10 * round + epoch), {.epochs = 1});
    const Values weights = weights_of(trainer);
    const TrainerState state = trainer.state();
    trainer.fit(rows_of(100), {.epochs = 1});
    const Dataset spoilt{rows_of(101).inputs, tensor(Values(20, support::nan), {20, 1})};
    CHECK_THROWS_AS(trainer.fit(spoilt, {.epochs = 1}), DivergedError);
    CHECK(trainer.state().epochs == state.epochs);
    CHECK(weights_of(trainer) == weights);
    CHECK(trainer.state().moments == state.moments);
  }
}

TEST_CASE("early stopping judges the best epoch on the present rows") {
  const Dataset first = sloped_rows(200, 0, 1, 1);
  const Dataset second = sloped_rows(200, 5, -1, 2);
  const TrainOptions options{.optimizer = Adam{0.05}, .batch = 32, .validation_share = 0.2, .patience = 5};
  Trainer trainer(perceptron({2, 1}).build(), options);
  const Progress stopped = trainer.fit(first, {.epochs = 500});
  REQUIRE(stopped.stop == Stop::patience);
  const Folder folder;
  save_checkpoint(trainer, folder / "run.ckpt");
  const Checkpoint point = load_checkpoint(folder / "run.ckpt");
  Trainer resumed(point.network, point.options, {}, point.state);
  for (Trainer* each : {&trainer, &resumed}) {
    const Progress again = each->fit(first);
    CHECK(again.stop == Stop::patience);
    CHECK(again.epoch == stopped.epoch);
    CHECK(each->fit(second, {.epochs = 100}).best_epoch > stopped.epoch);
    // The noise alone gives 0.013.
    CHECK(oracle_mse(each->network(), second) < 0.02);
  }
}

TEST_CASE("the best epoch stays while new training rows do not beat it") {
  const Dataset validation = sloped_rows(50, 0, 1, 3);
  Trainer trainer(perceptron({2, 1}).build(), {.optimizer = Adam{0.05}, .batch = 32, .patience = 4});
  const Progress first = trainer.fit(sloped_rows(200, 0, 1, 1), {.epochs = 500, .validation = validation});
  const Values best = weights_of(trainer);
  const Progress second = trainer.fit(sloped_rows(200, 5, -1, 2), {.epochs = 500, .validation = validation});
  CHECK(second.epoch == first.epoch + 4);
  CHECK(weights_of(trainer) == best);
}

TEST_CASE("what backward has added waits for step") {
  const Network dense = perceptron({1, 3, 1}, "tanh").build({DType::f64});
  const Network table = Network::input(1).embedding(5, 2).dense(1).build({DType::f64});
  const Values inputs{0, 3, 4, 3};
  const Tensor rows = tensor(inputs, {4, 1}, DType::f64);
  const Tensor ones = tensor({1, 1}, {2, 1}, DType::f64);
  for (const Network& network : {dense, table}) {
    const Values gradient = oracle::pull_back(network.flat(), inputs, Values(4, 1)).weights;
    Values expected = network.flat().weights;
    std::ranges::transform(expected, gradient, expected.begin(), std::minus{});
    Trainer trainer(network, {.optimizer = Sgd{1, 0}});
    trainer.backward(rows.view({0, 2}), ones);
    std::ignore = trainer.gradient(Dataset{rows, rows, rows});
    trainer.fit({rows, rows}, {.epochs = 0});
    const std::atomic<bool> interrupt = true;
    CHECK_THROWS_AS(trainer.backward(rows.view({0, 2}), ones, {}, &interrupt), InterruptedError);
    trainer.backward(rows.view({2, 2}), ones);
    const Folder folder;
    save_checkpoint(trainer, folder / "run.ckpt");
    const Checkpoint point = load_checkpoint(folder / "run.ckpt");
    Trainer resumed(point.network, point.options, {}, point.state);
    for (Trainer* each : {&trainer, &resumed}) {
      each->step();
      check_close(weights_of(*each), expected, 1e-14);
    }
  }
}

TEST_CASE("step follows the warm-up") {
  Trainer trainer(line_network(0, 0), {.optimizer = Manhattan{1}, .warmup_steps = 4});
  Values reached;
  for (int step = 0; step < 5; ++step) {
    trainer.backward(tensor({1}, {1, 1}), tensor({-1}, {1, 1}));
    trainer.step({.rate_share = 2});
    reached.push_back(weights_of(trainer)[0]);
  }
  check_equal(reached, {0.5, 1.5, 3, 5, 7});
}

TEST_CASE("a loop of short fits keeps a bounded history, and one long fit all of it") {
  const Dataset row{tensor({1}, {1, 1}), tensor({1}, {1, 1})};
  TrainerState state;
  state.history.resize(199999);
  state.epochs = state.history.size();
  Trainer trainer(line_network(), {}, {}, state);
  trainer.fit(row, {.epochs = 5});
  CHECK(trainer.history().size() == 200004);
  trainer.fit(row, {.epochs = 1});
  CHECK(trainer.history().size() == 100001);
  CHECK(trainer.history().back().epoch == 200005);
}

TEST_CASE("interrupts at any moment change neither the weights nor the losses") {
  const Dataset data = sloped_rows(3000, 0, 1, 1);
  const Dataset validation = sloped_rows(6000, 0, 1, 2);
  const Network network = perceptron({2, 16, 1}, "tanh").build();
  // Many launches make a step, so most interrupts come within one, or within the validation.
  const Schedule short_launches{.launch_rows = 50};
  for (TrainOptions options : std::vector<TrainOptions>{
           {.batch = 1000}, {.optimizer = Lbfgs{}}, {.optimizer = LevenbergMarquardt{}}}) {
    options.schedule = short_launches;
    constexpr std::size_t epochs = 6;
    Trainer whole(network, options, Device::host());
    whole.fit(data, {.epochs = epochs, .validation = validation});
    Trainer broken(network, options, Device::host());
    for (int delay = 0; broken.history().size() < epochs; delay += 20) {
      std::atomic<bool> interrupt = false;
      const std::jthread presser([&] {
        std::this_thread::sleep_for(std::chrono::microseconds(delay));
        interrupt = true;
      });
      const Progress last = broken.fit(
          data,
          {.epochs = epochs - broken.history().size(), .validation = validation, .interrupt = &interrupt});
      CHECK((last.stop == Stop::interrupted) == (last.fraction < 1));
    }
    CHECK(weights_of(broken) == weights_of(whole));
    for (std::size_t epoch = 0; epoch < epochs; ++epoch) {
      CHECK(broken.history()[epoch].loss == whole.history()[epoch].loss);
      CHECK(broken.history()[epoch].validation_loss == whole.history()[epoch].validation_loss);
    }
  }
}

TEST_CASE("after an interrupt, other rows start the epoch again") {
  constexpr std::size_t rows = 300000;
  const auto constant_rows = [](double target) {
    return Dataset{Tensor::zeros({rows, 1}), tensor(Values(rows, target), {rows, 1})};
  };
  Trainer trainer(line_network(0, 0), {.optimizer = Manhattan{1}, .batch = 1000});
  std::atomic<bool> interrupt = false;
  trainer.fit(
      constant_rows(1e6),
      {.epochs = 1, .on_progress = [&](const Progress&) { interrupt = true; }, .interrupt = &interrupt});
  const std::uint64_t before = trainer.state().steps;
  REQUIRE(trainer.state().place.steps > 0);
  trainer.fit(constant_rows(2e6), {.epochs = 1});
  CHECK(trainer.state().steps == before + 300);
}

TEST_CASE("a population's later fit goes on with the optimiser's state") {
  Random random(4);
  const Problem problem =
      make_problem(perceptron({3, 5, 2}, "tanh"), Loss::mean_squared, DType::f64, 9, random);
  Population population({problem.network, problem.network}, Device::host());
  const Tensor first = population.weights();
  for (int call = 0; call < 4; ++call) population.fit(problem.dataset(), {}, {.epochs = 1});
  check_close(population.member(1).flat().weights, oracle_steps(problem, Adam{}, 4), 1e-12);
  population.set_weights(first);
  population.fit(problem.dataset(), {}, {.epochs = 2});
  check_close(population.member(1).flat().weights, oracle_steps(problem, Adam{}, 2), 1e-12);
}

TEST_CASE("scores and mean squared errors count row weights") {
  // The errors of y = 2x + 1 are 1, 3 and 5.
  const Dataset data{tensor({0, 1, 2}, {3, 1}), tensor({0, 0, 0}, {3, 1}), tensor({3, 1, 0}, {3, 1})};
  check_each({Evaluator(line_network()).evaluate(data).mse}, {3}, 1e-6);
  check_each(values(Population({line_network(), line_network(0, 2)}).score(data)), {3, 4}, 1e-6);
}

TEST_CASE("a minimiser that finds no step on a steep slope has stalled, and has not converged") {
  // The loss is lowest at the kink y = 0, where its slopes are 1 and -2.
  const Dataset data{tensor({0}, {1, 1}, DType::f64), tensor({0}, {1, 1}, DType::f64)};
  Network network = line_network(0, 0.3);
  network.set_precision(DType::f64);
  const Progress last = Trainer(network, {.optimizer = Bfgs{}, .loss_formula = "1 + max(y - t, 2 * (t - y))"})
                            .fit(data, {.epochs = 200});
  CHECK(last.stop == Stop::stalled);
  CHECK(!last.converged);
}

TEST_CASE("a minimiser does not take data in extreme units for a flat loss") {
  // The least squares are exact at y = 1e17 a + 1e11 b.
  const Dataset data{tensor({1e-6, 1, -1e-6, 1, 1e-6, -1, -1e-6, -1}, {4, 2}, DType::f64),
                     tensor({2e11, 0, 0, -2e11}, {4, 1}, DType::f64)};
  for (const Optimizer& optimizer : std::vector<Optimizer>{Bfgs{}, Lbfgs{}, LevenbergMarquardt{}}) {
    Trainer trainer(perceptron({2, 1}).build({DType::f64}), {.optimizer = optimizer});
    trainer.fit(data, {.epochs = 200});
    check_each({weights_of(trainer)[0], weights_of(trainer)[1]}, {1e17, 1e11}, 1e-6);
  }
}

TEST_CASE("fit says why it has ended") {
  const Dataset data = sloped_rows(20, 0, 1, 1);
  Trainer trainer(perceptron({2, 1}).build());
  CHECK(trainer.fit(data).stop == Stop::epochs);
  CHECK(trainer.fit(data, {.on_epoch = [](const Progress&) { return false; }}).stop == Stop::callback);
  CHECK(Trainer(perceptron({2, 1}).build(), {.optimizer = Lbfgs{}}).fit(data, {.epochs = 200}).stop ==
        Stop::converged);
}
