// An imported graph's whole numbers are exact or NaN, and each value has the type that ONNX gives it.
#include <cmath>
#include <filesystem>

#include "support/onnx_graph.hpp"

using namespace support;

namespace {

constexpr double no_number = support::nan;

std::string cast_to(Graph& graph, const std::string& x, int code) {
  return graph("Cast", {x}, {{"to", whole(code)}});
}

Values outputs_of_file(const char* name, const Values& inputs) {
  const Network network = load(std::filesystem::path(FLATNET_FIXTURES) / "onnx" / name);
  return run(Evaluator(network, Device::host()), inputs);
}

}  // namespace

TEST_CASE("a table is read at the right remainder of a large id") {
  Graph graph({any, 1}, Type::integer);
  Values table(1000);
  for (std::size_t i = 0; i < table.size(); ++i) table[i] = static_cast<double>(i) / 2;
  graph.model.initializers["table"] = onnx::list(table, Type::f32);
  Graph plain = graph;
  graph("Gather", {"table", graph("Mod", {"x", graph.number(1000)})});
  Values ids{0x1p53};
  Values expected{no_number};
  for (std::int64_t id = 7; std::abs(id) < std::int64_t{1} << 53; id = -3 * id + 1) {
    ids.push_back(static_cast<double>(id));
    expected.push_back(table[static_cast<std::size_t>((id % 1000 + 1000) % 1000)]);
  }
  check_each(graph.outputs(ids), expected, 0);

  Network narrow = graph.network();
  narrow.set_precision(DType::f32);
  for (std::size_t i = 0; i < ids.size(); ++i)
    expected[i] = std::abs(ids[i]) < 0x1p24 ? expected[i] : no_number;
  check_each(run(Evaluator(narrow, Device::host()), ids), expected, 0);

  plain("Gather", {"table", "x"});
  CHECK(plain.network().precision() == DType::f32);
  check_each(plain.outputs({-1, 2, 1000, -1001}), {499.5, 1, no_number, no_number}, 0);
  plain("Gather", {"table", plain("Add", {"x", plain.number(-5)})});
  CHECK(plain.network().precision() == DType::f32);
  check_each(plain.outputs({7, 16777217}), {1, no_number}, 0);
  plain("ArgMax", {plain("Gather", {"table", "x"})}, {{"axis", whole(1)}});
  check_each(plain.outputs({7, 1000}), {0, no_number}, 0);
}

TEST_CASE("whole operands, constants and partial results are exact or NaN") {
  Graph graph({any, 1}, Type::integer);
  graph("Mul", {"x", "x"});
  check_each(graph.outputs({4095, 4097}), {4095 * 4095, no_number}, 0);
  graph("Sub", {"x", graph.number(16777000)});
  check_each(graph.outputs({16777215, 16777217}), {215, no_number}, 0);
  graph("Equal", {"x", graph.number(16777217)});
  check_each(graph.outputs({16777216, 16777217}), {0, 1}, 0);
  graph("Div", {"x", graph.number(3600)});
  check_each(graph.outputs({1700002799, -1700002799}), {472222, -472222}, 0);
  graph("Max", {"x", graph.number(99999999)});
  check_each(graph.outputs({0}), {no_number}, 0);
  graph("Identity", {"x"});
  check_each(graph.outputs({5, 16777217}), {5, no_number}, 0);

  Graph reals({any, 1});
  reals("Mod", {cast_to(reals, "x", 7), reals.integers({5592407})});
  check_each(reals.outputs({-12000000, 1e9}), {3 * 5592407 - 12000000, no_number}, 0);

  Graph several({any, 4}, Type::integer);
  several("ReduceSum", {"x", several.integers({1})});
  check_each(several.outputs({16777215, 16777214, -16777215, -16777000, 1, 2, 3, -4}), {no_number, 2}, 0);
  several("ArgMax", {"x"}, {{"axis", whole(1)}});
  check_each(several.outputs({0, 16777216, 16777217, 0, 1, 2, 9, 4}), {no_number, 2}, 0);
}

TEST_CASE("a comparison does not hide a whole number that was too large") {
  Graph graph({any, 1}, Type::integer);
  const std::string square = graph("Mul", {"x", "x"});
  graph("Where", {graph("Greater", {square, graph.number(4)}), graph.number(1), graph.number(2)});
  graph.check_on_every_device({1, 3, 5000}, {2, 1, no_number});
  graph.model.initializers["limit"] = onnx::scalar(4, Type::f32);
  graph("Not", {graph("Less", {graph("Sqrt", {cast_to(graph, square, 1)}), "limit"})});
  check_each(graph.outputs({3, 4, 5000}), {0, 1, no_number}, 0);
  graph("OneHot", {square, graph.number(2), graph.integers({0, 1})});
  check_each(graph.outputs({1, 5000}), {0, 1, no_number, no_number}, 0);
}

TEST_CASE("whole constants are folded in their own type, or declined") {
  Graph graph({any, 1});
  const auto added = [&](const std::string& constant) { graph("Add", {"x", cast_to(graph, constant, 1)}); };
  const auto number = [&](double value, int code) { return cast_to(graph, graph.integers({value}), code); };
  added(graph("Mod", {graph("Mul", {number(2654435761, 12), number(805459861, 12)}), number(1000, 12)}));
  check_equal(graph.outputs({0}), {2654435761U * 805459861U % 1000});
  added(graph("Add", {graph("Transpose", {number(200, 2)}), number(100, 2)}));
  check_equal(graph.outputs({0}), {44});
  added(graph("ReduceMean", {graph.integers({1, 2})}));
  check_equal(graph.outputs({0}), {1});
  added(graph("Mod", {graph("Mul", {number(2654435761, 7), number(805459861, 7)}), number(1000, 7)}));
  graph.check_declined({"Mod node", "too large to be exact"});
}

TEST_CASE("each result has its own element type and operator set") {
  Graph graph({any, 2}, Type::integer);
  graph.model.initializers["half"] = onnx::scalar(0.5, Type::f32);
  graph("Div", {graph("Normalizer", {"x"}, {{"norm", onnx::text("L2")}}), "half"});
  check_each(graph.outputs({3, 4}), {1.2, 1.6}, 1e-6);
  // An If gives an int64 and a uint8, to which a ConstantOfShape of 200 is added.
  check_equal(outputs_of_file("if_of_two_types.onnx", {100}), {44});
  // The model imports no standard operators, and its function has the Softmax of version 18.
  check_equal(outputs_of_file("function_opset.onnx", {0, 0, 0, 0}), {0.5, 0.5, 0.5, 0.5});
  check_error([] { outputs_of_file("cast_like_half.onnx", {1000.3}); }, {"CastLike node", "float16"});
}

TEST_CASE("float32 values of a float64 network are rounded before a step") {
  Graph graph({any, 1}, Type::f64);
  graph("Sign", {graph("Sub", {cast_to(graph, cast_to(graph, "x", 1), 11), "x"})});
  Values x = Random(3).reals(200, -1e6, 1e6);
  x.insert(x.end(), {0, 0.5, 1 + 0x1p-24, 1 + 0x3p-24, 1 - 0x1p-53});
  Values expected;
  for (const double each : x) {
    const double rounded = static_cast<float>(each);
    expected.push_back(rounded > each ? 1 : rounded < each ? -1 : 0);
  }
  check_equal(graph.outputs(x), expected);
}

TEST_CASE("ArgMax takes the first of values that exact arithmetic has made equal") {
  Graph graph({any, 2});
  graph("ArgMax", {graph("Add", {graph("Mul", {"x", graph.reals({2}, {3, 7})}), graph.reals({2}, {1, 1})})},
        {{"axis", whole(1)}});
  Values x;
  for (int k = 1; k <= 200; ++k) x.insert(x.end(), {7.0 * k, 3.0 * k});
  check_equal(graph.outputs(x), Values(200));
}
