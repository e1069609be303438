#include <cmath>

#include "support/networks.hpp"

using namespace support;

namespace {

using Networks = std::vector<Network>;

Networks alike(const NetworkBuilder& builder, std::size_t count, DType type = DType::f32) {
  Random random(21);
  Networks members;
  while (members.size() < count)
    members.push_back(make_problem(builder, Loss::mean_squared, type, 0, random).network);
  return members;
}

NetworkBuilder scaled_shape() {
  NetworkBuilder builder = Network::input(3);
  return builder.scaling({{1, 2, 3}, {0.5, 0.25, 1}}).dense(18, "tanh").dense(2).scaling({{1, -1}, {2, 3}});
}

Networks unlike(unsigned seed, std::size_t count) {
  Random random(seed);
  Networks members;
  while (members.size() < count) {
    NetworkBuilder builder = Network::input(3);
    for (std::size_t layer = random.between(0, 2); layer > 0; --layer)
      builder.dense(random.pick<std::size_t>({2, 21}), random.pick<Activation>({"tanh", "relu"}));
    if (random.chance(0.3)) builder.concat("input");
    members.push_back(make_problem(builder.dense(2), Loss::mean_squared, DType::f32, 0, random).network);
  }
  return members;
}

Values part_of(const Values& all, std::size_t index, std::size_t count) {
  const auto part = std::span(all).subspan(index * count, count);
  return {part.begin(), part.end()};
}

void check_population(const Networks& members, std::size_t rows, const Way& way) {
  INFO(way.name, ", ", members.size(), " members of ", rows, " rows");
  const Population population(members, way.device, way.schedule);
  const DType type = members[0].precision();
  const std::size_t width = members[0].inputs();
  const std::size_t terms = rows * members[0].outputs();
  Random random(22);
  for (const Rows kind : {Rows::shared, Rows::own}) {
    const std::size_t blocks = kind == Rows::own ? members.size() : 1;
    const Values inputs = random.reals(blocks * rows * width);
    const Values targets = random.reals(blocks * terms);
    Values outputs;
    Values scores(members.size());
    for (std::size_t member = 0; member < members.size(); ++member) {
      const Values own =
          oracle::outputs(members[member].flat(), part_of(inputs, member % blocks, rows * width));
      outputs.insert(outputs.end(), own.begin(), own.end());
      for (std::size_t i = 0; i < terms; ++i)
        scores[member] +=
            std::pow(own[i] - targets[member % blocks * terms + i], 2) / static_cast<double>(terms);
    }
    const Guarded x(inputs, {blocks * rows, width}, type, way.device);
    const Guarded t(targets, {blocks * rows, terms / rows}, type, way.device);
    const Guarded y(Values(outputs.size(), support::nan), {members.size() * rows, terms / rows}, type,
                    way.device);
    population.run(x.view, kind, y.view);
    check_close(values(y.view), outputs, tolerance(type));
    y.check_intact();
    check_close(values(population.score({x.view, t.view}, kind)), scores, tolerance(type));
  }
  CHECK(population.member(members.size() - 1).flat().weights == members.back().flat().weights);
}

std::vector<Way> some_ways() {
  std::vector<Way> ways = host_ways();
  const std::vector<Way> generated = generated_ways();
  ways.insert(ways.end(), {generated[0], generated[1], generated[2], table_ways()[0]});
  return ways;
}

}  // namespace

TEST_CASE("members of one shape match the oracle on shared rows and on their own") {
  for (Way way : some_ways()) {
    check_population(alike(scaled_shape(), 37), 70, way);
    way.schedule.launch_rows = 50;
    for (const std::size_t rows : {1, 70}) check_population(alike(scaled_shape(), 37), rows, way);
  }
  check_population(alike(scaled_shape(), 1, DType::f64), 3, default_ways()[0]);
  check_population(alike(scaled_shape(), 300, DType::f64), 130, default_ways()[0]);
  check_population(alike(Network::input({1, 4, 4}).convolution(3, {.size = 2}, "relu").dense(2), 4), 5,
                   default_ways()[0]);
}

TEST_CASE("members that are no more than the threads are all run and trained") {
  for (const std::size_t count : {std::size_t{2}, Device::host().info().compute_units}) {
    const Networks members = alike(Network::input(3).dense(40, "tanh").dense(40).dense(2), count, DType::f64);
    check_population(members, 700, default_ways()[0]);
    Random random(25);
    const Dataset data{tensor(random.reals(2100), {700, 3}), tensor(random.reals(1400), {700, 2})};
    const TrainOptions options{.optimizer = Sgd{}, .batch = full_batch};
    Population population(members, Device::host());
    population.fit(data, options, {.epochs = 1});
    Trainer single(members.back(), options, Device::host());
    single.fit(data, {.epochs = 1});
    check_close(population.member(count - 1).flat().weights, single.network().flat().weights,
                tolerance(DType::f64));
  }
}

TEST_CASE("members of different shapes match the oracle, and a new topology costs no build") {
  check_population(unlike(1, 40), 33, default_ways()[0]);
  check_population(unlike(1, 40), 1, default_ways()[0]);
  for (const Way& way : table_ways()) {
    const Way unforced{way.device, {.style = way.schedule.style}, way.name};
    check_population(unlike(2, 40), 9, unforced);
    const std::uint64_t builds = way.device.counters().builds;
    check_population(unlike(3, 25), 4, unforced);
    CHECK(way.device.counters().builds == builds);
  }
}

TEST_CASE("thousands of members take one launch") {
  const Device device = opencl_devices()[0];
  const Tensor rows = Tensor::zeros({16, 3}, DType::f32, device);
  for (const Networks& members : {alike(scaled_shape(), 2000), unlike(4, 2000)}) {
    const Population population(members, device);
    const std::uint64_t launches = device.counters().launches;
    population.run(rows);
    CHECK(device.counters().launches == launches + 1);
  }
}

TEST_CASE("an ensemble trains each member as the oracle does, and gives their mean and spread") {
  const Networks members = alike(scaled_shape(), 5);
  Random random(23);
  const Values inputs = random.reals(90);
  const Values targets = random.reals(60);
  const AdamW rule{.rate = 0.01, .epsilon = 0.1, .decay = 0.5};
  Values weights;
  Values mean(60);
  Values spread(60);
  double loss = 0;
  for (const Network& member : members) {
    FlatNetwork flat = member.flat();
    oracle::Optimizer optimizer(rule);
    for (std::size_t step = 0; step < 4; ++step) {
      const oracle::Gradient gradient =
          oracle::gradient(flat, {}, part_of(inputs, step % 2, 45), part_of(targets, step % 2, 30));
      optimizer.step(flat.weights, gradient, 1, {6, flat.weights.size() - 10});
      loss += step >= 2 ? gradient.reported_loss / 10 : 0;
    }
    weights.insert(weights.end(), flat.weights.begin(), flat.weights.end());
    const Values outputs = oracle::outputs(flat, inputs);
    for (std::size_t i = 0; i < 60; ++i) {
      mean[i] += outputs[i] / 5;
      spread[i] += outputs[i] * outputs[i] / 5;
    }
  }
  for (std::size_t i = 0; i < 60; ++i) spread[i] = std::sqrt(spread[i] - mean[i] * mean[i]);
  const Dataset data{tensor(inputs, {30, 3}), tensor(targets, {30, 2})};
  for (const Way& way : some_ways()) {
    INFO(way.name);
    Population population(members, way.device, way.schedule);
    const Progress last = population.fit(
        data, {.optimizer = rule, .batch = 15, .shuffle = false, .schedule = way.schedule}, {.epochs = 2});
    check_close(values(population.weights()), weights, tolerance(DType::f32));
    check_close({last.loss}, {loss}, tolerance(DType::f32));
    const Prediction prediction = population.predict(data.inputs);
    check_close(values(prediction.mean), mean, tolerance(DType::f32));
    check_close(values(prediction.spread), spread, tolerance(DType::f32));
  }
}

TEST_CASE("shuffled, weighted rows train a member as they train a single network") {
  const Networks members =
      alike(Network::input(3).dense(9, "relu").dropout(0.2).dense(2, "softmax"), 3, DType::f64);
  Random random(24);
  const Dataset data{tensor(random.reals(900), {300, 3}), tensor(random.reals(600, 0, 1), {300, 2}),
                     tensor(random.reals(300, 0, 2), {300, 1})};
  const TrainOptions options{.optimizer = Sgd{}, .batch = 70};
  Population population(members);
  population.fit(data, options, {.epochs = 2});
  Trainer single(members[2], options);
  single.fit(data, {.epochs = 2});
  check_close(population.member(2).flat().weights, single.network().flat().weights, tolerance(DType::f64));
}

TEST_CASE("new weights take effect, and bad populations get an error that names the cause") {
  for (const Device& device : all_devices()) {
    Population lines(line_network(), tensor({2, 1, 3, 0}, {2, 2}), device);
    check_equal(values(lines.run(tensor({1, 2}, {2, 1}))), {3, 5, 3, 6});
    lines.set_weights(tensor({1, 1, -1, 0}, {2, 2}, DType::f64));
    check_equal(values(lines.run(tensor({1, 2}, {2, 1}), Rows::own)), {2, -2});
    CHECK(lines.run(Tensor::zeros({0, 1})).rows() == 0);
    check_error([&] { lines.run(Tensor::zeros({3, 1}), Rows::own); }, {"3 rows", "2 members"});
    check_error([&] { lines.set_weights(Tensor::zeros({2, 3})); }, {"2x3", "2x2"});
    check_error([&] { lines.fit(Dataset{}, {.clip_norm = 1}); }, {"clipping"});
  }
  check_error([] { Population(Networks{}); }, {"members, not 0"});
  check_error([] { Population({line_network(), unlike(1, 1)[0]}); }, {"member 1 has 3 inputs"});
  check_error([] { static_cast<void>(Population(unlike(1, 9)).weights()); }, {"one shape"});
}

TEST_CASE("members of different shapes may each have layers on the host") {
  Random random(25);
  NetworkBuilder pooled = Network::input({1, 4, 4});
  NetworkBuilder plain = Network::input({1, 4, 4});
  pooled.max_pool({.size = {2, 2}}).dense(2);
  plain.flatten().dense(3, "tanh").dense(2);
  const Networks members{make_problem(pooled, Loss::mean_squared, DType::f32, 0, random).network,
                         make_problem(plain, Loss::mean_squared, DType::f32, 0, random).network};
  check_population(members, 5, {opencl_devices()[0], {.host_layers = {2}}, "layer 2 on the host"});
}

TEST_CASE("a population keeps its steps when a callback throws within an epoch") {
  const Dataset data{Tensor::zeros({300000, 1}), Tensor::zeros({300000, 1})};
  const TrainOptions options{.optimizer = Manhattan{0x1p-10}, .batch = 4096, .shuffle = false};
  double steps = 0;
  const auto give_up = [&](const Progress& progress) {
    steps = std::round(progress.fraction * 74);
    throw Error("given up");
  };
  Population lines({line_network(2, 1), line_network(3, -1)});
  check_error([&] { lines.fit(data, options, {.on_progress = give_up}); }, {"given up"});
  REQUIRE(steps > 0);
  check_equal(values(lines.weights()), {2, 1 - steps / 1024, 3, -1 + steps / 1024});
}
