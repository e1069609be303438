// Recurrent imports, against the builder's cells and against plain arithmetic. tests/onnx_recurrent.py
// compares every attribute, and Scan and Loop, with ONNX Runtime.
#include <algorithm>
#include <cmath>

#include "flatnet/stream.hpp"
#include "support/onnx_graph.hpp"

using namespace support;

namespace {

Values wavy(std::size_t count, double phase) {
  Values all(count);
  for (std::size_t i = 0; i < count; ++i)
    all[i] = static_cast<float>(0.6 * std::sin(phase + 1.7 * static_cast<double>(i)));
  return all;
}

std::string permute_axes(Graph& graph, const std::string& x, Values axes) {
  return graph("Transpose", {x}, {{"perm", onnx::list(std::move(axes))}});
}

/// Adds a cell of 3 units on `x`, which is [steps, batch, 2]. Its last h is called "h_next".
std::string add_cell(Graph& graph, const std::string& op, const std::string& x, const std::string& h = "") {
  const std::size_t rows = op == "LSTM" ? 12 : op == "GRU" ? 9 : 3;
  const std::string y =
      graph(op,
            {x, graph.reals({1, rows, 2}, wavy(2 * rows, 1)), graph.reals({1, rows, 3}, wavy(3 * rows, 2)),
             graph.reals({1, 2 * rows}, wavy(2 * rows, 3)), "", h},
            {{"linear_before_reset", whole(1)}});
  graph.model.nodes.back().outputs.emplace_back("h_next");
  return permute_axes(graph, graph("Squeeze", {y, graph.integers({1})}), {1, 0, 2});
}

Graph on_windows(const std::string& op, std::int64_t steps) {
  Graph graph({any, steps, 2});
  add_cell(graph, op, permute_axes(graph, "x", {1, 0, 2}));
  return graph;
}

/// The same cell for some steps at a time, with its h as an input and an output.
Graph with_explicit_state(const std::string& op, std::int64_t steps) {
  Graph graph({any, steps, 2});
  graph.model.inputs.push_back({"h", Type::f32, {1, any, 3}});
  add_cell(graph, op, permute_axes(graph, "x", {1, 0, 2}), "h");
  graph.model.outputs.push_back({"h_next"});
  return graph;
}

Network imported_graph(const Graph& graph, const LoadOptions& options) {
  return import_onnx(serialize(graph.model), "", options);
}

Values streamed(const Network& network, const Values& inputs, std::size_t outputs) {
  const std::vector<float> x(inputs.begin(), inputs.end());
  std::vector<float> y(outputs);
  Stream(network).run(x, y);
  return {y.begin(), y.end()};
}

}  // namespace

TEST_CASE("an imported recurrent operator has the layers of the builder's cell, for any number of steps") {
  const auto check_like = [](const std::string& op, const Network& built) {
    const Network network = on_windows(op, 1000).network();
    REQUIRE(network.flat().layers.size() == built.flat().layers.size());
    // The last layer of each is only a copy of h.
    for (std::size_t index = 0; index + 1 < built.flat().layers.size(); ++index) {
      CHECK(network.flat().layers[index].kind == built.flat().layers[index].kind);
      CHECK(network.flat().layer_shapes[index] == built.flat().layer_shapes[index]);
    }
  };
  check_like("LSTM", Network::sequence(1000, 2).lstm(3).build());
  check_like("GRU", Network::sequence(1000, 2).gru(3).build());
  check_like("RNN", Network::sequence(1000, 2).rnn(3, "tanh").build());
}

TEST_CASE("an imported RNN computes its equation") {
  const Values x = wavy(8, 0), w = wavy(6, 1), r = wavy(9, 2), b = wavy(6, 3);
  Values h(3);
  for (std::size_t step = 0; step < 4; ++step) {
    for (std::size_t unit = 0; unit < 3; ++unit) {
      double sum = b[unit] + b[3 + unit];
      for (std::size_t i = 0; i < 2; ++i) sum += w[2 * unit + i] * x[2 * step + i];
      for (std::size_t i = 0; i < 3; ++i) sum += r[3 * unit + i] * h[3 * step + i];
      h.push_back(std::tanh(sum));
    }
  }
  check_each(on_windows("RNN", 4).outputs(x), Values(h.begin() + 3, h.end()), 1e-5);
}

TEST_CASE("an imported recurrent model streams, from windows or with its states fed back") {
  const Values x = wavy(12, 0);
  const Values expected = on_windows("GRU", 6).outputs(x);
  check_each(streamed(on_windows("GRU", 2).network(), x, 18), expected, 1e-5);
  const LoadOptions fed{.state = {{"h", "h_next"}}};
  const Network one = imported_graph(with_explicit_state("GRU", 1), fed);
  check_each(streamed(one, x, 18), expected, 1e-5);
  // Inside a stream's step the operator is unrolled, with one set of weights.
  const Network three = imported_graph(with_explicit_state("GRU", 3), fed);
  check_each(streamed(three, x, 18), expected, 1e-5);
  CHECK(three.flat().weights == one.flat().weights);
}

TEST_CASE("an imported cell streams from a constant first state") {
  // The start is so large that a state which held the difference from it would lose the later values.
  const Values x = wavy(12, 0), start{0.5, -1e7, 0.25};
  const auto started = [&](std::int64_t steps) {
    Graph graph({any, steps, 2});
    const std::string rows = graph("Gather", {graph("Shape", {"x"}), graph.integers({0})});
    const std::string repeats =
        graph("Concat", {graph.integers({1}), rows, graph.integers({1})}, {{"axis", whole(0)}});
    const std::string h = graph("Tile", {graph.reals({1, 1, 3}, start), repeats});
    add_cell(graph, "RNN", permute_axes(graph, "x", {1, 0, 2}), h);
    return graph;
  };
  Values row = x;
  row.insert(row.end(), start.begin(), start.end());
  Values expected = with_explicit_state("RNN", 6).outputs(row);
  expected.resize(18);
  check_each(started(6).outputs(x), expected, 1e-5);
  check_each(streamed(started(2).network(), x, 18), expected, 1e-5);
}

TEST_CASE("a sequence of length 0 ends with a state of 0") {
  Graph graph = with_explicit_state("GRU", 2);
  graph.model.inputs.push_back({"lengths", Type::integer, {any}});
  std::ranges::find(graph.model.nodes, "GRU", &onnx::Node::op)->inputs[4] = "lengths";
  check_equal(graph.outputs({1, 2, 3, 4, 0.5, 0.6, 0.7, 0}), Values(9));
}

TEST_CASE("a recurrent operator may have several sequences in each row") {
  Graph graph({any, 2, 3, 2});
  const std::string y = add_cell(
      graph, "LSTM", permute_axes(graph, graph("Reshape", {"x", graph.integers({-1, 3, 2})}), {1, 0, 2}));
  graph("Reshape", {y, graph.integers({-1, 18})});
  check_each(graph.outputs(wavy(24, 0)), on_windows("LSTM", 3).outputs(wavy(24, 0)), 1e-5);
}

TEST_CASE("a recurrent operator's trained weights go back into the file's tensors") {
  const Graph graph = on_windows("LSTM", 4);
  Network network = graph.network();
  network.set_weights(wavy(network.flat().weights.size(), 5));
  Graph again = graph;
  REQUIRE(network.named_weights().size() == 3);
  for (const NamedWeights& tensor : network.named_weights())
    again.model.initializers.at(tensor.name).values = tensor.values;
  check_each(again.network().flat().weights, network.flat().weights, 1e-6);
}

TEST_CASE("options fix the open sizes and the constants of an import, and errors name them") {
  const Graph open = on_windows("GRU", any);
  open.check_declined({"'x'", "open size", "`shapes`"});
  CHECK(imported_graph(open, {.shapes = {{"x", {5, 2}}}}).flat().layer_shapes[0].steps == 5);
  check_error([&] { return imported_graph(open, {.shapes = {{"x", {5, 3}}}}); },
              {"`shapes`", "does not fit"});
  check_error([&] { return imported_graph(open, {.shapes = {{"y", {5, 2}}}}); },
              {"'y'", "its inputs are 'x'"});
  Graph scaled({any, 2});
  scaled.model.inputs.push_back({"gain"});
  scaled("Mul", {"x", "gain"});
  scaled.check_declined({"'gain'", "`constants`"});
  check_equal(run(Evaluator(imported_graph(scaled, {.constants = {{"gain", {3}}}}), Device::host()), {1, 2}),
              {3, 6});
  const Graph cell = with_explicit_state("GRU", 2);
  check_error([&] { return imported_graph(cell, {.state = {{"h", cell.model.outputs[0].name}}}); },
              {"differ in their shapes"});
}
