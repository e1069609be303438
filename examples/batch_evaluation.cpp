// Evaluates a network with known weights: first on rows in ordinary memory, then on a range of a data set
// that stays on the device.
#include <flatnet/flatnet.hpp>
#include <iostream>
#include <vector>

using namespace flatnet;

int main(int argc, char** argv) {
  const Device device = Device::named(argc > 1 ? argv[1] : "auto");

  // Exclusive or: relu(a + b) - 2 * relu(a + b - 1). Each matrix is [input][unit], and its biases follow it.
  Network network = Network::input(2).dense(2, "relu").dense(1, "linear", Bias::no).build();
  network.set_weights({1, 1, 1, 1, 0, -1, 1, -2});
  const Evaluator evaluator(network, device);

  const std::vector<float> inputs{0, 0, 0, 1, 1, 0, 1, 1};
  const std::vector<float> expected{0, 1, 1, 0};
  std::vector<float> outputs(4);
  evaluator.run(inputs, outputs);
  for (std::size_t row = 0; row < 4; ++row) {
    std::cout << inputs[2 * row] << " xor " << inputs[2 * row + 1] << " = " << outputs[row] << '\n';
  }

  const Dataset data{Tensor::from(inputs, {4, 2}, device), Tensor::from(expected, {4, 1}, device)};
  const Evaluation last_two = evaluator.evaluate(data, {.rows = {2, 2}, .layer_values = true});
  // All the rows, and the two columns that start where layer 1 does.
  const Tensor hidden = last_two.layer_values.view({}, {network.flat().layer_index[1], 2});
  std::cout << "hidden values of the last two rows:";
  for (const float value : hidden.to_vector<float>()) std::cout << ' ' << value;
  std::cout << "\ntheir mean squared error: " << last_two.mse << '\n';
  return outputs == expected && last_two.mse == 0 ? 0 : 1;
}
