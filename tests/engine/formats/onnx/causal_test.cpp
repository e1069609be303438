// Imports of delays and causal convolutions, against plain arithmetic. Each stream runs past its window.
// tests/python/neighbours/test_torch_sequences.py does the same for the files of PyTorch's exporters.
#include <cmath>

#include "flatnet/stream.hpp"
#include "support/onnx_graph.hpp"

using namespace support;

namespace {

Values ripple(std::size_t count, double phase) {
  Values all(count);
  for (std::size_t i = 0; i < count; ++i)
    all[i] = static_cast<float>(std::sin(phase + 2.3 * static_cast<double>(i)));
  return all;
}

Values stream_through(const Network& network, const Values& inputs) {
  const std::vector<float> x(inputs.begin(), inputs.end());
  const std::vector<Shape>& shapes = network.flat().layer_shapes;
  std::vector<float> y(x.size() / shapes.front().step().size() * shapes.back().step().size());
  Stream(network).run(x, y);
  return {y.begin(), y.end()};
}

std::string swap_axes(Graph& graph, const std::string& x) {
  return graph("Transpose", {x}, {{"perm", onnx::list({0, 2, 1})}});
}

std::string cut(Graph& graph, const std::string& x, double start, double end, double axis) {
  return graph("Slice", {x, graph.integers({start}), graph.integers({end}), graph.integers({axis})});
}

/// Adds 2 filters of 3 taps, with a dilation of 2, on 2 channels.
std::string add_filters(Graph& graph, const std::string& x, Values pads, std::size_t groups = 1) {
  return graph("Conv",
               {x, graph.reals({2, 2 / groups, 3}, ripple(12 / groups, 1)), graph.reals({2}, {1, -1})},
               {{"pads", onnx::list(std::move(pads))},
                {"dilations", onnx::list({2})},
                {"group", whole(static_cast<double>(groups))}});
}

/// Returns what those filters give for [steps, 2], if their newest tap is `lag` steps back.
Values filtered(const Values& x, std::size_t groups = 1, std::size_t lag = 0) {
  const std::size_t channels = 2 / groups;
  const Values weights = ripple(6 * channels, 1);
  Values y;
  for (std::size_t step = 0; step < x.size() / 2; ++step) {
    for (std::size_t filter = 0; filter < 2; ++filter) {
      y.push_back(filter == 0 ? 1 : -1);
      for (std::size_t i = 0; i < 3 * channels; ++i) {
        const std::size_t back = lag + 2 * (2 - i % 3);
        const std::size_t channel = groups == 1 ? i / 3 : filter;
        if (back <= step) y.back() += weights[3 * channels * filter + i] * x[2 * (step - back) + channel];
      }
    }
  }
  return y;
}

}  // namespace

TEST_CASE("an imported causal convolution streams, however its padding is spelt") {
  const Values x = ripple(24, 0);
  for (const std::size_t groups : {1U, 2U}) {
    const auto check_streams = [&](Graph& graph, const std::string& y, std::size_t lag) {
      swap_axes(graph, y);
      check_each(stream_through(graph.network(), x), filtered(x, groups, lag), 1e-5);
      const Values window(x.begin(), x.begin() + 6);
      check_each(graph.outputs(window), filtered(window, groups, lag), 1e-5);
    };
    Graph own({any, 3, 2});
    check_streams(own, add_filters(own, swap_axes(own, "x"), {4, 0}, groups), 0);
    Graph padded({any, 3, 2});
    const std::string longer = padded("Pad", {swap_axes(padded, "x"), padded.integers({0, 0, 4, 0, 0, 0})});
    check_streams(padded, add_filters(padded, longer, {0, 0}, groups), 0);
    Graph chomped({any, 3, 2});
    check_streams(chomped,
                  cut(chomped, add_filters(chomped, swap_axes(chomped, "x"), {5, 5}, groups), 0, 3, 2), 1);
  }
}

TEST_CASE("an imported causal convolution's trained weights go back into its filters") {
  Graph graph({any, 3, 2});
  swap_axes(graph, add_filters(graph, swap_axes(graph, "x"), {4, 0}));
  Network network = graph.network();
  network.set_weights(ripple(14, 5));
  REQUIRE(network.named_weights().size() == 2);
  for (const NamedWeights& tensor : network.named_weights())
    graph.model.initializers.at(tensor.name).values = tensor.values;
  check_each(graph.network().flat().weights, network.flat().weights, 1e-6);
}

TEST_CASE("an imported shift along the steps is a delay, and a later formula applies to its zeros") {
  Graph graph({any, 4, 1});
  const std::string longer = graph("Pad", {"x", graph.integers({0, 2, 0, 0, 0, 0})});
  cut(graph, graph("Add", {longer, graph.number(10)}), 0, 4, 1);
  check_equal(stream_through(graph.network(), {1, 2, 3, 4, 5, 6}), {10, 10, 11, 12, 13, 14});
  Graph shortened({any, 4, 1});
  shortened("Pad", {cut(shortened, "x", 0, -1, 1), shortened.integers({0, 1, 0, 0, 0, 0})});
  check_equal(stream_through(shortened.network(), {1, 2, 3, 4, 5, 6}), {0, 1, 2, 3, 4, 5});
}

TEST_CASE("a graph that cannot stream as a whole keeps its rows") {
  Graph channels_first({any, 2, 3});
  add_filters(channels_first, "x", {4, 0});
  CHECK(channels_first.network().flat().layer_shapes[0] == Shape{2, 1, 3});
  Graph centred({any, 3, 2});
  swap_axes(centred, add_filters(centred, swap_axes(centred, "x"), {3, 1}));
  CHECK(centred.network().flat().layer_shapes[0].steps == 0);
  Graph ones({any, 3, 1});
  cut(ones, ones("Pad", {"x", ones.integers({0, 1, 0, 0, 0, 0}), ones.number(1)}), 0, 3, 1);
  CHECK(ones.network().flat().layer_shapes[0].steps == 0);
  check_equal(ones.outputs({5, 6, 7}), {1, 5, 6});
}

TEST_CASE("an exported causal network streams again after an import") {
  const auto start = [] { return Network::sequence(5, 2); };
  for (const Network& network :
       {start().causal_convolution(3, 3, "tanh", 2).build(), start().gru(2).causal_convolution(3, 2).build(),
        start().causal_convolution(3, 2).layer_norm().gru(2).last().build(), start().delay(9).build()}) {
    const Network again = import_onnx(export_onnx(network), "");
    CHECK(again.flat().layer_shapes.back() == network.flat().layer_shapes.back());
    check_each(stream_through(again, ripple(30, 0)), stream_through(network, ripple(30, 0)), 1e-5);
  }
}

TEST_CASE("constants do not keep an import from streaming, and the error names what does") {
  const auto after_cell = [](const auto& finish) {
    Graph graph({any, 4, 2});
    const std::string y =
        graph("RNN", {"x", graph.reals({1, 2, 2}, {1, 0, 0, 1}), graph.reals({1, 2, 2}, Values(4))},
              {{"layout", whole(1)}});
    finish(graph, graph("Squeeze", {y, graph.integers({2})}));
    return graph.network();
  };
  const Network larger =
      after_cell([](Graph& graph, const std::string& y) { graph("ArgMax", {y}, {{"axis", whole(2)}}); });
  check_equal(stream_through(larger, {1, 0, 0, 1, 0, 1, 1, 0, 0, 1}), {0, 1, 1, 0, 1});
  const Network centred = after_cell([](Graph& graph, const std::string& y) {
    swap_axes(graph, add_filters(graph, swap_axes(graph, y), {2, 2}));
  });
  check_error([&] { return Stream(centred); }, {"whole sequence", "no causal convolution"});
  const Network ahead = after_cell([](Graph& graph, const std::string& y) {
    cut(graph, graph("Pad", {y, graph.integers({0, 0, 0, 0, 1, 0})}), 1, 5, 1);
  });
  check_error([&] { return Stream(ahead); }, {"join_steps", "whole sequence"});
}
