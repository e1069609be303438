// Learns the energy of a chain of 12 masses from energies and forces. The forces are the network's own
// slopes, so they conserve energy. Usage: forces [DEVICE].
#include <cmath>
#include <flatnet/flatnet.hpp>
#include <iostream>
#include <random>

using namespace flatnet;

constexpr std::size_t masses = 12;

/// Each row has the displacements, the forces and the energy. The springs stiffen, and the ends are fixed.
Tensor samples(std::size_t rows, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> displacement(-0.5F, 0.5F);
  std::vector<float> table;
  for (std::size_t row = 0; row < rows; ++row) {
    std::vector<float> q(masses + 2);
    std::vector<float> force(masses + 2);
    for (std::size_t i = 1; i <= masses; ++i) q[i] = displacement(random);
    float energy = 0;
    for (std::size_t i = 0; i <= masses; ++i) {
      const float stretch = q[i + 1] - q[i];
      energy += std::cosh(stretch) - 1;
      force[i] += std::sinh(stretch);
      force[i + 1] -= std::sinh(stretch);
    }
    table.insert(table.end(), q.begin() + 1, q.end() - 1);
    table.insert(table.end(), force.begin() + 1, force.end() - 1);
    table.push_back(energy);
  }
  return Tensor::from(table, {rows, 2 * masses + 1});
}

int main(int argc, char** argv) {
  std::vector<std::string> inputs;
  std::vector<std::string> further;
  std::vector<std::string> residuals;
  for (std::size_t i = 1; i <= masses; ++i) {
    const std::string number = std::to_string(i);
    inputs.push_back("q" + number);
    further.push_back("f" + number);
    residuals.push_back("d(E," + inputs.back() + ") + " + further.back());
  }
  further.emplace_back("energy");
  residuals.emplace_back("E - energy");
  std::vector<std::string> columns = inputs;
  columns.insert(columns.end(), further.begin(), further.end());

  Network start = Network::input(masses).dense(64, "silu").dense(64, "silu").dense(1).build();
  start.set_labels({.inputs = inputs, .targets = {"E"}});
  Trainer trainer(start, {.optimizer = Adam{.rate = 0.01}, .batch = 64, .rate_decay = RateDecay::cosine},
                  Device::named(argc > 1 ? argv[1] : "auto"));
  const Progress last =
      trainer.fit(std::vector<Term>{{residuals, {samples(4096, 1), columns}}}, {.epochs = 200});

  const Tensor errors = Evaluator(trainer.network()).evaluate(residuals, {samples(1000, 2), columns});
  const double typical = std::sqrt(ops::mean(ops::multiply(errors, errors)).item());
  std::cout << "on new samples, forces and energies are off by " << typical << " after " << last.seconds
            << " s\n";
  return typical < 0.02 ? 0 : 1;
}
