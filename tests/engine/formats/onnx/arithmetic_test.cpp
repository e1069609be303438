// Imported arithmetic gives the numbers that ONNX defines.
#include <cmath>

#include "support/cases.hpp"
#include "support/onnx_graph.hpp"

using namespace support;

TEST_CASE("a division is a division") {
  const Values divisors{41, 47, 60, 3600};
  const Values x{41, 47, 120, 7200, 82, 94, 420, 25200};
  const Values quotients{1, 1, 2, 2, 2, 2, 7, 7};
  Graph by_list({any, 4});
  const std::string divided = by_list("Div", {"x", by_list.reals({4}, divisors)});
  check_equal(by_list.outputs(x), quotients);
  by_list("MatMul", {by_list("Floor", {divided}), by_list.reals({4, 1}, {1, 10, 100, 1000})});
  check_equal(by_list.outputs(x), {2211, 7722});
  Graph by_number({any, 1});
  by_number("Div", {"x", by_number.number(41)});
  check_equal(by_number.outputs({41}), {1});
  Graph by_zero({any, 2});
  by_zero("Div", {"x", by_zero.reals({2}, {0, 2})});
  check_equal(by_zero.outputs({-1, 1}), {-infinity, 0.5});
  // The sum is subnormal, and its reciprocal infinite.
  Graph softmax({any, 2});
  const std::string powers = softmax("Exp", {"x"});
  softmax("Div", {powers, softmax("ReduceSum", {powers, softmax.integers({1})})});
  check_each(softmax.outputs({-90, -90}), {0.5, 0.5}, 1e-6);
}

TEST_CASE("a sum is a sum") {
  Values row(41);
  row[7] = 1;
  check_equal(one_node({any, 41}, "ReduceSum", {}, {1}).outputs(row), {1});
  check_equal(one_node({any, 2}, "ReduceLogSumExp", {{"axes", onnx::list({1})}})
                  .outputs({-infinity, -infinity, infinity, 0}),
              {-infinity, infinity});
}

TEST_CASE("Where never looks at the branch that it does not take") {
  Graph graph({any, 2});
  const std::string logarithms = graph("Mul", {graph("Log", {"x"}), graph.reals({2}, {2, 3})});
  graph("Where", {graph("Greater", {"x", graph.number(0)}), logarithms, graph.number(5)});
  graph.check_on_every_device({0, -1, 1, 1}, {5, 5, 0, 0});
}

TEST_CASE("a mask of infinities is added") {
  Graph graph({any, 3});
  const std::string masked = graph("Add", {"x", graph.reals({3}, {0.5, -infinity, 0})});
  check_equal(graph.outputs({1, 2, 3}), {1.5, -infinity, 3});
  graph("Softmax", {masked});
  check_equal(graph.outputs({1, 9, 1.5}), {0.5, 0, 0.5});
}

TEST_CASE("casts give what their type holds") {
  Graph truth({any, 2});
  truth("CastLike", {"x", truth("Identity", {truth("Greater", {"x", truth.number(0)})})});
  check_equal(truth.outputs({-3, 0}), {1, 0});
  for (const auto& [code, expected] :
       {std::pair(2, Values{44, 255, 200}), std::pair(3, Values{44, -1, -56})}) {
    Graph narrow({any, 3});
    const std::string small = narrow("Cast", {narrow.integers({300, -1, 200})}, {{"to", whole(code)}});
    narrow("Add", {"x", narrow("Cast", {small}, {{"to", whole(1)}})});
    check_equal(narrow.outputs({0, 0, 0}), expected);
  }
}

TEST_CASE("operands are broadcast along any axes") {
  Graph graph({any, 2, 2, 2, 2});
  const std::string odd = graph("ReduceSum", {"x", graph.integers({1, 3})});
  graph("Pow", {odd, graph("ReduceMax", {"x"}, {{"axes", onnx::list({2, 4})}})});
  const Values x = Random(5).reals(16, 1, 2);
  Values expected(16);
  for (std::size_t i = 0; i < 16; ++i) {
    const std::size_t a = i & 5U;
    const std::size_t b = i & 10U;
    expected[i] =
        std::pow(x[a] + x[a + 2] + x[a + 8] + x[a + 10], std::max({x[b], x[b + 1], x[b + 4], x[b + 5]}));
  }
  check_each(graph.outputs(x), expected, 1e-6);
}

TEST_CASE("a scaler after a logarithm of the inputs is frozen") {
  Graph graph({any, 2});
  const std::string centred = graph("Sub", {graph("Log", {"x"}), graph.reals({2}, {1, 2})});
  graph("MatMul", {graph("Div", {centred, graph.reals({2}, {3, 4})}), graph.reals({2, 1}, {1, 1})});
  CHECK(outline(graph.network()) == "activation:log(x) scaling dense");
}

TEST_CASE("arithmetic before a floor is not rearranged, and a small shift is kept") {
  Values x;
  Values expected;
  for (int i = 0; i < 50; ++i) {
    x.insert(x.end(), 2, i);
    expected.insert(expected.end(), {7.0 * i + 5, 11.0 * i - 3});
  }
  for (const char* first : {"Identity", "Abs"}) {
    Graph graph({any, 2});
    graph("Floor", {graph("Add", {graph("Mul", {graph(first, {"x"}), graph.reals({2}, {7, 11})}),
                                  graph.reals({2}, {5, -3})})});
    check_equal(graph.outputs(x), expected);
    Graph padded({any, 2});
    padded("Log", {padded("Add", {padded("Mul", {padded(first, {"x"}), padded.reals({2}, {1, 0})}),
                                  padded.reals({2}, {1e-8, 1e-8})})});
    check_each(padded.outputs({0, 1}), {std::log(1e-8), std::log(1e-8)}, 1e-6);
  }
}

TEST_CASE("the slopes of a PRelu on the inputs are trained") {
  Graph graph({any, 2});
  graph("PRelu", {"x", graph.reals({2}, {0.1, 0.2})});
  CHECK(outline(graph.network()).find("scale_shift") != std::string::npos);
}
