// Trains a recurrent model of two water tanks on windows of a simulation, and saves it for tank_stream.c. The
// model sees only the pump's speed, and must remember enough of it to give the lower tank's level.
#include <flatnet/flatnet.hpp>
#include <iostream>
#include <vector>

#include "tanks.h"

using namespace flatnet;

int main() {
  constexpr std::size_t windows = 128;
  constexpr std::size_t steps = 100;
  std::vector<double> speeds;
  std::vector<double> levels;
  for (std::size_t window = 0; window < windows; ++window) {
    // A model starts each window with no memory, so the tanks start each window empty.
    Tanks tanks{window, 0, 0, 0};
    for (std::size_t step = 0; step < steps; ++step) {
      tanks_advance(&tanks);
      speeds.push_back(tanks.pump);
      levels.push_back(tanks.lower);
    }
  }
  const Dataset data{Tensor::from(speeds, {windows, steps}), Tensor::from(levels, {windows, steps})};

  const Network network = Network::sequence(steps, 1).gru(8).dense(1).build();
  Trainer trainer(network, {.optimizer = Adam{.rate = 0.01}, .batch = 16});
  const Progress progress = trainer.fit(data, {.epochs = 100});
  save(trainer.network(), "tanks.flatnet");
  std::cout << "saved tanks.flatnet, with a mean squared error of " << progress.loss << '\n';
  return progress.loss < 1e-3 ? 0 : 1;
}
