// Networks of sequences for the tests of files and exports.
#pragma once

#include "sequences.hpp"

namespace support {

/// It has every layer that crosses steps, a state with a start, and both directions.
inline NetworkBuilder every_sequence_kind(std::size_t steps) {
  NetworkBuilder builder = Network::input(2 * steps).dense(2, "tanh").name("start");
  builder.from("input").reshape({.channels = 2, .steps = steps}).causal_convolution(2, 2, "tanh", 2);
  builder.gru(2, {.start = "start"}).rnn(2, "tanh", {.reverse = true}).name("all");
  return builder.first().name("first").from("all").flatten().concat("first").dense(2);
}

/// A recurrence that reads its own result of three steps ago, through a state and a delay.
inline NetworkBuilder echo(std::size_t steps) {
  NetworkBuilder builder =
      Network::sequence(steps, 2).append({.kind = LayerKind::state, .shape = {3}, .next = 4});
  return builder.delay(2).concat("input").dense(3, "tanh").dense(2);
}

/// Networks that can be streamed. Their layers and weights do not depend on `steps`.
inline std::vector<NetworkBuilder> causal_networks(std::size_t steps) {
  const auto from_start = [&] { return Network::sequence(steps, 2); };
  return {from_start()
              .causal_convolution(3, 3, "tanh", 2)
              .lstm(4)
              .causal_convolution(2, 2, {}, 3)
              .gru(3)
              .dense(5),
          from_start().rnn(3, "relu").delay().scan(perceptron({5, 4, 3}, "silu").build(), 2), echo(steps),
          Network::input(Shape{2, 3, 3, steps}).delay(2).convolution(2, {2}, "tanh").gru(3).softmax()};
}

/// Returns the network of one step that has a window's weights, from the builder of that network.
inline Network with_weights_of(const Network& window, const NetworkBuilder& one_step) {
  Network network = one_step.build({window.precision()});
  network.set_weights(window.flat().weights);
  return network;
}

inline Values unrolled_outputs(const Problem& problem) {
  return oracle::outputs(unrolled_network(problem.network).flat(), problem.inputs);
}

}  // namespace support
