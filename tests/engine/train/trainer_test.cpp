#include <cmath>
#include <numbers>

#include "optimize/option_use.hpp"
#include "support/networks.hpp"

using namespace support;

namespace {

const std::vector<Optimizer>& optimizers() {
  static const std::vector<Optimizer> all{
      Sgd{0.05, 0.8},         Adam{0.01},     AdamW{.rate = 0.01, .decay = 0.5}, Rprop{0.1, 0.03, 0.13},
      IRprop{0.3, 0.03, 0.4}, Manhattan{0.01}};
  return all;
}

Problem small_problem(DType type, std::size_t rows, bool dropout = true) {
  Random random(7);
  NetworkBuilder builder = Network::input(3);
  builder.scaling({{1, 2, 3}, {0.5, 0.25, 0.5}})
      .dense(19, "tanh")
      .dropout(dropout ? 0.2 : 0)
      .dense(2)
      .scaling({{1, -1}, {3, 0.5}});
  return make_problem(builder, Loss::mean_squared, type, rows, random);
}

Values slice(const Values& all, std::size_t width, std::size_t first, std::size_t count) {
  const auto start = all.begin() + static_cast<std::ptrdiff_t>(first * width);
  return {start, start + static_cast<std::ptrdiff_t>(count * width)};
}

struct Training {
  Values weights;
  double last_epoch_loss = 0;
};

Training train_oracle(const Problem& problem, const TrainOptions& options, std::size_t epochs) {
  FlatNetwork flat = problem.network.flat();
  oracle::Optimizer optimizer(options.optimizer);
  oracle::Objective objective = problem.objective;
  const std::size_t batch = std::min(options.batch, problem.rows());
  const std::size_t steps = (problem.rows() + batch - 1) / batch;
  double loss = 0;
  for (; objective.step < epochs * steps; ++objective.step) {
    const std::size_t first = objective.step % steps * batch;
    const std::size_t count = std::min(batch, problem.rows() - first);
    const oracle::Gradient gradient = oracle::gradient(
        flat, objective, slice(problem.inputs, 3, first, count), slice(problem.targets, 2, first, count));
    loss = (first == 0 ? 0 : loss) +
           gradient.reported_loss * static_cast<double>(count) / static_cast<double>(problem.rows());
    const double angle =
        std::numbers::pi * static_cast<double>(objective.step) / static_cast<double>(epochs * steps);
    optimizer.step(flat.weights, gradient,
                   options.rate_decay == RateDecay::cosine ? (1 + std::cos(angle)) / 2 : 1,
                   {6, flat.weights.size() - 10});
  }
  return {flat.weights, loss};
}

void check_optimizers(DType type, const std::vector<Way>& ways) {
  const Problem problem = small_problem(type, 23);
  for (std::size_t index = 0; index < 2 * optimizers().size(); ++index) {
    TrainOptions options = problem.options();
    options.optimizer = optimizers()[index / 2];
    options.shuffle = false;
    options.batch = index % 2 == 0 ? full_batch : 10;
    if (index % 2 == 1 && follows_rate(options.optimizer)) options.rate_decay = RateDecay::cosine;
    const std::size_t epochs = index % 2 == 0 ? 6 : 2;
    const Training expected = train_oracle(problem, options, epochs);
    for (const Way& way : ways) {
      if (!supports(way.device, type)) continue;
      INFO(way.name, ", case ", index);
      options.schedule = way.schedule;
      Trainer trainer(problem.network, options, way.device);
      const Progress last = trainer.fit(problem.dataset(), {.epochs = epochs});
      check_close(trainer.network().flat().weights, expected.weights, tolerance(type));
      check_close({last.loss}, {expected.last_epoch_loss}, tolerance(type));
    }
  }
}

Values trained_weights(const Problem& problem, const TrainOptions& options, const Device& device,
                       std::size_t epochs = 2) {
  Trainer trainer(problem.network, options, device);
  trainer.fit(problem.dataset(), {.epochs = epochs});
  return trainer.network().flat().weights;
}

}  // namespace

TEST_CASE("every optimiser's steps match the oracle on every path" * doctest::test_suite("long")) {
  check_optimizers(DType::f32, all_ways());
}

TEST_CASE("every optimiser's steps match the oracle in float64") {
  for_each_instruction_set([] { check_optimizers(DType::f64, host_ways()); });
  check_optimizers(DType::f64, table_ways());
}

TEST_CASE("the loss and gradient of three rows are as worked out on paper") {
  for (const Way& way : all_ways()) {
    INFO(way.name);
    Trainer trainer(line_network(1, 0), {.schedule = way.schedule}, way.device);
    const Gradient gradient = trainer.gradient({tensor({1, 2, 3}, {3, 1}), Tensor::zeros({3, 1})});
    check_each({gradient.loss, gradient.weights[0], gradient.weights[1]}, {14.0 / 3, 28.0 / 3, 4}, 1e-6);
  }
}

TEST_CASE("the cross-entropies stay finite on huge logits") {
  Network classes = Network::input(1).dense(3, "softmax", Bias::no).build();
  classes.set_weights({1000, 0, -1000});
  std::vector<Way> ways = default_ways();
  ways.push_back(table_ways()[0]);
  for (const Way& way : ways) {
    const Gradient gradient = Trainer(classes, {.schedule = way.schedule}, way.device)
                                  .gradient({tensor({1}, {1, 1}), tensor({0, 1, 0}, {1, 3})});
    CHECK(gradient.loss == 1000);
    check_equal(gradient.weights, {1, -1, 0});
    Trainer binary(line_network(1000, 0, "sigmoid"),
                   {.loss = Loss::binary_cross_entropy, .schedule = way.schedule}, way.device);
    const Gradient wrong = binary.gradient({tensor({1, -1}, {2, 1}), tensor({0, 1}, {2, 1})});
    check_equal({wrong.loss, wrong.weights[0], wrong.weights[1]}, {1000, 1, 0});
    check_equal(run(Evaluator(classes, way.device, way.schedule), {1}), {1, 0, 0});
    check_error([&] { binary.fit({tensor({1, -1}, {2, 1}), tensor({1, -1}, {2, 1})}); }, {"0 to 1", "row 1"});
  }
}

TEST_CASE("a step split into launches has the gradient of the whole" * doctest::test_suite("long")) {
  const Problem problem = small_problem(DType::f32, 1001);
  for (Way way : all_ways()) {
    way.schedule.launch_rows = 100;
    const std::uint64_t before = way.device.counters().launches;
    check_gradient(problem, {way});
    if (way.device.info().kind != DeviceKind::host) CHECK(way.device.counters().launches - before >= 11);
  }
}

TEST_CASE("the gradient of ten million rows keeps its digits") {
  constexpr std::size_t rows = 10'000'000;
  const Dataset data{tensor(Values(rows, 1), {rows, 1}), tensor(Values(rows, 2.3), {rows, 1})};
  for (const Way& way : all_ways()) {
    if (way.schedule.products == Products::clblast || way.schedule.style == Style::gpu ||
        way.schedule.tile_rows != 0)
      continue;
    INFO(way.name);
    check_each(Trainer(line_network(), {.schedule = way.schedule}, way.device).gradient(data).weights,
               {1.4, 1.4}, 1024 * 0x1p-24);
  }
}

TEST_CASE("tiny work-groups give the same gradient" * doctest::test_suite("long")) {
  for (const std::size_t size : {1, 3}) {
    for (Way way : {generated_ways()[1], generated_ways()[3], table_ways()[1]}) {
      way.device = way.device.with_limits({.work_group_size = size});
      check_gradient(small_problem(DType::f32, 70), {way});
    }
  }
}

TEST_CASE("shuffling visits every row once, in an order that the seed and the epoch decide") {
  // Row i is the unit vector i with the target 1. With momentum, the earlier a weight is visited the further
  // it moves.
  constexpr std::size_t rows = 40;
  Values identity(rows * rows);
  for (std::size_t i = 0; i < rows; ++i) identity[i * rows + i] = 1;
  Network network = Network::input(rows).dense(1, "linear", Bias::no).build({DType::f64});
  network.set_weights(Values(rows, 0));
  const auto moves = [&](std::uint64_t seed, std::size_t epoch, bool shuffle) {
    Trainer trainer(network, {.optimizer = Sgd{0.5, 0.9}, .batch = 1, .shuffle = shuffle, .seed = seed},
                    Device::host(), {.epochs = epoch, .moments = {}});
    trainer.fit({tensor(identity, {rows, rows}), tensor(Values(rows, 1), {rows, 1})}, {.epochs = 1});
    return trainer.network().flat().weights;
  };
  const Values in_order = moves(1, 0, false);
  const Values shuffled = moves(1, 0, true);
  CHECK(std::ranges::is_permutation(shuffled, in_order));
  CHECK(shuffled != in_order);
  CHECK(shuffled != moves(2, 0, true));
  CHECK(shuffled != moves(1, 1, true));
}

TEST_CASE("shuffled training agrees on every path, and repeats bit for bit") {
  const Problem problem = small_problem(DType::f32, 500);
  TrainOptions options = problem.options();
  options.optimizer = Sgd{0.01};
  const Values on_host = trained_weights(problem, options, Device::host());
  for (const Way& way : all_ways()) {
    INFO(way.name);
    options.schedule = way.schedule;
    const Values weights = trained_weights(problem, options, way.device);
    check_close(weights, on_host, tolerance(DType::f32));
    CHECK(weights == trained_weights(problem, options, way.device));
  }
  // Too large for a buffer, the data is streamed from the host.
  options.schedule = {Path::table, Style::cpu};
  check_close(trained_weights(problem, options, opencl_devices()[0].with_limits({.buffer_bytes = 4096})),
              on_host, tolerance(DType::f32));
}

TEST_CASE("ten steps equal five, a checkpoint and five more, bit for bit") {
  const Problem problem = small_problem(DType::f32, 5);
  const Folder folder;
  for (const Way& way : default_ways()) {
    for (const Optimizer& optimizer : optimizers()) {
      const RateDecay decay = follows_rate(optimizer) ? RateDecay::cosine : RateDecay::constant;
      const TrainOptions options{.optimizer = optimizer, .batch = 1, .rate_decay = decay, .seed = 9};
      Trainer first(problem.network, options, way.device);
      first.fit(problem.dataset(), {.epochs = 2, .on_epoch = [](const Progress&) { return false; }});
      save_checkpoint(first, folder / "half");
      const Checkpoint half = load_checkpoint(folder / "half");
      CHECK(half.state.steps == 5);
      Trainer second(half.network, half.options, way.device, half.state);
      second.fit(problem.dataset(), {.epochs = 1});
      CHECK(second.network().flat().weights == trained_weights(problem, options, way.device));
    }
  }
}

TEST_CASE("callbacks see each epoch, and can stop within one") {
  Trainer trainer(line_network(), {.optimizer = IRprop{}, .batch = 1000});
  const Dataset data{Tensor::zeros({600000, 1}), Tensor::zeros({600000, 1})};
  std::vector<std::size_t> epochs;
  trainer.fit(data,
              {.epochs = 2, .on_epoch = [&](const Progress& progress) { epochs.push_back(progress.epoch); }});
  CHECK(epochs == std::vector<std::size_t>{1, 2});
  const Progress stopped =
      trainer.fit(data, {.epochs = 5, .on_progress = [](const Progress&) { return false; }});
  CHECK(stopped.epoch == 3);
  CHECK(stopped.fraction < 1);
  CHECK(trainer.state().epochs == 2);
}

TEST_CASE("a loss that turns NaN stops the training and leaves a good network") {
  const Dataset data{tensor({1, 2, 3}, {3, 1}), Tensor::zeros({3, 1})};
  for (const Way& way : default_ways()) {
    Trainer trainer(line_network(), {.optimizer = Sgd{1000, 0}}, way.device);
    CHECK_THROWS_AS(trainer.fit(data, {.epochs = 100}), DivergedError);
    CHECK(std::isfinite(trainer.gradient(data).loss));

    Trainer poisoned(line_network(), {}, way.device);
    check_error([&] { poisoned.fit({tensor({1, support::nan}, {2, 1}), Tensor::zeros({2, 1})}); },
                {"epoch 1", "NaN"});
    CHECK(poisoned.network().flat().weights == Values{2, 1});
    CHECK(poisoned.state().steps == 0);
    CHECK(poisoned.fit(data, {.epochs = 50}).loss < 83.0 / 3);
  }
}

TEST_CASE("dropout zeroes its share and keeps the mean, in training only") {
  Network network = Network::input(5000).dropout(0.3).scale_shift().build();
  const Dataset data{tensor(Values(5000, 1), {1, 5000}), Tensor::zeros({1, 5000})};
  check_equal(values(Evaluator(network).run(data.inputs)), Values(5000, 1));
  // The gradient of a unit's shift is 2 * its value / 5000.
  const Values gradient = Trainer(network).gradient(data).weights;
  const Values shifts(gradient.begin() + 5000, gradient.end());
  check_each({static_cast<double>(std::ranges::count(shifts, 0))}, {1500}, 0.07);
  check_each({std::ranges::max(shifts)}, {2 / 0.7 / 5000}, 1e-6);
}

TEST_CASE("bad training settings get an error that names the cause") {
  check_error([] { Trainer(line_network(), {.optimizer = Adam{-1}}); }, {"rate is -1"});
  check_error([] { Trainer(line_network(), {.optimizer = Sgd{0.1, 1}}); }, {"momentum"});
  check_error([] { Trainer(line_network(), {.batch = 0}); }, {"batch"});
  check_error([] { Trainer(line_network(), {.loss = Loss::cross_entropy}); }, {"softmax"});
  check_error([] { Trainer(line_network(2, 1, "tanh"), {.loss = Loss::binary_cross_entropy}); }, {"sigmoid"});
  check_error([] { Trainer(Network::input(1).dense(1, "softmax").build()); }, {"always 1"});
  check_error([] { Trainer(Network::input(2).activation("relu").build()); }, {"no weights"});
  check_error([] { Trainer(line_network()).fit({Tensor::zeros({3, 1})}); }, {"targets are missing"});
  check_error([] { Trainer(line_network()).fit({Tensor::zeros({3, 1}), Tensor::zeros({2, 1})}); },
              {"2x1", "3x1"});
  check_error([] { Trainer(line_network()).fit({Tensor::zeros({0, 1}), Tensor::zeros({0, 1})}); },
              {"no rows"});
}

TEST_CASE("a divergence after a callback threw goes back to a step count that matches the weights") {
  Trainer trainer(line_network(), {.batch = 4096});
  const auto give_up = [](const Progress& /*progress*/) { throw Error("given up"); };
  const Dataset zeros{Tensor::zeros({300000, 1}), Tensor::zeros({300000, 1})};
  check_error([&] { trainer.fit(zeros, {.on_progress = give_up}); }, {"given up"});
  const TrainerState before = trainer.state();
  const Values weights = trainer.network().flat().weights;
  REQUIRE(before.steps > 0);
  CHECK_THROWS_AS(trainer.fit({tensor({support::nan}, {1, 1}), tensor({0}, {1, 1})}), DivergedError);
  CHECK(trainer.state().steps == before.steps);
  CHECK(trainer.state().moments == before.moments);
  check_equal(trainer.network().flat().weights, weights);
}

TEST_CASE("each call that reaches past the planned epochs gets a cosine of its own") {
  // The bias falls by the rate in each step, of which an epoch has two.
  const Dataset rows{tensor({0, 0}, {2, 1}), tensor({-100, -100}, {2, 1})};
  const TrainOptions options{.optimizer = Manhattan{1}, .batch = 1, .rate_decay = RateDecay::cosine};
  const auto fall = [](const Trainer& trainer) { return -trainer.network().flat().weights[1]; };
  Trainer trainer(line_network(0, 0), options);
  for (int call = 0; call < 20; ++call) trainer.fit(rows, {.epochs = 1});
  check_each({fall(trainer)}, {20 * (1 + 0.5)}, 1e-6);

  // A call that is stopped goes on along its own curve, from a checkpoint too.
  const Folder folder;
  trainer.fit(rows, {.epochs = 2, .on_epoch = [](const Progress&) { return false; }});
  save_checkpoint(trainer, folder / "point");
  const Checkpoint point = load_checkpoint(folder / "point");
  Trainer resumed(point.network, point.options, {}, point.state);
  resumed.fit(rows, {.epochs = 1});
  check_each({fall(resumed) - fall(trainer)}, {0.5 + (1 - std::sqrt(0.5)) / 2}, 1e-5);
}
