// Encodings, and the training of their tables.
#include <cmath>
#include <numeric>

#include "support/lookups.hpp"
#include "support/thread_ranks.hpp"

using namespace support;

namespace {

constexpr HashGrid small_grid{.levels = 4, .table = 64, .base = 2, .growth = 2};

Values weights_after(const Problem& problem, TrainOptions options, const Device& device,
                     std::size_t epochs = 2) {
  options.loss = problem.objective.loss;
  Trainer trainer(problem.network, options, device);
  trainer.fit(problem.dataset(), {.epochs = epochs});
  return trainer.network().flat().weights;
}

void check_input_derivatives(const Problem& problem, const Way& way) {
  INFO(way.name);
  const Evaluator evaluator(problem.network, way.device, way.schedule);
  check_close(values(evaluator.jacobian(problem.dataset().inputs)),
              oracle::jacobian(problem.network.flat(), problem.inputs),
              tolerance(problem.network.precision()));
}

/// The loss has a derivative of the grid in it. Its gradient is checked by differences of the oracle's
/// Jacobian.
void check_eikonal_term(const Way& way) {
  INFO(way.name);
  Random random(5);
  Problem problem =
      make_problem(Network::input(2)
                       .hash_grid({.levels = 2, .table = 16, .base = 3, .growth = 2, .smooth = true})
                       .dense(4, "tanh")
                       .dense(1),
                   Loss::mean_squared, DType::f64, 9, random);
  problem.network.set_labels({.inputs = {"x", "y"}, .targets = {"u"}});
  const auto loss_of = [&](const FlatNetwork& flat) {
    const Values slopes = oracle::jacobian(flat, problem.inputs);
    double loss = 0;
    for (std::size_t row = 0; row < 9; ++row)
      loss += std::pow(std::pow(slopes[2 * row], 2) + std::pow(slopes[2 * row + 1], 2) - 1, 2) / 9;
    return loss;
  };
  Values expected;
  for (FlatNetwork flat = problem.network.flat(); expected.size() < flat.weights.size();) {
    double& weight = flat.weights[expected.size()];
    weight += 1e-6;
    const double above = loss_of(flat);
    weight -= 2e-6;
    expected.push_back((above - loss_of(flat)) / 2e-6);
    weight += 1e-6;
  }
  const std::vector<Term> terms{{{"d(u,x)^2 + d(u,y)^2 - 1"}, {problem.dataset().inputs}}};
  const Gradient gradient = Trainer(problem.network, {.schedule = way.schedule}, way.device).gradient(terms);
  check_close({gradient.loss}, {loss_of(problem.network.flat())}, tolerance(DType::f64));
  check_each(gradient.weights, expected, 1e-6, 1e-8);
}

void check_bad_numbers(const std::vector<Way>& ways) {
  Problem problem = encodings_problem(DType::f32, 12);
  const Values bad{-1, 5, 2.5, support::nan, infinity, -infinity, 3e9, 1e30};
  for (std::size_t row = 0; row < bad.size(); ++row) problem.inputs[6 * row + 3 * (row % 2)] = bad[row];
  problem.inputs[6 * 8 + 1] = support::nan;
  problem.inputs[6 * 9 + 4] = -infinity;
  const Values expected = oracle::outputs(problem.network.flat(), problem.inputs);
  REQUIRE(std::ranges::count_if(expected, [](double value) { return std::isnan(value); }) == 30);
  for (const Way& way : ways) {
    INFO(way.name);
    check_close(run(Evaluator(problem.network, way.device, way.schedule), problem.inputs), expected,
                tolerance(DType::f32));
  }
}

}  // namespace

TEST_CASE("hash grids match the oracle on the host in every instruction set") {
  for_each_instruction_set([] {
    for (std::size_t axes = 1; axes <= 4; ++axes) {
      HashGrid grid = small_grid;
      grid.features = std::array{1U, 2U, 11U, 4U}.at(axes - 1);
      grid.table = std::array{5U, 64U, 100U, 256U}.at(axes - 1);
      grid.smooth = axes == 3;
      check_against_oracle(grid_problem(axes, grid, axes % 2 == 0 ? DType::f32 : DType::f64, 83),
                           host_ways());
    }
  });
}

TEST_CASE("encodings of some inputs match the oracle on the host, with their Jacobians") {
  for (const DType type : {DType::f32, DType::f64}) {
    for (const std::size_t rows : {1, 7, 150}) {
      const Problem problem = encodings_problem(type, rows, rows == 7 ? 3 : 21);
      check_against_oracle(problem, host_ways());
      for (const Way& way : host_ways()) check_input_derivatives(problem, way);
    }
  }
  const Problem problem = encodings_problem(DType::f64, 1);
  const RowEvaluator evaluator(problem.network);
  RowEvaluator::Workspace workspace = evaluator.workspace();
  Values outputs(3);
  Values jacobian(18);
  evaluator.run(problem.inputs, outputs, workspace, jacobian);
  check_close(jacobian, oracle::jacobian(problem.network.flat(), problem.inputs), tolerance(DType::f64));
  for (const Way& way : host_ways()) check_eikonal_term(way);
}

TEST_CASE("a hash grid matches the oracle on OpenCL") {
  const std::vector<Way> ways = generated_ways();
  check_table_steps(grid_problem(2, small_grid, DType::f32, 83), Sgd{.rate = 0.1}, {ways[1], ways[5]});
}

TEST_CASE("encodings match the oracle in every schedule" * doctest::test_suite("long")) {
  std::vector<Way> ways = generated_ways();
  ways.push_back({opencl_devices()[0], {.host_layers = {5, 6}}, "the tables on the host"});
  ways.erase(ways.begin() + 4);
  check_against_oracle(encodings_problem(DType::f32, 70), ways);
  check_bad_numbers(ways);
  check_input_derivatives(encodings_problem(DType::f32, 9), ways[4]);
  check_eikonal_term(ways[3]);
  check_table_steps(encodings_problem(DType::f64, 30, 9), AdamW{.rate = 0.01, .epsilon = 1e-3},
                    {ways[0], ways[3]});
}

TEST_CASE("a number outside its table and a coordinate that is not finite give NaN on the host") {
  for_each_instruction_set([] { check_bad_numbers(host_ways()); });
  Problem problem = encodings_problem(DType::f32, 5);
  problem.inputs[6 * 2 + 3] = 5;
  check_error([&] { Trainer(problem.network).fit(problem.dataset()); },
              {"layer 6", "input 3", "0 to 4", "row 2 has 5"});
  // A scaling hides the inputs from that check.
  for (const Way& way : host_ways()) {
    Trainer trainer(Network::input(1).scaling({{0}, {2}}).embedding(4, 2).dense(1).build(),
                    {.schedule = way.schedule}, way.device);
    CHECK_THROWS_AS(trainer.fit({tensor({0, 1e9, -7}, {3, 1}), tensor({1, 2, 3}, {3, 1})}), DivergedError);
  }
  const Network far = Network::input(2).hash_grid(small_grid).build();
  for (const double value : run(Evaluator(far, Device::host()), {1e30, -1e30, 3e9, 0.5}))
    CHECK(std::abs(value) <= 1e-4);
}

TEST_CASE("a step leaves the entries that its batch did not use alone, with their moments") {
  for (const Optimizer& optimizer : std::vector<Optimizer>{
           Adam{.rate = 0.01, .epsilon = 1e-3}, AdamW{.rate = 0.01, .epsilon = 1e-3}, Sgd{}, Rprop{}}) {
    // The sines of whole turns leave rounding errors in place of zeros, whose signs RPROP would follow.
    if (!std::holds_alternative<Rprop>(optimizer))
      check_table_steps(encodings_problem(DType::f64, 14, 9), optimizer, host_ways());
    Problem large = grid_problem(2, {.levels = 3, .table = 3000, .base = 16, .growth = 4}, DType::f64, 30);
    check_table_steps(large, optimizer, host_ways());
    large.network.set_frozen({optimizer.index() == 0 ? 1U : 2U, 3});
    check_table_steps(large, optimizer, host_ways());
  }
}

TEST_CASE("a table's bits depend neither on the run nor on the threads that scatter") {
  const Problem problem = grid_problem(2, {.levels = 5, .table = 512}, DType::f32, 9000);
  const auto table_of = [&](std::size_t threads) {
    const ChosenThreads chosen(threads);
    Values gradient = Trainer(problem.network, {}, Device::host()).gradient(problem.dataset()).weights;
    gradient.resize(problem.network.flat().weight_index[2]);
    return gradient;
  };
  for (const std::size_t threads : {2, 7}) check_equal(table_of(threads), table_of(1));
  const ChosenThreads chosen(3);
  const Problem shared = encodings_problem(DType::f32, 9000, 9);
  check_equal(weights_after(shared, {.batch = 4000}, Device::host()),
              weights_after(shared, {.batch = 4000}, Device::host()));
}

TEST_CASE("tables train with clipping, ranks, populations and huge batches") {
  const Problem problem = encodings_problem(DType::f64, 40);
  const Device host = Device::host();
  const FlatNetwork& flat = problem.network.flat();
  const Values gradient = oracle::gradient(flat, problem.objective, problem.inputs, problem.targets).weights;
  const double norm = std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
  check_close(weights_after(problem, {.optimizer = Sgd{1}, .clip_norm = norm / 4}, host, 1),
              oracle_table_steps(problem, Sgd{0.25}, 40, false), tolerance(DType::f64));

  const TrainOptions options{.optimizer = Adam{.rate = 0.01, .epsilon = 1e-3},
                             .batch = 6,
                             .loss = Loss::cross_entropy,
                             .shuffle = false};
  const Values expected = oracle_table_steps(problem, options.optimizer, 6, false);
  const auto of_rank = [&](const std::shared_ptr<Ranks>& ranks) {
    TrainOptions own = options;
    own.ranks = ranks;
    const Range rows{20 * ranks->rank(), 20};
    Trainer trainer(problem.network, own, host);
    trainer.fit({problem.dataset().inputs.view(rows), problem.dataset().targets.view(rows)}, {.epochs = 1});
    return trainer.network().flat().weights;
  };
  for (const Values& weights : ThreadRanks::run(2, of_rank))
    check_close(weights, expected, tolerance(DType::f64));

  Network other = problem.network;
  other.set_weights(expected);
  Population population({other, problem.network}, host);
  population.fit(problem.dataset(), options, {.epochs = 1});
  check_close(population.member(1).flat().weights, expected, tolerance(DType::f64));

  // One running sum of float32 would be off by more than 1e-3.
  const Network single = Network::input(1).embedding(2, 1).build();
  const Dataset many{Tensor::zeros({600000, 1}), tensor(Values(600000, 1), {600000, 1})};
  check_each(Trainer(single, {}, host).gradient(many).weights, {2 * (single.flat().weights[0] - 1), 0}, 1e-3);
}

TEST_CASE("a table's size does not change a plan's scratch, and a divergence goes back to a finite state") {
  const auto network = [](std::size_t table) {
    return Network::input(2).hash_grid({.levels = 12, .table = table}).dense(64, "relu").dense(3).build();
  };
  const auto scratch_of = [&](std::size_t table) {
    const std::string plan = Trainer(network(table), {}, Device::host()).plan();
    return plan.substr(plan.find("of weights"), plan.find("of scratch") - plan.find("of weights"));
  };
  CHECK(scratch_of(1 << 10) == scratch_of(1 << 17));

  Trainer trainer(network(1 << 15), {}, Device::host());
  const Tensor points = tensor(Random(1).reals(16, 0, 1), {8, 2});
  trainer.fit({points, Tensor::zeros({8, 3})}, {.epochs = 3});
  CHECK_THROWS_AS(trainer.fit({points, tensor(Values(24, 1e30), {8, 3})}), DivergedError);
  CHECK(trainer.history().size() == trainer.state().steps);
  CHECK(std::isfinite(trainer.fit({points, Tensor::zeros({8, 3})}).loss));
}

TEST_CASE("a divergence takes a large embedding and its moments back to the start of the last good epoch") {
  const auto rows_for = [](double first, double target) {
    return Dataset{tensor({first, first + 1000, 7}, {3, 1}), tensor(Values(3, target), {3, 1})};
  };
  for (const double clip_norm : {0.0, 1.0}) {
    Trainer trainer(Network::input(1).embedding(20000, 8).dense(1).build(),
                    {.batch = 2, .clip_norm = clip_norm}, Device::host());
    trainer.fit(rows_for(10, 1), {.epochs = 2});
    const Values weights = trainer.network().flat().weights;
    const Values moments = trainer.state().moments;
    trainer.fit(rows_for(5000, 2), {.epochs = 1});
    CHECK(trainer.network().flat().weights != weights);
    CHECK_THROWS_AS(trainer.fit(rows_for(9000, 1e30), {.epochs = 1}), DivergedError);
    CHECK(trainer.network().flat().weights == weights);
    CHECK(trainer.state().moments == moments);
  }
}

TEST_CASE("encodings have the sizes and the starting weights of their definitions") {
  const Network grid = Network::input(2).hash_grid({.levels = 3, .table = 1000}).build();
  CHECK(grid.flat().weights.size() == 2 * (256 + 576 + 1000));
  CHECK(grid.layer_weights(1)[0].extent() == Extent{1832, 2});
  CHECK(std::ranges::max(grid.flat().weights) == doctest::Approx(1e-4).scale(0).epsilon(0.01));
  const Network random = Network::input(3).fourier(2000, 10).dense(1).build();
  const Tensor matrix = random.layer_weights(1)[0];
  CHECK(matrix.extent() == Extent{3, 2000});
  CHECK(ops::standard_deviation(matrix).item() == doctest::Approx(10).epsilon(0.03));
  const Values waves = run(Evaluator(Network::input(1).frequencies(24).build(), Device::host()), {0.75});
  check_each({waves[0], waves[1], waves[2], waves[46], waves[47]},
             {std::sqrt(0.5), -std::sqrt(0.5), -1, 0, 1}, 0, 2e-7);

  check_error([] { Network::input(5).hash_grid(); }, {"layer 1 (hash_grid)", "1 to 4 coordinates, not 5"});
  check_error([] { Network::input(2).hash_grid({.growth = 0.5}); }, {"growth 0.5"});
  check_error([] { Network::input(2).hash_grid({.levels = 32, .growth = 4}); }, {"cells a side"});
  check_error([] { Network::input(2).hash_grid({.table = 0}); }, {"0 entries"});
  check_error([] { Network::input(2).embedding(3, 2, {1, 1}); }, {"a place twice"});
  check_error([] { Network::input(2).frequencies(3, {2}); }, {"place 2"});
  check_error([] { Network::input(2).fourier(3, -1); }, {"scale is -1"});
  check_error([] { static_cast<void>(Network::input(1).embedding(1 << 24, 64).build()); }, {"limit"});
  check_error([&] { Trainer(grid, {.optimizer = LevenbergMarquardt{}}); }, {"cannot train a hash grid"});
}

TEST_CASE("a model file and a checkpoint keep encodings") {
  const Folder folder;
  const Problem problem = encodings_problem(DType::f32, 30);
  save(problem.network, folder / "model");
  CHECK(load(folder / "model").flat().layers == problem.network.flat().layers);
  const TrainOptions options{.batch = 4, .loss = Loss::cross_entropy};
  Trainer first(problem.network, options, Device::host());
  first.fit(problem.dataset(), {.epochs = 1});
  save_checkpoint(first, folder / "checkpoint");
  const Checkpoint point = load_checkpoint(folder / "checkpoint");
  Trainer resumed(point.network, point.options, Device::host(), point.state);
  resumed.fit(problem.dataset(), {.epochs = 1});
  check_equal(resumed.network().flat().weights, weights_after(problem, options, Device::host()));
}
