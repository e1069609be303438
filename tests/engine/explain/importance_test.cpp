// Permutation importance, against closed forms and against trying every pair of rows.
#include <cmath>

#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

Network weighted_sum(const Values& factors) {
  Network network = Network::input(factors.size()).dense(1, {}, Bias::no).build({DType::f64});
  network.set_weights(factors);
  return network;
}

Importance importance_of(const Network& network, const Tensor& inputs, const Tensor& targets,
                         std::size_t block = 1000, std::uint64_t seed = 1) {
  PermutationImportance importance(Evaluator(network, Device::host()), seed);
  for (std::size_t first = 0; first < inputs.rows(); first += block) {
    const Range rows{first, std::min(block, inputs.rows() - first)};
    importance.add(inputs.view(rows), targets.view(rows));
  }
  return importance.measure();
}

}  // namespace

TEST_CASE("importance for classes is the mean over every pair of rows, with a column's inputs together") {
  constexpr std::size_t rows = 12;
  Network network = Network::input(4).dense(5, "tanh").dense(3, "softmax").build({DType::f64});
  network.set_labels({.inputs = {"size", "town", "town", "town"}, .categories = {"", "Ely", "York", "Bath"}});
  Random random(3);
  Values x;
  Values classes;
  std::vector<std::int64_t> offsets{0};
  std::vector<std::int32_t> columns;
  Values non_zeros;
  for (std::size_t row = 0; row < rows; ++row) {
    const double size = row % 4 == 0 ? random.reals(1, -3, 3)[0] : 0;
    const std::size_t town = random.between(1, 3);
    for (std::size_t input = 0; input < 4; ++input) {
      x.push_back(input == 0 ? size : input == town ? 1 : 0);
      if (x.back() == 0) continue;
      columns.push_back(static_cast<std::int32_t>(input));
      non_zeros.push_back(x.back());
    }
    offsets.push_back(std::ssize(columns));
    classes.push_back(static_cast<double>(random.between(0, 2)));
  }
  const Evaluator evaluator(network, Device::host());
  // The log loss and the accuracy when each row takes these inputs from each other row.
  const auto scores = [&](Range inputs) {
    Values mean(2);
    for (std::size_t pair = 0; pair < rows * rows; ++pair) {
      const std::size_t row = pair / rows;
      const std::size_t donor = pair % rows;
      if (row == donor) continue;
      Values own(x.data() + 4 * row, x.data() + 4 * row + 4);
      std::copy_n(x.data() + 4 * donor + inputs.start, inputs.count, own.data() + inputs.start);
      Values outputs(3);
      evaluator.run(own, outputs);
      const double given = outputs[static_cast<std::size_t>(classes[row])];
      mean[0] -= std::log(given) / (rows * (rows - 1));
      mean[1] += given == std::ranges::max(outputs) ? 1.0 / (rows * (rows - 1)) : 0;
    }
    return mean;
  };
  const Values before = scores({0, 0});
  for (const Tensor& inputs :
       {tensor(x, {rows, 4}, DType::f64), Tensor::sparse({4, offsets, columns}, non_zeros)}) {
    const Importance found = importance_of(network, inputs, tensor(classes, {rows, 1}), 5);
    REQUIRE(found.columns.size() == 2);
    CHECK(found.columns[0].log_loss_rise > found.columns[1].log_loss_rise);
    for (const ColumnImportance& own : found.columns) {
      const Values after = scores(own.name == "size" ? Range{0, 1} : Range{1, 3});
      check_close({own.log_loss_rise.value_or(0), own.accuracy_fall.value_or(0)},
                  {after[0] - before[0], before[1] - after[1]}, 1e-12);
      CHECK(!own.r2_fall);
    }
  }
  const Tensor two = tensor(Values(8), {2, 4});
  check_error([&] { importance_of(network, two, tensor({0, 3}, {2, 1})); }, {"classes from 0 to 2"});
  check_error([&] { importance_of(network, two.view({0, 1}), tensor({0}, {1, 1})); }, {"at least 2 rows"});
}

TEST_CASE("importance samples a long table by its seed, whatever the blocks") {
  constexpr std::size_t rows = 110'000;
  const Network network = weighted_sum({1, 0, 3});
  const Tensor x = tensor(Random(5).reals(3 * rows, -1, 1), {rows, 3}, DType::f64);
  const Tensor y = Evaluator(network, Device::host()).run(x);
  const auto falls = [&](std::size_t block, std::uint64_t seed) {
    const Importance found = importance_of(network, x, y, block, seed);
    CHECK(found.rows == 100'000);
    Values figures;
    for (const ColumnImportance& own : found.columns) figures.push_back(own.r2_fall.value_or(support::nan));
    return figures;
  };
  // A permutation adds twice the column's share of the variance.
  const Values found = falls(rows, 1);
  check_each(found, {2 * 0.9, 2 * 0.1, 0}, 0.02);
  CHECK(falls(7000, 1) == found);
  CHECK(falls(rows, 2) != found);
}

TEST_CASE("score lists each column's importance") {
  const Shell shell;
  save(weighted_sum({0, 2}), shell / "model");
  // The outputs are exact. The six pairs of rows have squared errors of 4, 4, 4, 4, 16 and 16, against a
  // variance of 8 / 3.
  shell.write("rows.csv", "a,b,y\n5,0,0\n7,1,2\n6,2,4\n");
  const nlohmann::json columns = shell.report("score model rows.csv --importance")["importance"]["columns"];
  CHECK(columns[0]["column"] == "b");
  check_each({columns[0]["r2_fall"], columns[1]["r2_fall"]}, {3, 0}, 1e-12);
  CHECK(has(shell.flatnet("score model rows.csv --importance"), "3.0000"));
}
