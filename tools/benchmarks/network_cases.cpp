#include <sstream>

#include "cases.hpp"

namespace flatnet::timer {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

/// `images`, or widths and the hidden activation, as in 8-16-1-tanh.
Network network_named(const std::string& name) {
  if (name == "images") {
    const Window same{.size = 3, .padding = Padding::same()};
    NetworkBuilder builder = Network::input({1, 28, 28});
    builder.convolution(32, same, "relu").max_pool({2}).convolution(64, same, "relu").max_pool({2});
    return builder.dense(128, "relu").dense(10, "softmax").build();
  }
  const std::vector<std::string> parts = split(name, '-');
  NetworkBuilder builder = Network::input(std::stoul(parts.at(0)));
  for (std::size_t i = 1; i + 1 < parts.size(); ++i)
    builder.dense(std::stoul(parts[i]), i + 2 < parts.size() ? parts.back() : "linear");
  return builder.build();
}

Case row_by_row(const Network& network, const Tensor& inputs) {
  const RowEvaluator evaluator(network);
  const auto workspace = std::make_shared<RowEvaluator::Workspace>(evaluator.workspace());
  return [=, x = inputs.to_vector<float>(),
          y = std::vector<float>(inputs.rows() * network.outputs())]() mutable {
    const std::size_t width = network.outputs();
    for (std::size_t row = 0; row < inputs.rows(); ++row) {
      evaluator.run(std::span(x).subspan(row * inputs.columns(), inputs.columns()),
                    std::span(y).subspan(row * width, width), *workspace);
    }
    return Tensor::over(y, {inputs.rows(), width});
  };
}

}  // namespace

Case network_case(const std::string& name, const std::filesystem::path& folder, const Device& device) {
  const std::vector<std::string> parts = split(name, ':');
  const std::string& work = parts.at(0);
  const Range rows{0, std::stoul(parts.at(2))};
  Network network = network_named(parts[1]);
  const Tensor weights = read_floats(folder / "weights", network.flat().weights.size());
  network.set_weights(weights.view({0, 1}).to_vector<double>());
  const Device home = device.is_auto() ? Evaluator(network).device(rows.count) : device;
  const Tensor inputs = read_floats(folder / "inputs", network.inputs()).view(rows).to(home);
  const Tensor outputs = Tensor::zeros({weights.rows() * rows.count, network.outputs()}, DType::f32, home);

  if (work == "train") {
    const Dataset data{inputs, read_floats(folder / "targets", network.outputs()).view(rows).to(home)};
    const auto trainer = std::make_shared<Trainer>(
        network, TrainOptions{.batch = std::stoul(parts.at(3)), .shuffle = false}, device);
    return [=] { return Tensor::from(std::vector{trainer->fit(data, {.epochs = 1}).loss}, {1, 1}); };
  }
  if (work == "population") {
    return [=, population = std::make_shared<Population>(network, weights, device)] {
      return population->run(inputs, Rows::shared, outputs);
    };
  }
  if (work == "row") return row_by_row(network, inputs);
  const Evaluator evaluator(network, device);
  if (work == "jacobian") {
    return [=, into = evaluator.run_with_jacobian(inputs)] {
      return evaluator.run_with_jacobian(inputs, into).derivatives;
    };
  }
  return [=] {
    evaluator.run(inputs, outputs);
    return Tensor(outputs);
  };
}

}  // namespace flatnet::timer
