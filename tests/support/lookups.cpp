#include "lookups.hpp"

#include <cmath>
#include <numeric>

namespace support {
namespace {

/// In 64ths, so that a position in a grid is exact in float32, and both precisions put it in one cell.
double grid_point(Random& random) {
  if (random.chance(0.2)) return random.pick<double>({0, 1, 0.5, -0.5, 1.5, -3.25, 7});
  return static_cast<double>(random.between(0, 64)) / 64;
}

}  // namespace

Problem grid_problem(std::size_t axes, const HashGrid& grid, DType type, std::size_t rows) {
  Random random(static_cast<unsigned>(axes + rows));
  Problem problem = make_problem(Network::input(axes).hash_grid(grid).dense(7, "tanh").dense(2),
                                 Loss::mean_squared, type, rows, random);
  for (double& input : problem.inputs) input = grid_point(random);
  return problem;
}

Problem encodings_problem(DType type, std::size_t rows, std::size_t embedded_features) {
  Random random(static_cast<unsigned>(rows));
  NetworkBuilder builder = Network::input(6);
  builder.select({4, 1, 5})
      .frequencies(3, {2})
      .dense(5, "tanh")
      .fourier(3, 0.5, {3, 0})
      .name("waves")
      .from("input");
  builder.hash_grid({.levels = 3, .table = 24, .base = 3, .growth = 2, .smooth = true}, {4, 1});
  builder.embedding(5, embedded_features, {6, 8}).concat("waves").dense(6, "tanh").dense(3, "softmax");
  Problem problem = make_problem(builder, Loss::cross_entropy, type, rows, random);
  for (std::size_t row = 0; row < rows; ++row) {
    for (const std::size_t input : {0, 3})
      problem.inputs[6 * row + input] = static_cast<double>(random.between(0, 4));
    for (const std::size_t input : {1, 4}) problem.inputs[6 * row + input] = grid_point(random);
  }
  return problem;
}

Problem sparse_problem(std::size_t width, std::size_t units, DType type, std::size_t rows, bool expands) {
  Random random(static_cast<unsigned>(width));
  NetworkBuilder builder = Network::input(width);
  if (expands) builder.reshape({1, 1, width}).convolution(2, {.size = {1, 3}, .stride = {1, 2}}, "tanh");
  Problem problem =
      make_problem(builder.dense(units, "tanh").dense(2), Loss::mean_squared, type, rows, random);
  for (std::size_t row = 0; row < rows; ++row) {
    const double zeros = row % 5 == 1 ? 1 : row == 2 ? 0 : 0.9;
    std::ranges::copy(random.reals(width, -1, 1, zeros), &problem.inputs[row * width]);
  }
  return problem;
}

Tensor sparse_tensor(const Values& values, Extent extent, DType type, const Device& device) {
  std::vector<std::int64_t> offsets{0};
  std::vector<std::int32_t> columns;
  Values non_zeros;
  for (std::size_t row = 0; row < extent.rows; ++row) {
    for (std::size_t column = extent.columns; column-- > 0;) {
      const double value = values[row * extent.columns + column];
      const std::size_t pieces = value == 0 ? 0 : column % 7 == 0 ? 2 : 1;
      columns.insert(columns.end(), pieces, static_cast<std::int32_t>(column));
      non_zeros.insert(non_zeros.end(), pieces, pieces == 2 ? value / 2 : value);
    }
    offsets.push_back(std::ssize(columns));
  }
  return Tensor::sparse({extent.columns, offsets, columns}, non_zeros).to(type).to(device);
}

Dataset sparse_dataset(const Problem& problem, const Device& device) {
  Dataset data = problem.dataset(device);
  data.inputs = sparse_tensor(problem.inputs, data.inputs.extent(), data.inputs.type(), device);
  return data;
}

void check_sparse(const Problem& problem, const std::vector<Way>& ways) {
  const FlatNetwork& flat = problem.network.flat();
  const Values outputs = oracle::outputs(flat, problem.inputs);
  const oracle::Gradient expected =
      oracle::gradient(flat, problem.objective, problem.inputs, problem.targets);
  for (const Way& way : ways) {
    if (!supports(way.device, flat.precision)) continue;
    INFO("sparse rows on ", way.name, " of\n", problem.network.summary());
    const Evaluator evaluator(problem.network, way.device, way.schedule);
    for (const Device& home : {Device::host(), way.device})
      check_close(values(evaluator.run(sparse_dataset(problem, home).inputs)), outputs,
                  tolerance(flat.precision));
    const Gradient gradient =
        Trainer(problem.network, problem.options(way.schedule), way.device).gradient(sparse_dataset(problem));
    check_close({gradient.loss}, {expected.loss}, tolerance(flat.precision));
    check_by_layer(flat, gradient.weights, expected.weights, tolerance(flat.precision));
  }
}

Values oracle_table_steps(const Problem& problem, const Optimizer& settings, std::size_t batch, bool sparse) {
  FlatNetwork flat = problem.network.flat();
  oracle::Optimizer rule(settings);
  std::vector<bool> in_table(flat.weights.size());
  std::vector<bool> frozen(flat.weights.size());
  for (std::size_t index = 1; index < flat.layers.size(); ++index) {
    const Layer& layer = flat.layers[index];
    const std::size_t start = flat.weight_index[index];
    for (std::size_t i = start; i < flat.weight_index[index + 1]; ++i) {
      frozen[i] = layer.frozen || layer.kind == LayerKind::fourier;
      in_table[i] = layer.kind == LayerKind::hash_grid || layer.kind == LayerKind::embedding ||
                    (sparse && layer.sources[0] == 0 && i - start < flat.layer_counts[0] * layer.units);
    }
  }
  for (std::size_t first = 0; first < problem.rows(); first += batch) {
    const auto part = [&](const Values& all) {
      const std::size_t width = all.size() / problem.rows();
      return Values(all.data() + first * width, all.data() + std::min(problem.rows(), first + batch) * width);
    };
    const oracle::Gradient gradient =
        oracle::gradient(flat, problem.objective, part(problem.inputs), part(problem.targets));
    rule.step(flat.weights, gradient, 1, {0, flat.weights.size()},
              [&](std::size_t i) { return frozen[i] || (in_table[i] && gradient.weights[i] == 0); });
  }
  return flat.weights;
}

void check_table_steps(const Problem& problem, const Optimizer& settings, const std::vector<Way>& ways,
                       bool sparse) {
  const std::size_t batch = problem.rows() / 4 + 1;
  const DType type = problem.network.precision();
  const Values expected = oracle_table_steps(problem, settings, batch, sparse);
  for (const Way& way : ways) {
    if (!supports(way.device, type)) continue;
    INFO("steps on ", way.name, " of\n", problem.network.summary());
    TrainOptions options = problem.options(way.schedule);
    options.optimizer = settings;
    options.batch = batch;
    options.shuffle = false;
    Trainer trainer(problem.network, options, way.device);
    trainer.fit(sparse ? sparse_dataset(problem) : problem.dataset(), {.epochs = 1});
    check_by_layer(problem.network.flat(), trainer.network().flat().weights, expected, tolerance(type));
  }
}

}  // namespace support
