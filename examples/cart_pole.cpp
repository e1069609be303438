// Evolves networks that balance a pole on a cart. Each member drives its own cart, and one call steers them
// all.
#include <algorithm>
#include <cmath>
#include <flatnet/flatnet.hpp>
#include <iostream>
#include <numeric>
#include <random>
#include <vector>

using namespace flatnet;

constexpr std::size_t members = 512;
constexpr int steps = 1000;

/// Barto, Sutton and Anderson's cart: position, speed, the pole's angle and its rate. False once it has
/// failed.
bool advance(std::span<float> state, float push) {
  const float sine = std::sin(state[2]);
  const float cosine = std::cos(state[2]);
  const float pull = (10 * push + 0.05F * state[3] * state[3] * sine) / 1.1F;
  const float turn = (9.8F * sine - cosine * pull) / (0.5F * (4.0F / 3 - 0.1F * cosine * cosine / 1.1F));
  state[0] += 0.02F * state[1];
  state[1] += 0.02F * (pull - 0.05F * turn * cosine / 1.1F);
  state[2] += 0.02F * state[3];
  state[3] += 0.02F * turn;
  return std::abs(state[0]) < 2.4F && std::abs(state[2]) < 0.21F;
}

struct Life {
  int steps = 0;
  float reward = 0;  ///< More for a step near the middle of the track.
};

/// Runs every member's cart from a random start.
std::vector<Life> live(const Population& population, std::mt19937& random) {
  std::vector<float> states(4 * members);
  std::vector<float> pushes(members);
  std::vector<Life> lives(members);
  for (float& value : states) value = std::uniform_real_distribution<float>(-0.1F, 0.1F)(random);
  for (int step = 0; step < steps; ++step) {
    population.run(Tensor::over(states, {members, 4}), Rows::own, Tensor::over(pushes, {members, 1}));
    for (std::size_t i = 0; i < members; ++i) {
      if (lives[i].steps < step || !advance(std::span(states).subspan(4 * i, 4), pushes[i])) continue;
      ++lives[i].steps;
      lives[i].reward += 3 - std::abs(states[4 * i]);
    }
  }
  return lives;
}

int main(int argc, char** argv) {
  const Network shape = Network::input(4).dense(8, "tanh").dense(1, "tanh").build();
  const std::size_t count = shape.flat().weights.size();
  std::mt19937 random(1);
  std::normal_distribution<float> noise;
  std::vector<float> genes(members * count);
  for (float& gene : genes) gene = noise(random);
  Population population(shape, Tensor::over(genes, {members, count}),
                        Device::named(argc > 1 ? argv[1] : "auto"));

  for (int generation = 1; generation <= 50; ++generation) {
    const std::vector<Life> lives = live(population, random);
    const auto balanced = static_cast<std::size_t>(std::ranges::count(lives, steps, &Life::steps));
    std::cout << "generation " << generation << ": " << balanced << " of " << members
              << " balance for 20 s\n";
    if (balanced > members * 3 / 4) return 0;

    // The best eighth become the parents of the rest.
    std::vector<std::size_t> rank(members);
    std::iota(rank.begin(), rank.end(), 0);
    std::ranges::sort(rank, std::greater(), [&](std::size_t i) { return lives[i].reward; });
    for (std::size_t child = members / 8; child < members; ++child) {
      for (std::size_t i = 0; i < count; ++i)
        genes[rank[child] * count + i] =
            genes[rank[child % (members / 8)] * count + i] + 0.05F * noise(random);
    }
    population.set_weights(Tensor::over(genes, {members, count}));
  }
  return 1;
}
