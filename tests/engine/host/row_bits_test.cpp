// On the host a row has the same bits whatever its batch, its place, its neighbours and the threads. Each of
// those can change the kernel that gets the row, so these networks reach every kernel that adds up terms.
#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "support/lookups.hpp"
#include "train/validator.hpp"

using namespace support;

namespace {

/// They fill a tile of every width, with some left over.
constexpr std::size_t swept_rows = 123;

using RowResults = std::function<Tensor(Range rows)>;

/// Unlike `==`, it tells 0 from -0. Any NaN is as good as another.
void check_same_bits(const Values& actual, std::span<const double> expected) {
  REQUIRE(actual.size() == expected.size());
  const auto is_same = [](double a, double b) {
    return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b) ||
           (std::isnan(a) && std::isnan(b));
  };
  CHECK((std::memcmp(actual.data(), expected.data(), expected.size_bytes()) == 0 ||
         std::ranges::equal(actual, expected, is_same)));
}

/// Batches of many sizes, from anywhere among the rows and on any threads, give their part of `whole`.
void check_batches(const Values& whole, std::size_t rows, const RowResults& results, Random& random) {
  const std::size_t width = whole.size() / rows;
  for (const std::size_t size : {1, 2, 3, 5, 9, 20, 50}) {
    const std::size_t count = std::min(size, rows);
    const Range part{random.between(0, rows - count), count};
    const ThreadLimit limit(random.between(1, 3));
    INFO(part.count, " rows from row ", part.start);
    check_same_bits(values(results(part)), std::span(whole).subspan(part.start * width, part.count * width));
  }
}

/// The same against one batch of all the rows.
void check_batches(std::size_t rows, const RowResults& results, Random& random) {
  check_batches(values(results({0, rows})), rows, results, random);
}

/// Sums and maxima of `length` terms: fewer than a vector's, or more than a block of the interpreter has.
std::vector<NetworkBuilder> networks_that_reduce(std::size_t length) {
  return {Network::input(length).layer_norm().dense(4), Network::input(length).softmax().dense(2).rms_norm(),
          Network::input(3).dense(length, "tanh").layer_norm().dense(5).log_softmax(),
          Network::input({3, 1, length}).softmax(Axis::width).dense(2),
          Network::input({length, 1, 3}).scale_shift().softmax(Axis::channels).dense(2)};
}

std::vector<Problem> swept_problems(DType type, Random& random) {
  std::vector<NetworkBuilder> builders;
  for (const auto& [low, high] : {std::pair(4, 16), {17, 70}, {257, 600}}) {
    for (std::size_t kind = 0; kind < networks_that_reduce(1).size(); ++kind)
      builders.push_back(networks_that_reduce(random.between(low, high))[kind]);
  }
  // Products that take several passes, with a row in each lane and without.
  builders.push_back(Network::input(random.between(1025, 2200)).dense(5, "gelu").dense(2));
  builders.push_back(Network::input(2).dense(random.between(1025, 1200), "relu").dense(3, "tanh"));
  std::vector<Problem> problems;
  problems.reserve(builders.size());
  for (const NetworkBuilder& builder : builders)
    problems.push_back(make_problem(builder, Loss::mean_squared, type, swept_rows, random));
  const auto seed = static_cast<unsigned>(random.between(0, 1000));
  problems.push_back(random_dense_problem(seed, Loss::cross_entropy, type, swept_rows));
  problems.push_back(random_dense_problem(seed + 1, Loss::huber, type, swept_rows));
  problems.push_back(tangled(random.between(2, 9), random.between(2, 9), type, swept_rows));
  problems.push_back(encodings_problem(type, swept_rows));
  // Winograd's transforms, and then a mean over more pixels than a plain sum takes.
  NetworkBuilder image = Network::input({1, 17, 18}).convolution(16, {.size = 1}, "relu");
  image.convolution(16, {.size = 3, .padding = Padding::same()}).layer_norm().global_average_pool().dense(2);
  problems.push_back(make_problem(image, Loss::mean_squared, type, 4, random));
  NetworkBuilder series = Network::input({2, 1, 70}).convolution(3, {.size = {1, 5}}, "elu");
  series.max_pool({.size = {1, 2}}).softmax(Axis::width).dense(3);
  problems.push_back(make_problem(series, Loss::mean_squared, type, 60, random));
  return problems;
}

void check_outputs_keep_bits(const Problem& problem, Random& random) {
  const Network& network = problem.network;
  const Tensor inputs = problem.dataset().inputs;
  const Evaluator evaluator(network, Device::host());
  const Values whole = values(evaluator.run(inputs));
  check_batches(whole, problem.rows(), [&](Range rows) { return evaluator.run(inputs.view(rows)); }, random);

  // `flatnet tune` keeps a schedule for each count of threads, so the schedules must agree too.
  const ChosenThreads others(2);
  for (const Schedule& schedule : {Schedule{.path = Path::layered}, {.lanes = Lanes::rows}, {.tile_rows = 7}})
    check_same_bits(values(Evaluator(network, Device::host(), schedule).run(inputs)), whole);
}

void check_derivatives_keep_bits(const Problem& problem, Random& random) {
  const Dataset data = problem.dataset();
  const Evaluator evaluator(problem.network, Device::host());
  const RowResults pulled = [&](Range rows) {
    return evaluator.run_with_vjp(data.inputs.view(rows), data.targets.view(rows)).derivatives;
  };
  check_batches(problem.rows(), pulled, random);
  if (problem.network.inputs() * problem.network.outputs() > 300) return;
  check_batches(
      problem.rows(), [&](Range rows) { return evaluator.jacobian(data.inputs.view(rows)); }, random);
}

}  // namespace

TEST_CASE("a row's outputs have the same bits in any batch and on any threads of the host") {
  const ChosenThreads threads(3);
  Random random(1);
  for_each_instruction_set([&] {
    for (const DType type : {DType::f32, DType::f64}) {
      for (const Problem& problem : swept_problems(type, random)) {
        INFO(problem.network.summary());
        const Tensor row = problem.dataset().inputs.view({0, 1});
        check_close(values(Evaluator(problem.network, Device::host()).run(row)),
                    oracle::outputs(problem.network.flat(), values(row)), tolerance(type));
        check_outputs_keep_bits(problem, random);
      }
    }
  });
}

TEST_CASE("a row's derivatives have the same bits in any batch and on any threads of the host") {
  const ChosenThreads threads(3);
  Random random(2);
  for_each_instruction_set([&] {
    for (const DType type : {DType::f32, DType::f64}) {
      for (const Problem& problem : swept_problems(type, random)) {
        INFO(problem.network.summary());
        check_derivatives_keep_bits(problem, random);
      }
    }
  });
}

TEST_CASE("a row keeps its bits on the host where a power keeps some steps from being generated") {
  Random random(6);
  for_each_instruction_set([&] {
    NetworkBuilder builder = Network::input(1100).dense(random.between(17, 40), "abs(x) ^ 1.5");
    builder.layer_norm().activation("abs(x) ^ 1.5").softmax().dense(2);
    for (const DType type : {DType::f32, DType::f64}) {
      const Problem problem = make_problem(builder, Loss::mean_squared, type, swept_rows, random);
      check_outputs_keep_bits(problem, random);
      check_derivatives_keep_bits(problem, random);
    }
  });
}

TEST_CASE(
    "a few rows of wide layers keep their bits where the threads share the weights and zeros are left out") {
  const ChosenThreads threads(3);
  Random random(7);
  NetworkBuilder image = Network::input({3, 24, 24}).convolution(9, {.size = 4, .stride = 2}, "relu");
  const std::vector<NetworkBuilder> builders{
      perceptron({1100, 139, 301, 5}), perceptron({7, 403, 397, 3}, "elu"),
      perceptron({20, 130, 1300}).layer_norm().softmax(), image.dense(200, "relu").dense(2)};
  for_each_instruction_set([&] {
    for (const NetworkBuilder& builder : builders) {
      const DType type = random.chance(0.3) ? DType::f64 : DType::f32;
      const Problem problem = make_problem(builder, Loss::mean_squared, type, 50, random);
      INFO(problem.network.summary());
      const Values first = values(problem.dataset().inputs.view({0, 1}));
      Values outputs(problem.network.outputs());
      RowEvaluator(problem.network).run(std::span(first), std::span(outputs));
      check_close(outputs, oracle::outputs(problem.network.flat(), first), tolerance(type));
      check_outputs_keep_bits(problem, random);
    }
  });
}

TEST_CASE("a zero input still meets an infinite weight, and still turns a bias of -0 into 0") {
  Network network = perceptron({300, 300, 1}).build();
  const Tensor zeros = Tensor::zeros({40, 300});
  for (const double special : {support::infinity, 1.0}) {
    Values weights(network.flat().weights.size(), 0.5);
    std::fill_n(weights.begin() + 300L * 300, 300, -0.0);
    weights[1234] = special;
    network.set_weights(weights);
    const Evaluator evaluator(network, Device::host());
    const Values one = values(evaluator.evaluate({zeros}, {{0, 1}, true}).layer_values);
    CHECK(std::isnan(one.back()) == std::isinf(special));
    CHECK_FALSE(std::signbit(one[300]));
    check_same_bits(one, values(evaluator.evaluate({zeros}, {{}, true}).layer_values.view({0, 1})));
  }
}

TEST_CASE("a brief call has the same bits while the host tries it with other threads and without") {
  const ChosenThreads threads(2);
  Random random(8);
  const Problem problem =
      make_problem(perceptron({30, 400, 400, 2}), Loss::mean_squared, DType::f32, 3, random);
  const Evaluator evaluator(problem.network, Device::host());
  const Tensor inputs = problem.dataset().inputs;
  const Values first = values(evaluator.run(inputs));
  check_close(first, oracle::outputs(problem.network.flat(), problem.inputs), tolerance(DType::f32));
  for (std::size_t call = 0; call < 8; ++call) check_same_bits(values(evaluator.run(inputs)), first);
}

TEST_CASE("a row's formulas, loss, layer values, sparse form and strided form keep their bits on the host") {
  const ChosenThreads threads(3);
  Random random(3);
  for_each_instruction_set([&] {
    for (const DType type : {DType::f32, DType::f64}) {
      NetworkBuilder builder = Network::input(2).dense(random.between(17, 40), "tanh").layer_norm();
      Problem problem =
          make_problem(builder.dense(11, "softmax"), Loss::cross_entropy, type, swept_rows, random);
      Network& network = problem.network;
      Labels labels{.inputs = {"x", "y"}};
      for (std::size_t k = 0; k < 11; ++k) labels.targets.push_back(fmt::format("u{}", k));
      network.set_labels(labels);
      const Dataset data = problem.dataset();
      const Evaluator evaluator(network, Device::host());
      const std::string laplacian = "d(u3, x, x) + d(u3, y, y)";
      check_batches(
          swept_rows, [&](Range rows) { return evaluator.evaluate({laplacian}, {data.inputs.view(rows)}); },
          random);
      check_batches(
          swept_rows, [&](Range rows) { return evaluator.evaluate(data, {rows, true}).layer_values; },
          random);
      check_batches(
          swept_rows, [&](Range rows) { return evaluator.evaluate(data, {rows}).row_errors; }, random);

      const RowResults backwards = [&](Range rows) {
        Values outputs(rows.count * 11);
        Strided from = Strided::over(&problem.inputs[2 * (rows.start + rows.count - 1)], rows.count, 2);
        Strided to = Strided::over(&outputs[outputs.size() - 11], rows.count, 11);
        for (Strided* array : {&from, &to}) array->strides[0] *= -1;
        evaluator.run_strided(from, to);
        return tensor(outputs, {rows.count, 11}, type);
      };
      check_batches(values(evaluator.run(data.inputs)), swept_rows, backwards, random);

      // The validation loss is the mean of the rows' own, which are added in order.
      const Tensor weights = tensor(network.flat().weights, {1, network.flat().weights.size()}, type);
      Validator validator(network.flat(), problem.options(), Device::host(), data);
      const auto loss_of = [&](Range rows) {
        validator.attach({data.inputs.view(rows), data.targets.view(rows)}, {});
        return validator.measure(weights.matrix()).loss;
      };
      double sum = 0;
      for (std::size_t row = 0; row < swept_rows; ++row) sum += loss_of({row, 1});
      CHECK(loss_of({0, swept_rows}) == sum / swept_rows);

      problem = sparse_problem(1100, 21, type, 60);
      const Tensor sparse = sparse_dataset(problem).inputs;
      const Evaluator of_sparse(problem.network, Device::host());
      check_batches(60, [&](Range rows) { return of_sparse.run(sparse.view(rows)); }, random);
    }
  });
}

TEST_CASE("a row keeps its bits in a population on the host, and so do the members' mean and spread") {
  const ChosenThreads threads(3);
  Random random(4);
  for_each_instruction_set([&] {
    for (const DType type : {DType::f32, DType::f64}) {
      const NetworkBuilder builder =
          Network::input(5).dense(random.between(17, 40), "silu").layer_norm().dense(1);
      std::vector<Network> members;
      members.reserve(40);
      for (std::uint64_t seed = 0; seed < 40; ++seed) members.push_back(builder.build({type, seed}));
      const Population population(members, Device::host());
      const Tensor inputs = tensor(random.reals(swept_rows * 5), {swept_rows, 5}, type);
      const RowResults of_second = [&](Range rows) {
        return population.run(inputs.view(rows)).view({rows.count, rows.count});
      };
      check_batches(values(Evaluator(members[1], Device::host()).run(inputs)), swept_rows, of_second, random);
      const Prediction whole = population.predict(inputs);
      for (std::size_t row = 0; row < 20; ++row) {
        const Prediction own = population.predict(inputs.view({row, 1}));
        check_same_bits(values(own.mean), values(whole.mean.view({row, 1})));
        check_same_bits(values(own.spread), values(whole.spread.view({row, 1})));
      }
    }
  });
}

TEST_CASE(
    "the sign of a sum or a maximum of zeros does not depend on the batch or the neighbours on the host") {
  Random random(5);
  for_each_instruction_set([&] {
    for (const std::size_t length : {5, 37, 300}) {
      // The rows are in turn all -0, zeros of both signs, and NaN.
      Values cells(swept_rows * length);
      for (std::size_t i = 0; i < cells.size(); ++i)
        cells[i] = std::array{-0.0, random.chance(0.5) ? 0.0 : -0.0, support::nan}[i / length % 3];
      const Tensor inputs = tensor(cells, {swept_rows, length});
      for (const Reduce how : {Reduce::sum, Reduce::max}) {
        const Evaluator evaluator(Network::input(length).reduce(how).build(), Device::host());
        check_batches(swept_rows, [&](Range rows) { return evaluator.run(inputs.view(rows)); }, random);
      }
    }
  });
}
