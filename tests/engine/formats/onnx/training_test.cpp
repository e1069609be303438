// Training keeps the structure of an imported file, or the import says where it cannot.
#include <filesystem>

#include "support/onnx_graph.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

Network after_a_fit(const Network& network) {
  Random random(4);
  const auto rows = [&](std::size_t width) {
    return tensor(random.reals(8 * width), {8, width}, DType::f32);
  };
  Trainer trainer(network, {.optimizer = Adam{.rate = 0.05}}, Device::host());
  trainer.fit({rows(network.inputs()), rows(network.outputs())}, {.epochs = 5});
  return trainer.network();
}

/// Training changes just the other layers, and there is a note with this text for each of these.
void check_stay(const Network& network, const std::vector<std::size_t>& layers, const std::string& cause) {
  INFO(network.summary());
  const Network after = after_a_fit(network);
  const FlatNetwork& flat = network.flat();
  for (std::size_t layer = 1; layer < flat.layers.size(); ++layer) {
    if (flat.weight_index[layer + 1] == flat.weight_index[layer]) continue;
    CHECK((values(after.layer_weights(layer)[0]) == values(network.layer_weights(layer)[0])) ==
          (std::ranges::count(layers, layer) > 0));
  }
  REQUIRE(network.origin().notes.size() == layers.size());
  for (const std::string& note : network.origin().notes) CHECK(note.find(cause) != std::string::npos);
}

/// Three dense layers, of which the first two have the matrices that `matrix` makes of one tensor.
template <class Matrix>
Graph three_layers(const Matrix& matrix) {
  Graph graph({any, 2});
  Random random(7);
  const auto some = [&](const onnx::Dims& dims) {
    return graph.reals(dims, random.reals(onnx::count(dims)));
  };
  const std::string shared = some({2, 2});
  std::string x = "x";
  for (int layer = 1; layer <= 3; ++layer) {
    const std::string own = some({2, 2});
    x = graph("Tanh",
              {graph("Gemm", {x, layer < 3 ? matrix(graph, layer == 1, shared, own) : own, some({2})})});
  }
  return graph;
}

using Text = const std::string&;

}  // namespace

TEST_CASE("a matrix that layers share does not train apart") {
  const Graph biases = three_layers([](Graph&, bool, Text shared, Text) { return shared; });
  check_stay(biases.network(), {1, 2}, "shares 'c0'");
  const Graph turned = three_layers([](Graph& graph, bool first, Text shared, Text) {
    return first ? shared : graph("Transpose", {shared});
  });
  check_stay(turned.network(), {1, 2}, "shares 'c0'");

  const Shell shell;
  shell.write("model.onnx", serialize(biases.model));
  shell.flatnet("convert model.onnx model.flatnet");
  CHECK(shell.flatnet("inspect model.flatnet").find("note: the import froze layer 2") != std::string::npos);
}

TEST_CASE("weights that are worked out from a parameter train only if they are as free as it is") {
  const auto second = [](auto work) {
    return three_layers(
               [&](Graph& graph, bool first, Text, Text own) { return first ? own : work(graph, own); })
        .network();
  };
  check_stay(second([](Graph& graph, Text w) { return graph("Softplus", {w}); }), {2}, "worked out from");
  check_stay(
      second([](Graph& graph, Text w) { return graph("Mul", {w, graph.reals({2, 2}, {1, 0, 1, 1})}); }), {2},
      "worked out from");
  check_stay(second([](Graph& graph, Text w) { return graph("Add", {w, graph("Transpose", {w})}); }), {2},
             "worked out from");
  check_stay(
      second([](Graph& graph, Text w) { return graph("Mul", {graph("Transpose", {w}), graph.number(3)}); }),
      {}, "");
}

// The module is Linear, LayerNorm, Linear, LayerNorm and then a product with softplus(w), before any
// training.
TEST_CASE("tensors that PyTorch's exporters have merged or folded are told apart") {
  for (const char* name : {"dynamo_merged.onnx", "legacy_merged.onnx"}) {
    const Network network = load(std::filesystem::path(FLATNET_FIXTURES) / "onnx" / name);
    check_stay(network, {7}, "worked out from 'w'");
    std::map<std::string, Values> tensors;
    for (const NamedWeights& tensor : after_a_fit(network).named_weights())
      tensors[tensor.name] = tensor.values;
    CHECK(tensors.at("layers.1.weight") != tensors.at("layers.4.weight"));
    CHECK(tensors.at("layers.1.bias") != tensors.at("layers.4.bias"));
  }
}

TEST_CASE("equal tensors of an unknown exporter train apart, and the import says so") {
  Graph graph({any, 3});
  const std::string ones = graph.reals({3}, {1, 1, 1});
  const std::string zeros = graph.reals({3}, {0, 0, 0});
  const std::string once = graph("LayerNormalization", {"x", ones, zeros});
  graph("LayerNormalization", {graph("Tanh", {once}), ones, zeros});
  std::string bytes = serialize(graph.model);
  CHECK(import_onnx(bytes, "").flat().weights.size() == 6);
  bytes.replace(bytes.find("flatnet"), 7, "another");
  const Network network = import_onnx(bytes, "");
  CHECK(network.flat().weights.size() == 12);
  CHECK(network.summary().find("the uses of 'c0' train apart") != std::string::npos);
}

TEST_CASE("a convolution's constant bias is not trained") {
  for (const double bias : {0.0, 0.5}) {
    Graph graph({any, 1, 2});
    graph("Conv", {"x", graph.reals({1, 1, 1}, {2}),
                   graph("Constant", {}, {{"value", onnx::list({bias}, Type::f32)}})});
    check_equal(graph.outputs({0, 1}), {bias, 2 + bias});
    check_equal(run(Evaluator(after_a_fit(graph.network()), Device::host()), {0, 0}), {bias, bias});
  }
}

TEST_CASE("an import says where it adds weights") {
  Graph graph({any, 2});
  graph("PRelu", {"x", graph.reals({2}, {0.1, 0.2})});
  CHECK(graph.network().summary().find("where the file has only 'c0'") != std::string::npos);
}
