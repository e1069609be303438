// The import of attention. tests/onnx_attention.py compares random graphs with ONNX Runtime.
#include <cmath>

#include "support/onnx_graph.hpp"

using namespace support;

namespace {

std::vector<LayerKind> kinds_of_import(const Graph& graph) {
  const Network network = graph.network();
  std::vector<LayerKind> kinds;
  for (const Layer& layer : network.flat().layers) kinds.push_back(layer.kind);
  return kinds;
}

Graph attention_node(onnx::Integers input, onnx::Attributes attributes = {}, std::size_t operands = 3) {
  Graph graph(std::move(input));
  graph("Attention", std::vector<std::string>(operands, "x"), std::move(attributes));
  return graph;
}

/// Returns softmax(x xᵀ + mask) x for tokens of one feature.
Graph spelt_attention(onnx::Integers input, const Values& mask) {
  Graph graph(std::move(input));
  const std::string scores =
      graph("MatMul", {"x", graph("Transpose", {"x"}, {{"perm", onnx::list({0, 2, 1})}})});
  graph("MatMul", {graph("Softmax", {graph("Add", {scores, graph.reals({2, 2}, mask)})}), "x"});
  return graph;
}

}  // namespace

TEST_CASE("a triangular mask makes imported attention causal") {
  const double second = (std::exp(2.0) + 2 * std::exp(4.0)) / (std::exp(2.0) + std::exp(4.0));
  for (const double hidden : {-HUGE_VAL, -1e9}) {
    const Graph graph = spelt_attention({any, 2, 1}, {0, hidden, 0, 0});
    CHECK(kinds_of_import(graph) == std::vector{LayerKind::input, LayerKind::attention});
    CHECK(graph.network().flat().layers[1].causal);
    check_each(graph.outputs({1, 2}), {1, second}, 1e-6);
  }
  const Graph backwards = spelt_attention({any, 2, 1}, {0, 0, -HUGE_VAL, 0});
  check_each(backwards.outputs({2, 1}), {second, 1}, 1e-6);
}

TEST_CASE("a packed projection becomes three layers, and goes back as one tensor") {
  Graph graph({any, 3, 2});
  const Values packed{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  const std::string name = graph.reals({2, 6}, packed);
  graph("Split", {graph("MatMul", {"x", name})}, {{"axis", whole(2)}});
  graph.model.nodes.back().outputs = {"q", "k", "v"};
  graph("Attention", {"q", "k", "v"}, {{"q_num_heads", whole(2)}, {"kv_num_heads", whole(2)}});
  using enum LayerKind;
  CHECK(kinds_of_import(graph) == std::vector{input, dense, dense, dense, attention});
  const Network network = graph.network();
  CHECK(network.flat().weights == Values{1, 2, 7, 8, 3, 4, 9, 10, 5, 6, 11, 12});
  REQUIRE(network.named_weights().size() == 1);
  CHECK(network.named_weights()[0].name == name);
  CHECK(network.named_weights()[0].values == packed);

  Origin outside = network.origin();
  outside.layers[0].factors.start = 5;
  check_error([&] { Network(network).set_origin(outside); }, {"do not fit layer 1"});
}

TEST_CASE("attention that is out of scope is declined by name") {
  spelt_attention({any, any, 1}, {0, 0, 0, 0}).check_declined({"fixed count of tokens", "`shapes`"});
  attention_node({any, 1, 2, 2}, {}, 6).check_declined({"Attention node", "past_key", "language models"});
  attention_node({any, 1, 2, 2}, {{"softmax_precision", whole(10)}}).check_declined({"softmax_precision"});
  attention_node({any, 2, 3}, {{"q_num_heads", whole(2)}}).check_declined({"q_num_heads is 2"});
  attention_node({any, 1, 2, 3}, {}, 4).check_declined({"attn_mask", "each of the 2 keys"});

  Graph across_rows({any, 2});
  const std::string scores = across_rows("MatMul", {"x", across_rows("Transpose", {"x"})});
  across_rows("MatMul", {across_rows("Softmax", {scores}), "x"});
  across_rows.check_declined({"MatMul node", "mixes rows"});

  for (const auto& [name, family] :
       {std::pair{"edge_index", "graph network"}, {"input_ids", "language model"}}) {
    Graph graph({any, 4});
    graph.model.inputs.push_back({name, Type::integer, {2, any}, onnx::int64_code});
    graph("Gather", {"x", name});
    graph.check_declined({family});
  }
}
