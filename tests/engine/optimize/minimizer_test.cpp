// L-BFGS, BFGS and Levenberg-Marquardt.
#include "support/equations.hpp"

using namespace support;

namespace {

std::vector<Optimizer> minimizers() {
  return {Lbfgs{}, Bfgs{}, Bfgs{.self_scaled = false}, LevenbergMarquardt{}};
}

double dot(const Values& a, const Values& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Values minus(Values a, const Values& b) {
  std::ranges::transform(a, b, a.begin(), std::minus{});
  return a;
}

}  // namespace

TEST_CASE("each minimiser finds the line of least squares, and says that it has converged") {
  // On paper, the slope is 11/10 and the bias 11/10.
  const Dataset data{tensor({0, 1, 2, 3}, {4, 1}, DType::f64), tensor({1, 3, 2, 5}, {4, 1}, DType::f64)};
  for (const Optimizer& optimizer : minimizers()) {
    INFO(optimizer.index());
    Trainer trainer(perceptron({1, 1}).build({DType::f64}), {.optimizer = optimizer});
    const Progress last = trainer.fit(data, {.epochs = 100});
    CHECK(last.converged);
    CHECK(last.epoch < 30);
    check_each(trainer.network().flat().weights, {1.1, 1.1}, 1e-7);
    check_each({last.loss}, {0.675}, 1e-12);
  }
}

TEST_CASE("a step of Levenberg-Marquardt solves the oracle's damped normal equations") {
  NetworkBuilder images = Network::input({1, 3, 3});
  images.convolution(2, {.size = 2}, "tanh").scale_shift().layer_norm(0.1).dense(2);
  for (const NetworkBuilder& builder : {perceptron({3, 5, 2}, "tanh"), images}) {
    Random random(3);
    const Problem problem = make_problem(builder, Loss::mean_squared, DType::f64, 23, random);
    const FlatNetwork& flat = problem.network.flat();
    Trainer trainer(problem.network, {.optimizer = LevenbergMarquardt{.damping = 1}});
    trainer.fit(problem.dataset(), {.epochs = 1});
    const Values step = minus(trainer.network().flat().weights, flat.weights);
    // With J the outputs' derivatives by the weights and r the errors, Jᵀ(J step + r) is a negative multiple
    // of the step.
    const Values errors = minus(oracle::outputs(flat, problem.inputs), problem.targets);
    Values predicted;
    for (std::size_t cell = 0; cell < errors.size(); ++cell) {
      Values unit(errors.size());
      unit[cell] = 1;
      predicted.push_back(errors[cell] + dot(oracle::pull_back(flat, problem.inputs, unit).weights, step));
    }
    Values left = oracle::pull_back(flat, problem.inputs, predicted).weights;
    const double damping = -dot(left, step) / dot(step, step);
    CHECK(damping > 0);
    for (double& value : left) value /= -damping;
    check_close(left, step, 1e-10);
  }
}

TEST_CASE("the steps of quasi-Newton methods lower the oracle's loss, whatever it is") {
  for (const Loss loss : {Loss::cross_entropy, Loss::huber}) {
    for (const Optimizer& optimizer : std::vector<Optimizer>{Lbfgs{}, Bfgs{}}) {
      Random random(2);
      const Problem smooth = make_problem(
          loss == Loss::huber ? perceptron({4, 12, 3}, "tanh") : perceptron({4, 12, 3}, "tanh").softmax(),
          loss, DType::f64, 20, random);
      TrainOptions options = smooth.options();
      options.optimizer = optimizer;
      options.seed = TrainOptions{}.seed;
      Trainer trainer(smooth.network, options);
      const Progress last = trainer.fit(smooth.dataset(), {.epochs = 30});
      check_each(
          {last.loss},
          {oracle::gradient(trainer.network().flat(), smooth.objective, smooth.inputs, smooth.targets).loss},
          1e-9);
      CHECK(std::ranges::is_sorted(trainer.history(), std::greater{}, &EpochRecord::loss));
      CHECK(last.loss < 0.9 * trainer.history()[0].loss);
    }
  }
}

TEST_CASE("BFGS and Levenberg-Marquardt find the constant of an equation") {
  for (const Optimizer& optimizer : std::vector<Optimizer>{Bfgs{}, LevenbergMarquardt{}}) {
    Trainer trainer(heat_network(), {.optimizer = optimizer, .unknowns = {{"C", 2}}});
    trainer.fit(heat_terms(), {.epochs = 800});
    CHECK(std::abs(trainer.unknowns()[0].second - 1) < 1e-4);
  }
}

TEST_CASE("minimisers take the host's steps on OpenCL") {
  const Device device = opencl_devices()[0];
  for (const Optimizer& optimizer : std::vector<Optimizer>{Bfgs{}, LevenbergMarquardt{}}) {
    Random random(3);
    const Problem problem =
        make_problem(perceptron({3, 5, 2}, "tanh"), Loss::mean_squared, DType::f32, 23, random);
    const auto weights_on = [&](const Device& where) {
      Trainer trainer(problem.network, {.optimizer = optimizer}, where);
      trainer.fit(problem.dataset(), {.epochs = 2});
      return trainer.network().flat().weights;
    };
    check_close(weights_on(device), weights_on(Device::host()), 1e-3);
  }
}

TEST_CASE("a minimiser refuses what it cannot do") {
  const Network large = perceptron({1000, 1000, 1}).build();
  check_error([&] { Trainer(large, {.optimizer = Bfgs{}}); }, {"L-BFGS"});
  check_error([&] { Trainer(large, {.optimizer = LevenbergMarquardt{}}); }, {"L-BFGS"});
  check_error([&] { Trainer(line_network(), {.optimizer = Lbfgs{.history = 0}}); }, {"history"});
  const Dataset data{tensor({0, 1}, {2, 1}), tensor({1, 3}, {2, 1})};
  check_error(
      [&] { Trainer(line_network(), {.optimizer = LevenbergMarquardt{}, .loss = Loss::huber}).fit(data); },
      {"squared"});
}

TEST_CASE("a minimiser learns as much whatever the loss's unit") {
  for (const Optimizer& optimizer : minimizers()) {
    const auto loss_with = [&](double weight) {
      std::vector<Term> terms{heat_terms()[1]};
      terms[0].weight = weight;
      return Trainer(heat_network(), {.optimizer = optimizer}).fit(terms, {.epochs = 8}).term_losses.at(0);
    };
    INFO(optimizer.index());
    check_each({loss_with(0x1p-80), loss_with(0x1p60)}, Values(2, loss_with(1)), 1e-9);
  }
}

TEST_CASE("an interrupted minimiser keeps its place") {
  for (const Optimizer& optimizer : minimizers()) {
    const TrainOptions options{.optimizer = optimizer, .unknowns = {{"C", 2}}};
    Trainer whole(heat_network(), options);
    whole.fit(heat_terms(), {.epochs = 5});
    Trainer broken(heat_network(), options);
    std::atomic<bool> interrupt = false;
    const auto after_two = [&](const Progress& progress) { interrupt = progress.epoch == 2; };
    CHECK(broken.fit(heat_terms(), {.epochs = 5, .on_epoch = after_two, .interrupt = &interrupt}).fraction <
          1);
    broken.fit(heat_terms(), {.epochs = 3});
    check_equal(broken.network().flat().weights, whole.network().flat().weights);
  }
}
