// Positive and tied weights, the inputs' range, and minimising a loss that the caller computes.
#include <cmath>

#include "support/networks.hpp"
#include "support/thread_ranks.hpp"

using namespace support;

namespace {

Network convex_network(DType type = DType::f64) {
  return Network::input(1)
      .dense(6, "softplus")
      .dense(5, "softplus")
      .positive()
      .dense(1)
      .positive()
      .build({type});
}

Tensor line() {
  Values places;
  for (int k = -20; k <= 20; ++k) places.push_back(k / 8.0);
  return tensor(places, {places.size(), 1}, DType::f64);
}

/// No convex function fits these targets, so training presses the weights against 0.
Dataset bump() { return {line(), ops::map("x*x/2 + 3*exp(-4*x*x)", {{"x", line()}})}; }

void check_convex(const Network& network) {
  const Values y = oracle::outputs(network.flat(), values(line()));
  for (std::size_t k = 1; k + 1 < y.size(); ++k) CHECK(y[k - 1] - 2 * y[k] + y[k + 1] >= -1e-12);
  CHECK(network.flat().layers[2].positive);
  CHECK(network.flat().layers[3].positive);
}

/// The sum of the squares and the fourth powers of the errors against 2x - 1.
double quartic_loss(Trainer& trainer, const Tensor& x) {
  const Tensor errors = ops::map("y - (2*x - 1)", {{"y", trainer.forward(x).to(DType::f64)}, {"x", x}});
  trainer.backward(x, ops::map("4*e^3 + 2*e", {{"e", errors}}));
  return ops::sum(ops::map("e^4 + e^2", {{"e", errors}})).item();
}

}  // namespace

TEST_CASE("a network with positive weights stays convex under every kind of optimiser, and through files") {
  const Folder folder;
  for (const Optimizer& optimizer :
       std::vector<Optimizer>{Adam{0.05}, Sgd{0.01}, IRprop{}, Bfgs{}, Lbfgs{}, LevenbergMarquardt{}}) {
    INFO("optimiser ", optimizer.index());
    Trainer trainer(convex_network(), {.optimizer = optimizer}, Device::host());
    const double first = trainer.gradient(bump()).loss;
    CHECK(trainer.fit(bump(), {.epochs = 150}).loss < 0.75 * first);
    check_convex(trainer.network());
    save(trainer.network(), folder / "convex.flatnet");
    check_convex(load(folder / "convex.flatnet"));
  }
}

TEST_CASE("positive weights stop at 0 on OpenCL, also in a population") {
  for (const Device& device : all_devices()) {
    const Dataset falling{line(), ops::multiply(line(), -1.0)};
    const Network rising = Network::input(1).dense(1).positive().build();
    Trainer trainer(rising, {.optimizer = Sgd{0.1, 0}}, device);
    trainer.fit(falling, {.epochs = 20});
    CHECK(trainer.network().flat().weights[0] == 0);
    Population population({rising, rising}, device);
    population.fit(falling, {.optimizer = Sgd{0.1, 0}}, {.epochs = 20});
    CHECK(population.member(1).flat().weights[0] == 0);
    CHECK(population.member(1).input_range() == InputRange{{-2.5}, {2.5}});
    check_error([&] { population.set_weights(tensor({1, -1, -1, 1}, {2, 2})); }, {"layer 1 is positive"});
  }
}

TEST_CASE("BFGS on positive weights resumes with the same bits") {
  const Folder folder;
  for (const DType type : {DType::f32, DType::f64}) {
    Trainer whole(convex_network(type), {.optimizer = Bfgs{}}, Device::host());
    Trainer half(convex_network(type), {.optimizer = Bfgs{}}, Device::host());
    whole.fit(bump(), {.epochs = 16});
    half.fit(bump(), {.epochs = 8});
    save_checkpoint(half, folder / "half.ckpt");
    const Checkpoint point = load_checkpoint(folder / "half.ckpt");
    Trainer rest(point.network, point.options, Device::host(), point.state);
    rest.fit(bump(), {.epochs = 8});
    check_equal(rest.network().flat().weights, whole.network().flat().weights);
  }
}

TEST_CASE("a negative weight cannot be put into a positive layer") {
  Network network = convex_network();
  check_error([&] { network.set_weights(Values(network.flat().weights.size(), -1)); },
              {"layer 2 is positive"});
  check_error([&] { network.set_layer_weights(3, {tensor({1, 1, -1, 1, 1}, {5, 1}), tensor({0}, {1, 1})}); },
              {"layer 3"});
  network.set_layer_weights(3, {tensor({1, 1, 0, 1, 1}, {5, 1}), tensor({-7}, {1, 1})});
  CHECK(network.flat().weights.back() == -7);
  check_error([] { Network::input(2).positive(); }, {"no dense or convolution layer"});
}

TEST_CASE("tied layers share their weights, and get the sum of both gradients") {
  NetworkBuilder builder = Network::input(2);
  builder.select({0}).dense(4, "tanh").name("first").from("input").select({1}).dense(4, "tanh").tie("first");
  builder.add("first").dense(1);
  Random random(1);
  const Problem problem = make_problem(builder, Loss::mean_squared, DType::f64, 9, random);
  CHECK(problem.network.flat().weights.size() == 8 + 5);
  const Values y = run(Evaluator(problem.network, Device::host()), {0.25, -1, -1, 0.25});
  CHECK(y[0] == y[1]);
  // The oracle gets the same layers untied, with the shared weights twice.
  std::vector<Layer> layers = problem.network.flat().layers;
  layers[4].tied = 0;
  const Values& shared = problem.network.flat().weights;
  Values twice(shared.begin(), shared.begin() + 8);
  twice.insert(twice.end(), shared.begin(), shared.end());
  Values expected = oracle::gradient(Network({2}, layers, twice, DType::f64).flat(), problem.objective,
                                     problem.inputs, problem.targets)
                        .weights;
  for (std::size_t k = 0; k < 8; ++k) expected[8 + k] += expected[k];
  check_close(Trainer(problem.network, problem.options(), Device::host()).gradient(problem.dataset()).weights,
              {expected.begin() + 8, expected.end()}, tolerance(DType::f64));
  check_error([] { Network::input(2).dense(3).name("a").dense(3).tie("a"); }, {"same kind and size"});
  check_error([] { Network::input(2).dense(2).tie("input"); }, {"must have weights"});
  check_error([] { Network::input(2).dense(2).name("a").dense(2).positive().tie("a"); }, {"cannot use"});
}

TEST_CASE("training notes each input's range, whatever the rows' number, width and device") {
  Random random(1);
  const ChosenThreads threads(3);
  for (const auto [rows, width] : std::vector<Extent>{{1, 1}, {7, 19}, {300, 3}, {70001, 5}, {1003, 300}}) {
    const Values cells = random.reals(rows * width, -5, 9);
    InputRange expected{Values(width, infinity), Values(width, -infinity)};
    for (std::size_t at = 0; at < cells.size(); ++at) {
      expected.lowest[at % width] = std::min(expected.lowest[at % width], cells[at]);
      expected.highest[at % width] = std::max(expected.highest[at % width], cells[at]);
    }
    for (const Device& home : rows == 7 ? all_devices() : std::vector{Device::host()}) {
      const Guarded strided(cells, {rows, width}, DType::f32, home);
      for (const Tensor& inputs : {strided.view, tensor(cells, {rows, width}, DType::f64)}) {
        Trainer trainer(Network::input(width).dense(1).build(), {}, Device::host());
        trainer.fit({inputs, Tensor::zeros({rows, 1})}, {.epochs = 0});
        CHECK(trainer.network().input_range() == expected);
      }
    }
  }
}

TEST_CASE("the range widens with further training, and leaves out rows that are not trained on") {
  Trainer trainer(line_network(), {}, Device::host());
  check_error([&] { static_cast<void>(trainer.network().is_outside(Values{0})); }, {"does not know"});
  const Tensor x = tensor({1, 2, 100}, {3, 1});
  trainer.fit({x, x, tensor({1, 1, 0}, {3, 1})},
              {.validation = {tensor({-50}, {1, 1}), tensor({0}, {1, 1})}});
  static_cast<void>(trainer.gradient({x, x}));
  trainer.forward(x);
  CHECK(trainer.network().input_range() == InputRange{{1}, {2}});
  const Folder folder;
  save(trainer.network(), folder / "model.flatnet");
  Trainer further(load(folder / "model.flatnet"), {}, Device::host());
  further.backward(tensor({5}, {1, 1}), tensor({1}, {1, 1}));
  const Network network = further.network();
  for (const double inside : {1.0, 3.0, 5.0}) CHECK_FALSE(network.is_outside(Values{inside}));
  for (const double outside : {0.999, 5.001, support::nan, infinity, -infinity})
    CHECK(network.is_outside(Values{outside}));
  CHECK_FALSE(network.is_outside(Values{5.9}, 0.25));
  CHECK(network.is_outside(Values{6.1}, 0.25));
}

TEST_CASE("ranks join their ranges, and minimise the sum of their losses") {
  const auto networks = ThreadRanks::run(2, [](const std::shared_ptr<Ranks>& ranks) {
    Network start = line_network(0, 0);
    start.set_precision(DType::f64);
    Trainer trainer(start, {.optimizer = Bfgs{}, .ranks = ranks}, Device::host());
    // Neither rank's one row determines the line.
    const Tensor x = tensor({ranks->rank() == 0 ? -1.0 : 3.0}, {1, 1}, DType::f64);
    trainer.minimize([&] { return quartic_loss(trainer, x); }, {.epochs = 50});
    return trainer.network();
  });
  check_close(networks[1].flat().weights, {2, -1}, 1e-7);
  CHECK(networks[0].input_range() == InputRange{{-1}, {3}});
}

TEST_CASE("BFGS and L-BFGS minimise the caller's loss, and step back from where it has no value") {
  Network start = line_network(0, 0);
  start.set_precision(DType::f64);
  for (const Optimizer& optimizer : {Optimizer(Bfgs{}), Optimizer(Lbfgs{})}) {
    Trainer trainer(start, {.optimizer = optimizer}, Device::host());
    std::size_t calls = 0;
    const auto loss = [&] { return ++calls == 4 ? support::nan : quartic_loss(trainer, line()); };
    CHECK(trainer.minimize(loss, {.epochs = 100}).converged);
    check_close(trainer.network().flat().weights, {2, -1}, 1e-8);
  }
}

TEST_CASE("minimize refuses what it cannot do, and keeps the last step's weights after an error") {
  Trainer adam(line_network());
  check_error([&] { adam.minimize([] { return 0.0; }); }, {"BFGS or L-BFGS"});
  Trainer trainer(line_network(0, 0), {.optimizer = Bfgs{}}, Device::host());
  check_error([&] { trainer.minimize([] { return 0.0; }); }, {"must call backward"});
  check_error([&] { trainer.minimize([&] { return trainer.fit(bump()).loss; }); }, {"only call"});
  Values after_first_step;
  const auto failing = [&] {
    const double loss = quartic_loss(trainer, line());
    if (!after_first_step.empty()) throw Error("the solver has failed");
    return loss;
  };
  const FitOptions keeping{
      .on_epoch = [&](const Progress&) { after_first_step = trainer.network().flat().weights; }};
  check_error([&] { trainer.minimize(failing, keeping); }, {"the solver has failed"});
  check_equal(trainer.network().flat().weights, after_first_step);
  CHECK(trainer.minimize([&] { return quartic_loss(trainer, line()); }, {.epochs = 30}).loss < 1e-6);
}
