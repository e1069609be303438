// Running sums, sorting, triangles, remainders and norms along an axis, as imported from ONNX.
#include <cmath>
#include <numeric>

#include "support/onnx_graph.hpp"

using namespace support;

namespace {

std::size_t layers_of_kind(const Network& network, LayerKind kind) {
  return static_cast<std::size_t>(std::ranges::count(network.flat().layers, kind, &Layer::kind));
}

Graph top_k_graph(std::size_t length, std::size_t k, bool largest) {
  Graph graph = one_node({any, static_cast<std::int64_t>(length)}, "TopK",
                         {{"largest", whole(largest ? 1 : 0)}}, {static_cast<double>(k)});
  graph.model.nodes[0].outputs.emplace_back("places");
  graph.model.outputs.push_back({"places", Type::integer});
  return graph;
}

}  // namespace

TEST_CASE("CumSum runs in either direction, with or without each element") {
  for (const std::int64_t length : {1, 2, 3, 6, 13}) {
    Values x(static_cast<std::size_t>(length));
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::exp2(i);
    for (const int form : {0, 1, 2, 3}) {
      const bool exclusive = form % 2 == 1;
      const bool reverse = form >= 2;
      Values expected(x.size());
      for (std::size_t i = 0; i < x.size(); ++i) {
        for (std::size_t j = 0; j < x.size(); ++j)
          expected[i] += (i == j ? !exclusive : (j > i) == reverse) ? x[j] : 0;
      }
      const onnx::Attributes how{{"exclusive", whole(exclusive ? 1 : 0)},
                                 {"reverse", whole(reverse ? 1 : 0)}};
      check_equal(one_node({any, length}, "CumSum", how, {-1}).outputs(x), expected);
      Graph folded({any, length});
      folded("Add", {"x", folded("CumSum", {folded.reals({x.size()}, x), folded.integers({0})}, how)});
      check_equal(folded.outputs(Values(x.size())), expected);
    }
  }
  check_equal(one_node({any, 4}, "CumSum", {}, {1}).outputs({1, infinity, support::nan, 2}),
              {1, infinity, support::nan, support::nan});
  check_equal(one_node({any, 3}, "CumProd", {{"exclusive", whole(1)}}, {1}).outputs({2, 3, 4}), {1, 2, 6});
  one_node({any, 3}, "CumSum", {}, {0}).check_declined({"CumSum", "mixes rows"});
}

TEST_CASE("a running sum of whole numbers is exact or NaN") {
  Graph graph({any, 3}, Type::integer);
  graph("CumSum", {"x", graph.integers({1})});
  check_equal(graph.outputs({1, 2, 3, 0x1p24 - 1, 2, -0x1p23}),
              {1, 3, 6, 0x1p24 - 1, support::nan, support::nan});
}

TEST_CASE("TopK agrees with a stable sort, in which NaN is the largest") {
  Random random(41);
  for (const auto& [length, k] :
       {std::pair<std::size_t, std::size_t>{1, 1}, {2, 2}, {5, 1}, {7, 7}, {16, 4}, {37, 5}}) {
    for (const bool largest : {false, true}) {
      Values rows;
      Values expected;
      for (int row = 0; row < 20; ++row) {
        Values x(length);
        for (double& each : x)
          each = random.pick<double>({-2, -1, 0, 0.5, 1, 3, 4, 9, infinity, -infinity, support::nan});
        std::vector<std::size_t> order(length);
        std::iota(order.begin(), order.end(), 0);
        const auto rank = [&](std::size_t i) {
          return std::isnan(x[i]) ? 100 : std::clamp(x[i], -99.0, 99.0);
        };
        std::ranges::sort(order, {},
                          [&](std::size_t i) { return std::pair(largest ? -rank(i) : rank(i), i); });
        order.resize(k);
        for (const std::size_t i : order) expected.push_back(x[i]);
        expected.insert(expected.end(), order.begin(), order.end());
        rows.insert(rows.end(), x.begin(), x.end());
      }
      check_equal(top_k_graph(length, k, largest).outputs(rows), expected);
    }
  }
  // Of equal values, only the one that is taken gets the derivative.
  const Evaluator best(one_node({any, 3}, "TopK", {}, {1}).network(), Device::host());
  check_equal(values(best.jacobian(tensor({1, 4, 4}, {1, 3}))), {0, 1, 0});
  // Infinities of both signs among values that were looked up are no sign of an index out of range.
  Graph found({any, 2});
  const std::string places = found("Cast", {found("Greater", {"x", found.number(0)})}, {{"to", whole(7)}});
  found("TopK", {found("GatherElements", {"x", places}, {{"axis", whole(1)}}), found.integers({1})});
  check_equal(found.outputs({-infinity, infinity}), {infinity});
  top_k_graph(3, 4, true).check_declined({"TopK", "from 1 to 3"});
}

TEST_CASE("the work of CumSum and TopK is proportional to the axis") {
  for (const char* op : {"CumSum", "TopK"}) {
    const auto work = [&](std::int64_t length) {
      return one_node({any, length}, op, {}, {op == std::string("TopK") ? 5.0 : 1.0})
          .network()
          .flat()
          .layer_index.back();
    };
    CHECK(work(4096) < 17 * work(256));
  }
}

TEST_CASE("Trilu clears the other side, whatever is there") {
  const Values x{1, support::nan, infinity, 4, 5, 6};
  check_equal(one_node({any, 2, 3}, "Trilu", {{"upper", whole(0)}}).outputs(x), {1, 0, 0, 4, 5, 0});
  check_equal(one_node({any, 2, 3}, "Trilu", {}, {1}).outputs(x), {0, support::nan, infinity, 0, 0, 6});
  Graph mask({any, 2, 2});
  mask("Add", {"x", mask("Trilu", {mask.reals({2, 2}, Values(4, -infinity)), mask.integers({1})})});
  check_equal(mask.outputs({1, 2, 3, 4}), {1, -infinity, 3, 4});
  one_node({any, 3}, "Trilu").check_declined({"Trilu", "mixes rows"});
}

TEST_CASE("a remainder of reals is exact, with the sign that fmod chooses") {
  const auto remainders = [](double divisor, double fmod, const Values& x) {
    Graph graph({any, 1});
    graph("Mod", {"x", graph.number(divisor)}, {{"fmod", whole(fmod)}});
    return graph.outputs(x);
  };
  check_equal(remainders(0.1F, 1, {1, -1, 1e10F}),
              {std::fmod(1.0F, 0.1F), std::fmod(-1.0F, 0.1F), std::fmod(1e10F, 0.1F)});
  check_equal(remainders(2, 0, {5.5, -5.5, -4, infinity}), {1.5, 0.5, 0, support::nan});
  check_equal(remainders(-2, 0, {5.5, -5.5, 4}), {-0.5, -1.5, 0});
}

TEST_CASE("a slice may end at the tensor's size, as in torch.roll") {
  const auto sliced_at = [](const char* op) {
    Graph graph({any, 3});
    std::string end = graph(op, {"x"});
    end = op == std::string("Size") ? graph("Reshape", {end, graph.integers({-1})})
                                    : graph("Gather", {end, graph.integers({0})});
    graph("Slice", {"x", graph.integers({1}), end, graph.integers({1})});
    return graph;
  };
  check_equal(sliced_at("Size").outputs({1, 2, 3, 4, 5, 6}), {2, 3, 5, 6});
  sliced_at("Shape").check_declined({"Slice", "count of rows"});
}

TEST_CASE("FeatureVectorizer cuts and fills its inputs, and Normalizer divides by the largest value") {
  Graph graph({any, 3});
  graph.model.inputs.push_back({"y", Type::f32, {any, 1}});
  const std::string joined =
      graph("FeatureVectorizer", {"x", "y"}, {{"inputdimensions", onnx::list({2, 2})}});
  check_equal(graph.outputs({1, -8, 3, 4}), {1, -8, 4, 0});
  graph("Normalizer", {joined}, {{"norm", onnx::text("MAX")}});
  check_equal(graph.outputs({1, -8, 3, 4, -1, -2, 3, 0}), {0.25, -2, 1, 0, -1, -2, 0, 0});
}

TEST_CASE("a norm of each token becomes one layer, with the file's weights") {
  for (const LayerKind kind : {LayerKind::layer_norm, LayerKind::rms_norm}) {
    const bool centres = kind == LayerKind::layer_norm;
    Graph graph({any, 3, 2});
    std::vector<std::string> operands{"x", graph.reals({2}, {2, 3})};
    if (centres) operands.push_back(graph.reals({2}, {10, 20}));
    graph(centres ? "LayerNormalization" : "RMSNormalization", operands,
          {{"epsilon", onnx::scalar(1e-12, Type::f32)}});
    const Network network = graph.network();
    CHECK(layers_of_kind(network, kind) == 1);
    CHECK(network.flat().weights == (centres ? Values{2, 3, 10, 20} : Values{2, 3}));
    CHECK(network.origin().notes.empty());
    CHECK(network.named_weights().at(0).values == Values{2, 3});
    check_each(graph.outputs({1, 7, 7, -1, -7, -1}),
               centres ? Values{8, 23, 12, 17, 8, 23} : Values{0.4, 4.2, 2.8, -0.6, -2.8, -0.6}, 1e-6);
  }
}
