#include "gpu_checks.hpp"

#include "schedule/blocks.hpp"
#include "schedule/launch_list.hpp"

namespace support {
namespace {

Plan training_plan(const Problem& problem, const Way& way) {
  const Goal goal{.task = task::Training{TargetLoss{{problem.objective.loss}}},
                  .batch = TrainOptions().batch};
  return make_plan(problem.network.flat(), goal, way.device.info(), way.schedule);
}

/// Also that a second run gives the same bits.
void check_twice(const Problem& problem, const Way& way) {
  check_against_oracle(problem, {way});
  Trainer trainer(problem.network, problem.options(way.schedule), way.device);
  const Dataset data = problem.dataset(way.device);
  check_equal(trainer.gradient(data).weights, trainer.gradient(data).weights);
}

}  // namespace

void check_long_tiles(std::size_t width, std::size_t rows, std::size_t items) {
  Random random(81);
  NetworkBuilder builder = perceptron({9, width, width, width}, "silu");
  const Problem problem =
      make_problem(builder.layer_norm().dense(3), Loss::mean_squared, DType::f32, rows, random);
  const Way way{posing_gpu(1, items), {.path = Path::fused, .held_values = 48}, "long tiles"};
  const Plan plan = training_plan(problem, way);
  CHECK(std::get<GpuTile>(plan.layout).spill_elements > 0);
  CHECK(std::get<GpuTile>(plan.layout).gradient_registers > 0);
  CHECK(std::ranges::any_of(
      plan.steps, [](const Step& step) { return step.adds_to_gradient() && !step.place.kept.in_registers; }));
  CHECK(rows > plan.copies_for(rows) * plan.tile_rows());
  check_twice(problem, way);
}

void check_sliced_gradient(std::size_t width, std::size_t rows, std::size_t items) {
  Random random(82);
  const Problem problem = make_problem(perceptron({5, width, 6}, "tanh").softmax(), Loss::cross_entropy,
                                       DType::f32, rows, random);
  const Way way{posing_gpu(8, items), {.path = Path::layered}, "sliced"};
  const std::vector<Launch> launches = launches_of(training_plan(problem, way), rows);
  CHECK(launches[launches.size() - 2].name.starts_with("merge"));
  check_twice(problem, way);
}

void check_listed_steps(std::size_t items) {
  Random random(87);
  const Problem problem = make_problem(perceptron(std::vector<std::size_t>(24, 5), "tanh"),
                                       Loss::mean_squared, DType::f32, 9, random);
  const Way way{posing_gpu(1, items), {.path = Path::fused, .tile_rows = 4}, "listed"};
  CHECK(std::get<GpuTile>(training_plan(problem, way).layout).listed);
  check_gradient(problem, {way});
}

void check_without_local_memory(std::size_t items) {
  Random random(88);
  NetworkBuilder builder = Network::input({2, 3, 3}).convolution(4, {.size = 2}, "tanh");
  const Problem problem =
      make_problem(builder.dense(9, "tanh").dense(2), Loss::mean_squared, DType::f32, 11, random);
  const Way way{posing_gpu(1, items, LocalMemory::none), {}, "no local memory"};
  const Plan plan = training_plan(problem, way);
  for (const Step& step : plan.steps) {
    if (is_block_product(step)) CHECK(block_of(plan, step).slab_elements() == 0);
  }
  check_gradient(problem, {way});
}

void check_own_steps() {
  Random random(83);
  NetworkBuilder builder =
      Network::input(3).scaling({{1, 0, -1}, {2, 1, 1}}).dense(6, "tanh").dropout(0.25).dense(2);
  constexpr std::size_t batch = 4;
  constexpr std::size_t rows = 6 * batch + 1;
  const Problem problem = make_problem(builder, Loss::mean_squared, DType::f32, rows, random);
  TrainOptions options = problem.options({.group_size = 16});
  options.optimizer = AdamW{.rate = 0.01, .decay = 0.5};
  options.batch = batch;
  options.shuffle = false;
  FlatNetwork expected = problem.network.flat();
  oracle::Optimizer rule(options.optimizer);
  oracle::Objective objective = problem.objective;
  double loss = 0;
  for (std::size_t first = 0; first < rows; first += batch, ++objective.step) {
    const std::size_t count = std::min(batch, rows - first);
    const auto part = [&](const Tensor& all) { return values(all.view({first, count})); };
    const oracle::Gradient gradient = oracle::gradient(expected, objective, part(problem.dataset().inputs),
                                                       part(problem.dataset().targets));
    loss += gradient.loss * static_cast<double>(count) / rows;
    rule.step(expected.weights, gradient, 1, {6, expected.weights.size() - 6});
  }
  const Device device = posing_gpu();
  Trainer trainer(problem.network, options, device);
  CHECK(trainer.plan().find("fused, with the update") != std::string::npos);
  const std::uint64_t before = device.counters().launches;
  check_close({trainer.fit(problem.dataset(), {.epochs = 1}).loss}, {loss}, tolerance(DType::f32));
  // The whole batches, the last row, and the sums of the losses and of the weights.
  CHECK(device.counters().launches - before == 4);
  CHECK(trainer.state().steps == 7);
  check_close(trainer.network().flat().weights, expected.weights, tolerance(DType::f32));

  Population population(std::vector(2, problem.network), device, options.schedule);
  population.fit(problem.dataset(), options, {.epochs = 1});
  for (const std::size_t member : {0, 1})
    check_close(population.member(member).flat().weights, expected.weights, tolerance(DType::f32));
}

void check_general_product(Extent result, std::size_t depth, bool transpose_a, bool transpose_b, DType type) {
  INFO(result.rows, " x ", result.columns, " x ", depth);
  Random random(84);
  const Values a = random.integers(result.rows * depth);
  const Values b = random.integers(depth * result.columns);
  Values expected = random.integers(result.size());
  const Device device = posing_gpu();
  const Guarded left(a, transpose_a ? Extent{depth, result.rows} : Extent{result.rows, depth}, type, device);
  const Guarded right(b, transpose_b ? Extent{result.columns, depth} : Extent{depth, result.columns}, type,
                      device);
  const Guarded product(expected, result, type, device);
  for (std::size_t cell = 0; cell < expected.size(); ++cell) {
    const std::size_t i = cell / result.columns;
    const std::size_t j = cell % result.columns;
    expected[cell] *= -3;
    for (std::size_t k = 0; k < depth; ++k)
      expected[cell] += 2 * a[transpose_a ? k * result.rows + i : i * depth + k] *
                        b[transpose_b ? j * depth + k : k * result.columns + j];
  }
  ops::gemm(left.view, right.view, {transpose_a, transpose_b, 2, -3, Products::generated}, product.view);
  check_equal(values(product.view), expected);
  product.check_intact();
}

}  // namespace support
