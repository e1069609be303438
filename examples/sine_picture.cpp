// Fits a picture with a sine network. Usage: sine_picture DEVICE OUT.png [EPOCHS [PICTURE]]
#include "picture.hpp"

using namespace flatnet;

int main(int argc, char** argv) {
  // The first layer's high frequency is what lets so few weights hold fine detail.
  const Network start = Network::input(2)
                            .dense(64, "sine(frequency=60)")
                            .dense(64, "sine")
                            .dense(64, "sine")
                            .dense(3, "sigmoid")
                            .build();
  return fit_picture(argc, argv, start,
                     {.optimizer = Adam{.rate = 3e-3}, .batch = 256, .rate_decay = RateDecay::cosine}, 28);
}
