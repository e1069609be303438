// Fits a picture with a hash grid. Usage: grid_picture DEVICE OUT.png [EPOCHS [PICTURE]]
#include "picture.hpp"

using namespace flatnet;

int main(int argc, char** argv) {
  // The grid wants its coordinates in [0, 1].
  const Network start = Network::input(2)
                            .scaling({{-1, -1}, {0.5, 0.5}})
                            .hash_grid({.levels = 9, .table = 4096})
                            .dense(64, "relu")
                            .dense(3, "sigmoid")
                            .build();
  const Adam adam{.rate = 0.01, .beta2 = 0.99, .epsilon = 1e-15};
  return fit_picture(argc, argv, start, {.optimizer = adam, .batch = 4096, .rate_decay = RateDecay::cosine},
                     33);
}
