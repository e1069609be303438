#pragma once

#include "support.hpp"

namespace support {

/// A network with the loss and the rows to check it on.
struct Problem {
  Network network;
  oracle::Objective objective;
  Values inputs;
  Values targets;

  [[nodiscard]] std::size_t rows() const { return inputs.size() / network.inputs(); }
  [[nodiscard]] Dataset dataset(const Device& device = Device::host()) const;
  [[nodiscard]] TrainOptions options(const Schedule& schedule = {}) const;
};

/// Moves every weight off its start, so that biases and scales matter, and makes rows that suit the loss.
Problem make_problem(const NetworkBuilder& builder, Loss loss, DType type, std::size_t rows, Random& random);

/// Dense layers of awkward widths, with branches and every layer that has no window.
Problem random_dense_problem(unsigned seed, Loss loss, DType type, std::size_t rows,
                             bool built_ins_only = false);

/// Every layer that has a rule for tangents. Which mode a Jacobian takes depends on the widths.
Problem tangled(std::size_t inputs, std::size_t outputs, DType type, std::size_t rows);

/// Dense layers of these widths after the first, which is the inputs'. The last is linear.
NetworkBuilder perceptron(const std::vector<std::size_t>& widths, const Activation& activation = "relu");

/// One input and one linear output: y = weight * x + bias.
Network line_network(double weight = 2, double bias = 1, const Activation& activation = {});
Values run(const Evaluator& evaluator, const Values& inputs);

/// The weights after so many of the oracle's full-batch steps. It trains scaling layers too.
Values oracle_steps(const Problem& problem, const Optimizer& settings, std::size_t steps);

/// Outputs and gradients agree with the oracle in each way that can hold the element type.
void check_against_oracle(const Problem& problem, const std::vector<Way>& ways);
void check_gradient(const Problem& problem, const std::vector<Way>& ways);
/// A gradient agrees with central differences of the oracle's loss, at some weights of every layer.
void check_by_differences(const Problem& problem, const Values& gradient);

}  // namespace support
