// The calls of quiet_streams.h in C++.
#include <cmath>
#include <memory>

#include "flatnet/files.hpp"
#include "flatnet/stream.hpp"
#include "quiet_streams.h"

using namespace flatnet;

namespace {

constexpr std::size_t most_steps = 67;

template <class T>
struct Arrays {
  std::vector<T> inputs = std::vector<T>(most_steps * 1024, 0.5);
  std::vector<T> outputs = std::vector<T>(most_steps * 8, 1);

  void play(Stream& stream, std::size_t steps) {
    // A NaN sends a wide convolution to another kernel.
    if (steps == most_steps) inputs[stream.inputs()] = NAN;
    stream.run(std::span(inputs).first(steps * stream.inputs()),
               std::span(outputs).first(steps * stream.outputs()));
  }
};

struct Streams {
  explicit Streams(const Network& network) : first(network, {.flush_denormals = true}), second(network) {}

  Stream first;
  Stream second;
  std::vector<double> state = first.state();
  Arrays<float> narrow;
  Arrays<double> wide;
};

std::unique_ptr<Streams> streams;

}  // namespace

void make_streams(const char* path, size_t length) {
  streams = std::make_unique<Streams>(load(std::string(path, length)));
}

int play_streams() {
  auto& [first, second, state, narrow, wide] = *streams;
  for (const std::size_t steps : {1, 2, 7, 64, 67}) {
    narrow.play(first, steps);
    second.take_state(first);
    wide.play(second, steps);
    first.reset();
  }
  second.reset(0);
  second.set_state(state);
  return 0;
}
