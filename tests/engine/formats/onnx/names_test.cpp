// What an import keeps of its file: all the outputs, the names, and which weights are one or are fixed.
#include "support/cases.hpp"
#include "support/onnx_graph.hpp"
#include "support/shell.hpp"

using namespace support;
using Names = std::vector<std::string>;

namespace {

const std::filesystem::path imported = std::filesystem::path(FLATNET_FIXTURES) / "onnx";

void give_outputs(Graph& graph, const Names& names) {
  graph.model.outputs.clear();
  for (const std::string& name : names) graph.model.outputs.push_back({name});
}

Network trained(const Network& network) {
  Random random(4);
  const auto rows = [&](std::size_t width) {
    return tensor(random.reals(8 * width), {8, width}, network.precision());
  };
  Trainer trainer(network, {.optimizer = Adam{.rate = 0.05}, .loss = Loss::mean_squared}, Device::host());
  trainer.fit({rows(network.inputs()), rows(network.outputs())}, {.epochs = 5});
  return trainer.network();
}

/// The same two layers and a norm, three times: twice in turn, and once beside that.
Graph repeated_layers(bool as_copies) {
  Graph graph({any, 3}, Type::f32);
  Names weights;
  const auto block = [&](const std::string& x) {
    Random random(8);
    if (as_copies || weights.empty())
      weights = {graph.reals({3, 3}, random.reals(9)), graph.reals({3}, random.reals(3)),
                 graph.reals({3}, random.reals(3)), graph.reals({3}, random.reals(3))};
    return graph("LayerNormalization",
                 {graph("Tanh", {graph("Gemm", {x, weights[0], weights[1]})}), weights[2], weights[3]});
  };
  const std::string twice = block(block("x"));
  graph("Mul", {twice, block(graph("Abs", {"x"}))});
  return graph;
}

void check_tied_gradient(const std::vector<Way>& ways) {
  const Network tied = repeated_layers(false).network();
  REQUIRE(tied.flat().weights.size() == 18);
  Random random(5);
  const Dataset data{tensor(random.reals(150), {50, 3}, DType::f32),
                     tensor(random.reals(150), {50, 3}, DType::f32)};
  const Values apart = Trainer(repeated_layers(true).network(), {}, Device::host()).gradient(data).weights;
  REQUIRE(apart.size() == 54);
  Values sums(18);
  for (std::size_t i = 0; i < apart.size(); ++i) sums[i % 18] += apart[i];
  for (const Way& way : ways)
    check_close(Trainer(tied, {.schedule = way.schedule}, way.device).gradient(data).weights, sums, 1e-5);
}

}  // namespace

TEST_CASE("all of a graph's outputs are given, or those that are chosen") {
  Graph graph({any, 2});
  const std::string action = graph("ArgMax", {"x"}, {{"axis", whole(1)}, {"keepdims", whole(0)}});
  const std::string version = graph("Identity", {graph.reals({2}, {3, 4})});
  const std::string rounded = graph("Cast", {"x"}, {{"to", whole(7)}});
  give_outputs(graph, {action, version, rounded});
  graph.check_on_every_device({1.5, -2.5, 7, 7, 0, 1}, {0, 3, 4, 1, -2, 0, 3, 4, 7, 7, 1, 3, 4, 0, 1});

  give_outputs(graph, {action, graph("Add", {"x", graph("RandomNormalLike", {"x"})}), version});
  const Shell shell;
  shell.write("policy.onnx", serialize(graph.model));
  shell.write("rows.csv", "1,2\n");
  shell.refuses("predict policy.onnx rows.csv", 1,
                "--outputs can choose among those that do not need it: 'n0', 'n1'");
  shell.refuses("predict policy.onnx rows.csv --outputs act", 1, "no output 'act'");
  CHECK(shell.flatnet("predict --outputs n1,n0 policy.onnx rows.csv") == "n1_1,n1_2,n0\n3,4,1\n");
  shell.flatnet("convert policy.onnx policy.flatnet --outputs n1");
  CHECK(shell.report("inspect policy.flatnet")["graph_outputs"][0]["name"] == "n1");
  shell.refuses("predict policy.flatnet rows.csv --outputs n1", 2, "ONNX graph");
}

TEST_CASE("a saturated linear classifier takes its label from the scores") {
  Graph graph({any, 3});
  graph("LinearClassifier", {"x"},
        {{"coefficients", onnx::list({1, 0, 0, 0, 1, 0, 0, 0, 1}, Type::f32)},
         {"classlabels_ints", onnx::list({10, 11, 12})},
         {"post_transform", onnx::text("LOGISTIC")}});
  graph.model.nodes[0].outputs = {"label", "shares"};
  give_outputs(graph, {"label", "shares"});
  const Shell shell;
  shell.write("model.onnx", serialize(graph.model));
  shell.write("rows.csv", "20,30,0\n-300,-200,-150\n");
  const std::string lines = shell.flatnet("predict model.onnx rows.csv");
  CHECK(worst_error(numbers_in(lines.substr(lines.find('\n'))), {11, 1, 1, 0.5, 12, 0, 0, 0}) < 1e-6);
  CHECK(shell.flatnet("predict model.onnx rows.csv --outputs label") == "label\n11\n12\n");
}

TEST_CASE("a layer that a graph uses again keeps one set of weights") {
  check_tied_gradient(host_ways());
  check_tied_gradient(default_ways());
  const Network network = trained(repeated_layers(false).network());
  const Folder folder;
  for (const char* name : {"model.flatnet", "model.onnx"}) {
    save(network, folder / name);
    CHECK(load(folder / name).flat().weights == network.flat().weights);
    CHECK(load(folder / name).flat().layers == network.flat().layers);
  }
  std::vector<Layer> layers = network.flat().layers;
  layers[3].tied = 2;
  check_error([&] { Network({3}, layers, network.flat().weights, DType::f32); },
              {"layer 3 cannot use the weights of layer 2"});
}

TEST_CASE("tied layers add up their gradients in every schedule" * doctest::test_suite("long")) {
  check_tied_gradient(generated_ways());
}

TEST_CASE("constants that are no parameters stay as they are in training") {
  Graph graph({any, 2});
  const auto fixed = [&](onnx::Dims dims, Values numbers) {
    return graph("Constant", {}, {{"value", {Type::f32, std::move(dims), std::move(numbers)}}});
  };
  const std::string waves = graph("Sin", {graph("MatMul", {"x", fixed({2, 2}, {1, 2, 3, 4})})});
  const std::string masked =
      graph("Mul", {graph("MatMul", {waves, graph.reals({2, 2}, {1, 0, 0, 1})}), fixed({2}, {0, 2})});
  graph("Tanh", {masked});
  const Network network = trained(graph.network());
  check_equal(values(network.layer_weights(1)[0]), {1, 2, 3, 4});
  const Values outputs = run(Evaluator(network, Device::host()), {0.3, 0.1});
  CHECK(outputs[0] == 0);
  CHECK(outputs[1] != graph.outputs({0.3, 0.1})[1]);
}

TEST_CASE("trained weights go back into the graph that they came from, through every fold") {
  Random random(6);
  Graph graph({any, 2, 4});
  const auto some = [&](const onnx::Dims& dims) {
    return graph.reals(dims, random.reals(onnx::count(dims), 0.5, 1.5));
  };
  const auto normed = [&](const std::string& x, std::size_t width) {
    return graph("BatchNormalization", {x, some({width}), some({width}), some({width}), some({width})});
  };
  std::string x = graph("Flatten", {graph("Sin", {normed(graph("Conv", {"x", some({3, 2, 3})}), 3)})});
  x = graph("Gemm", {normed(x, 6), some({4, 6}), some({4})}, {{"transB", whole(1)}});
  x = graph("LayerNormalization", {graph("Sin", {x}), some({4}), some({4})});
  x = graph("Sin", {normed(graph("Sin", {x}), 4)});
  graph("Add", {graph("MatMul", {x, some({4, 2})}), some({2})});
  const Folder folder;
  save(trained(graph.network()), folder / "model");
  const Network network = load(folder / "model");
  const Values inputs = random.reals(40);
  const Values before = graph.outputs(inputs);
  for (const NamedWeights& tensor : network.named_weights()) {
    REQUIRE(graph.model.initializers.at(tensor.name).dims == tensor.dims);
    graph.model.initializers[tensor.name].values = tensor.values;
  }
  CHECK(worst_error(graph.outputs(inputs), before) > 0.1);
  check_each(graph.outputs(inputs), run(Evaluator(network, Device::host()), inputs), 1e-4);

  graph("Sin", {graph("Mul", {graph("Sin", {graph.model.outputs[0].name}), some({2})})});
  check_error([&] { std::ignore = graph.network().named_weights(); }, {"no place", "scale_shift", "freeze"});
}

TEST_CASE("a tensor that a constant is worked out from does not go back") {
  Graph graph({any, 2});
  const std::string bias = graph.reals({2}, {1, 2});
  graph("Mul", {graph("Sin", {graph("Gemm", {"x", graph.reals({2, 2}, {1, 2, 3, 4}), bias})}),
                graph("ReduceSum", {bias}, {{"keepdims", whole(0)}})});
  Network network = graph.network();
  CHECK(network.flat().layers[1].frozen);
  network.set_frozen({});
  check_error([&] { std::ignore = network.named_weights(); }, {"no place", "layer 1"});
}

TEST_CASE("a label is kept where the scores do not tell it") {
  Graph graph({any, 3});
  const std::string best = graph(
      "ArrayFeatureExtractor", {graph.integers({10, 20, 30}), graph("ArgMax", {"x"}, {{"axis", whole(1)}})});
  give_outputs(graph, {graph("Reshape", {best, graph.integers({-1})}), graph("Sigmoid", {"x"})});
  check_each(graph.outputs({20, 30, 0}), {20, 1, 1, 0.5}, 1e-6);
}

TEST_CASE("an export keeps the imported names of inputs, outputs and weights") {
  const Folder folder;
  for (const char* name : {"legacy_embedding", "legacy_sb3_ppo_box", "keras_mlp", "legacy_unbatched"}) {
    INFO(std::string(name));
    const Network network = load(imported / name / "model.onnx");
    save(network, folder / "again.onnx");
    const Network again = load(folder / "again.onnx");
    CHECK(again.origin().inputs == network.origin().inputs);
    CHECK(again.origin().outputs == network.origin().outputs);
    CHECK(case_error(again, imported / name, Device::host()) < 1e-5);
    for (const LayerOrigin& layer : network.origin().layers) {
      if (layer.gains.empty() && layer.input_factors.empty())
        CHECK_MESSAGE(std::ranges::count(again.origin().tensors, layer.factors.name) == 1,
                      layer.factors.name);
    }
  }
}
