#include "networks.hpp"

#include <algorithm>
#include <cmath>

namespace support {
namespace {

Scaling random_scaling(std::size_t channels, Random& random) {
  return {random.reals(channels), random.reals(channels, 0.5, 2)};
}

void append_block(NetworkBuilder& builder, std::size_t kind, const std::string& name,
                  const std::function<Activation()>& activation, Random& random) {
  const std::vector<std::size_t> widths{3, 5, 7, 15, 16, 17, 31, 33, 48, 65, 70};
  const auto bias = [&] { return random.chance(0.7) ? Bias::yes : Bias::no; };
  const std::size_t first_width = random.pick(widths);
  const Activation first = activation();
  builder.dense(first_width, first, bias()).name(name);
  const Activation second = activation();
  if (kind == 0) builder.dense(first_width, second, bias()).add(name).activation("tanh");
  if (kind == 1) builder.dense(random.pick(widths), second).concat(name);
  if (kind == 2) builder.scale_shift().dropout(0.25).layer_norm();
  if (kind == 3) builder.softmax().add(name).flatten();
}

}  // namespace

Dataset Problem::dataset(const Device& device) const {
  return {tensor(inputs, {rows(), network.inputs()}, network.precision(), device),
          tensor(targets, {rows(), network.outputs()}, network.precision(), device)};
}

TrainOptions Problem::options(const Schedule& schedule) const {
  return {.loss = objective.loss,
          .huber_delta = objective.loss == Loss::huber ? objective.huber_delta : TrainOptions{}.huber_delta,
          .seed = objective.seed,
          .schedule = schedule};
}

Problem make_problem(const NetworkBuilder& builder, Loss loss, DType type, std::size_t rows, Random& random) {
  Network network = builder.build({type, random.between(0, 1000)});
  Values weights = network.flat().weights;
  const Values nudges = random.reals(weights.size(), -0.1, 0.1);
  std::ranges::transform(weights, nudges, weights.begin(), std::plus());
  network.set_weights(weights);
  const bool shares = loss == Loss::cross_entropy || loss == Loss::binary_cross_entropy;
  return {network,
          {loss, 0.5, random.between(0, 1000)},
          random.reals(rows * network.inputs()),
          random.reals(rows * network.outputs(), shares ? 0 : -1, 1, shares ? 0.3 : 0)};
}

Problem random_dense_problem(unsigned seed, Loss loss, DType type, std::size_t rows, bool built_ins_only) {
  Random random(seed);
  std::vector<std::string> names = Activation::built_in_names();
  if (!built_ins_only) names.insert(names.end(), {"x * sigmoid(1.7 * x)", "leaky_relu(slope=0.25)"});
  // In turn, so that a few networks cover them all.
  std::size_t turn = std::size_t{seed} * 5;
  const auto activation = [&] { return Activation(names[turn++ % names.size()]); };

  NetworkBuilder builder = Network::input(random.pick<std::size_t>({1, 2, 9, 17, 40}));
  if (seed % 2 == 0) builder.scaling(random_scaling(builder.shape().channels, random));
  for (std::size_t block = 0; block < 2; ++block)
    append_block(builder, (seed + block * (1 + seed / 4)) % 4, std::to_string(block), activation, random);
  const auto outputs = random.pick<std::size_t>({1, 2, 10, 19});
  if (loss == Loss::cross_entropy) {
    builder.dense(outputs + 1, "softmax");
  } else if (loss == Loss::binary_cross_entropy) {
    builder.dense(outputs, "sigmoid");
  } else {
    builder.dense(outputs, activation());
    if (seed % 3 != 2) builder.scaling(random_scaling(outputs, random));
  }
  return make_problem(builder, loss, type, rows, random);
}

Problem tangled(std::size_t inputs, std::size_t outputs, DType type, std::size_t rows) {
  Random random(static_cast<unsigned>(inputs));
  NetworkBuilder builder = Network::input(inputs);
  builder.scaling({random.reals(inputs), random.reals(inputs, 1, 2)}).dense(18, "gelu").name("first");
  builder.dense(18, "tanh").multiply("first").add("first").layer_norm().dropout(0.25).reshape({3, 2, 3});
  builder.softmax(Axis::width).rotate().flatten().concat("first").dense(7, "relu").dense(outputs, "sigmoid");
  builder.scaling({random.reals(outputs), random.reals(outputs, 1, 2)});
  return make_problem(builder, Loss::mean_squared, type, rows, random);
}

NetworkBuilder perceptron(const std::vector<std::size_t>& widths, const Activation& activation) {
  NetworkBuilder builder = Network::input(widths[0]);
  for (std::size_t i = 1; i < widths.size(); ++i)
    builder.dense(widths[i], i + 1 < widths.size() ? activation : Activation());
  return builder;
}

Network line_network(double weight, double bias, const Activation& activation) {
  Network network = Network::input(1).dense(1, activation).build();
  network.set_weights({weight, bias});
  return network;
}

Values run(const Evaluator& evaluator, const Values& inputs) {
  Values outputs(inputs.size() / evaluator.network().inputs() * evaluator.network().outputs());
  evaluator.run(inputs, outputs);
  return outputs;
}

Values oracle_steps(const Problem& problem, const Optimizer& settings, std::size_t steps) {
  FlatNetwork flat = problem.network.flat();
  oracle::Optimizer rule(settings);
  for (oracle::Objective objective = problem.objective; objective.step < steps; ++objective.step) {
    rule.step(flat.weights, oracle::gradient(flat, objective, problem.inputs, problem.targets), 1,
              {0, flat.weights.size()});
  }
  return flat.weights;
}

void check_against_oracle(const Problem& problem, const std::vector<Way>& ways) {
  const DType type = problem.network.precision();
  const Values expected = oracle::outputs(problem.network.flat(), problem.inputs);
  for (const Way& way : ways) {
    if (!supports(way.device, type)) continue;
    INFO("outputs on ", way.name, " of\n", problem.network.summary());
    const Guarded outputs(Values(expected.size(), nan), {problem.rows(), problem.network.outputs()}, type,
                          way.device);
    const Guarded inputs(problem.inputs, {problem.rows(), problem.network.inputs()}, type, way.device);
    Evaluator(problem.network, way.device, way.schedule).run(inputs.view, outputs.view);
    check_close(values(outputs.view), expected, tolerance(type));
    outputs.check_intact();
  }
  check_gradient(problem, ways);
}

void check_gradient(const Problem& problem, const std::vector<Way>& ways) {
  const DType type = problem.network.precision();
  const oracle::Gradient expected =
      oracle::gradient(problem.network.flat(), problem.objective, problem.inputs, problem.targets);
  for (const Way& way : ways) {
    if (!supports(way.device, type)) continue;
    INFO("gradient on ", way.name, " of\n", problem.network.summary());
    const Gradient gradient = Trainer(problem.network, problem.options(way.schedule), way.device)
                                  .gradient(problem.dataset(way.device));
    check_close({gradient.loss}, {expected.loss}, tolerance(type));
    check_by_layer(problem.network.flat(), gradient.weights, expected.weights, tolerance(type));
  }
}

void check_by_differences(const Problem& problem, const Values& gradient) {
  constexpr double step = 1e-6;
  FlatNetwork flat = problem.network.flat();
  Values analytic;
  Values numeric;
  for (std::size_t layer = 1; layer < flat.layers.size(); ++layer) {
    if (flat.layers[layer].kind == LayerKind::scaling) continue;
    const std::size_t count = flat.weight_index[layer + 1] - flat.weight_index[layer];
    for (std::size_t from_end = 0; from_end < count; from_end += 1 + count / 7) {
      const std::size_t index = flat.weight_index[layer + 1] - 1 - from_end;
      const auto loss_at = [&](double shift) {
        flat.weights[index] = problem.network.flat().weights[index] + shift;
        return oracle::gradient(flat, problem.objective, problem.inputs, problem.targets).loss;
      };
      numeric.push_back((loss_at(step) - loss_at(-step)) / (2 * step));
      analytic.push_back(gradient[index]);
      flat.weights[index] = problem.network.flat().weights[index];
    }
  }
  // Rounding the loss costs about epsilon / step.
  check_each(analytic, numeric, 1e-6, 1e-8);
}

}  // namespace support
