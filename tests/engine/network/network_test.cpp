#include <numeric>

#include "support/networks.hpp"

using namespace support;
using Counts = std::vector<std::uint32_t>;

TEST_CASE("a network flattens input first, with the biases after each matrix") {
  Network network = Network::input(2).dense(3, "relu").dense(1, "linear", Bias::no).build();
  const FlatNetwork& flat = network.flat();
  CHECK(flat.layer_counts == Counts{2, 3, 1});
  CHECK(flat.layer_feed_counts == Counts{0, 2, 3});
  CHECK(flat.layer_index == Counts{0, 2, 5, 6});
  CHECK(flat.weight_index == Counts{0, 0, 9, 12});
  network.set_weights({1, 2, 3, 4, 5, 6, 10, 20, -100, 1, 100, 1000});
  const Evaluation result = Evaluator(network).evaluate({tensor({1, 2}, {1, 2})}, {.layer_values = true});
  check_equal(values(result.layer_values), {1, 2, 19, 32, 0, 3219});
}

TEST_CASE("branches record the layers that they read") {
  const FlatNetwork flat = Network::input(4)
                               .dense(4)
                               .add("input")
                               .name("sum")
                               .dense(2)
                               .name("left")
                               .from("sum")
                               .dense(3)
                               .concat("left")
                               .build()
                               .flat();
  CHECK(flat.layers[2].sources == std::vector<std::size_t>{1, 0});
  CHECK(flat.layers[5].sources == std::vector<std::size_t>{4, 3});
  CHECK(flat.layer_counts.back() == 5);
  CHECK(flat.layer_feed_counts[2] == 8);
}

TEST_CASE("starting weights depend on the seed alone, and have the right spread") {
  const NetworkBuilder builder = Network::input(200).dense(100, "relu", Bias::no);
  const Values weights = builder.build({.seed = 5}).flat().weights;
  CHECK(weights == builder.build({.seed = 5}).flat().weights);
  CHECK(weights != builder.build({.seed = 6}).flat().weights);
  check_each({std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0) / 20000}, {2.0 / 200},
             0.03);
}

TEST_CASE("an impossible network gets an error that names the layer") {
  const auto image = [] { return Network::input({4, 5, 5}); };
  check_error([] { Network::input(0); }, {"layer 0", "no values"});
  check_error([] { static_cast<void>(Network::input(3).build()); }, {"needs a layer"});
  check_error([] { Network::input(3).dense(2).dense(0); }, {"layer 2 (dense)", "at least 1"});
  check_error([] { Network::input(3).dense(2).add("input"); }, {"layer 2 (add)", "2 and 3"});
  check_error([] { Network::input(3).add("skip"); }, {"'skip'"});
  check_error([] { static_cast<void>(Network::input(3).dense(2).from("input").dense(1).build()); },
              {"layer 1", "leads nowhere"});
  check_error([] { static_cast<void>(Network::input(3).dense(2).name("a").dense(5).from("a").build()); },
              {"layer 2", "leads nowhere"});
  check_error([] { Network::input(3).dense(2, {"softmax", {{"t", 2}}}); }, {"parameter 't'"});
  check_error([] { Network::input(3).dropout(1); }, {"layer 1 (dropout)", "below 1"});
  check_error([] { Network::input(3).scaling({{0}, {1}}); }, {"layer 1 (scaling)", "3 channels"});
  check_error([] { Network::input(3).select({0, 3}); }, {"layer 1 (select)", "place 3", "0 to 2"});
  check_error([] { Network::input(3).select({}); }, {"layer 1 (select)", "no values"});
  check_error([] { Network::input(3).dense(2).formula("x * input"); }, {"layer 2 (formula)", "3 and 2"});
  check_error([] { Network::input(3).formula("x * y"); }, {"layer 1 (formula)", "unknown name 'y'"});
  check_error([] { Network::input(3).formula("2 * pi"); }, {"layer 1 (formula)", "any layer"});
  check_error([] { Network::input(3).formula({"x * input", {{"input", 2}}}); }, {"parameter 'input'"});
  check_error([&] { image().convolution(2, {.size = 6}); }, {"layer 1 (convolution)", "spans 6", "only 5"});
  check_error([&] { image().convolution(2, {.size = 3, .dilation = 3}); },
              {"layer 1 (convolution)", "spans 7"});
  check_error([&] { image().convolution(6, {.size = 3}, {}, 4); },
              {"layer 1 (convolution)", "4 groups", "6 filters"});
  check_error([&] { image().max_pool({2}).max_pool({2}).max_pool({2}); }, {"layer 3 (max_pool)", "spans 2"});
  check_error([&] { image().max_pool({.size = 2, .padding = Padding::all(2)}); },
              {"layer 1 (max_pool)", "only padding"});
  check_error([&] { image().average_pool({.size = 0}); }, {"layer 1 (average_pool)", "at least 1"});
  check_error([&] { image().max_pool({2}).concat("input"); }, {"layer 2 (concat)", "4x2x2 and 4x5x5"});
  check_error([] { line_network().set_weights({1}); }, {"2 weights", "1 were"});
  check_error([] { line_network().set_labels({.inputs = {"a", "b"}}); }, {"1 input names"});
}

TEST_CASE("a pool is refused exactly when one of its windows holds only padding") {
  Random random(9);
  for (int round = 0; round < 3000; ++round) {
    const std::size_t width = random.between(1, 4);
    const Window window{{1, random.between(1, 3)},
                        {1, random.between(1, 3)},
                        {.left = random.between(0, 7), .right = random.between(0, 7)},
                        {1, random.between(1, 6)}};
    const std::size_t reach = (window.size.width - 1) * window.dilation.width + 1;
    const std::size_t length = window.padding.left + width + window.padding.right;
    if (reach > length) continue;
    bool all_touch = true;
    for (std::size_t start = 0; start + reach <= length; start += window.stride.width) {
      bool touches = false;
      for (std::size_t at = start; at < start + reach; at += window.dilation.width)
        touches = touches || (at >= window.padding.left && at < window.padding.left + width);
      all_touch = all_touch && touches;
    }
    const auto pool = [&] { Network::input({1, 1, width}).max_pool(window); };
    all_touch ? pool() : check_error(pool, {"only padding"});
  }
}

TEST_CASE("sizes past the limits are refused before any memory is taken") {
  constexpr std::size_t huge = std::size_t{1} << 62;
  check_error([] { Network::input({huge, 4, 4}); }, {"more than"});
  check_error([] { Network::input(2).dense(huge); }, {"layer 1", "more than"});
  check_error([] { static_cast<void>(Network::input(1 << 20).dense(1 << 20).build()); },
              {"layer 1", "weights"});
  check_error([] { Network::input({1, 4, 4}).convolution(1, {.size = 3, .padding = Padding::all(huge)}); },
              {"layer 1", "limited"});
  check_error(
      [] {
        NetworkBuilder builder = Network::input(1);
        for (int layer = 0; layer < 5000; ++layer) builder.flatten();
      },
      {"at most 4096 layers"});
}

TEST_CASE("a weight or an unknown that float32 cannot hold is refused, and the network stays") {
  Network wide = Network::input(1).dense(1).build({.precision = DType::f64});
  wide.set_weights({0.1, -1e50});
  check_error([&] { wide.set_precision(DType::f32); }, {"-1e+50", "float32"});
  CHECK(wide.precision() == DType::f64);
  CHECK(wide.flat().weights == Values{0.1, -1e50});
  check_error([&] { static_cast<void>(wide.up_to(1).build({.precision = DType::f32})); }, {"float32"});

  // The largest float32 is often printed a little too large, and an infinite weight is one by choice.
  wide.set_weights({3.4028235e38, -infinity});
  Network narrow = wide;
  narrow.set_precision(DType::f32);
  const Values rounded{std::numeric_limits<float>::max(), -infinity};
  check_error([&] { narrow.set_weights({1, 1e39}); }, {"1e+39", "float32"});
  CHECK(narrow.flat().weights == rounded);

  wide.set_unknowns({{"k", 1e50}});
  check_error([&] { wide.set_precision(DType::f32); }, {"'k'", "float32"});
  check_error([&] { narrow.set_unknowns({{"k", 1e50}}); }, {"'k'", "float32"});
  check_error([&] { Trainer(narrow, {.unknowns = {{"k", 1e50}}}); }, {"'k'", "float32"});
}
