// Fits a wave with an activation of its own. flatnet derives the derivative, and compiles both for the
// device.
#include <cmath>
#include <flatnet/flatnet.hpp>
#include <iostream>
#include <vector>

using namespace flatnet;

int main(int argc, char** argv) {
  const Device device = Device::named(argc > 1 ? argv[1] : "auto");

  constexpr std::size_t rows = 512;
  std::vector<double> x(rows);
  std::vector<double> y(rows);
  for (std::size_t row = 0; row < rows; ++row) {
    x[row] = 4 * static_cast<double>(row) / rows - 2;
    y[row] = std::sin(3 * x[row]) + x[row] / 2;
  }
  const Dataset data{Tensor::from(x, {rows, 1}), Tensor::from(y, {rows, 1})};

  const Activation snake("x + sin(frequency * x) ^ 2 / frequency", {{"frequency", 3}});
  const Network network = Network::input(1).dense(32, snake).dense(1).build();
  Trainer trainer(network, {.optimizer = Adam{.rate = 0.02}, .batch = 32, .rate_decay = RateDecay::cosine},
                  device);
  const Progress last = trainer.fit(data, {.epochs = 150});

  std::cout << network.summary() << "mean squared error: " << last.loss << '\n';
  return last.loss < 1e-3 ? 0 : 1;
}
