// Weights, clipping, validation, early stopping and interruption.
#include <cmath>
#include <numeric>

#include "dataset/split.hpp"
#include "support/networks.hpp"

using namespace support;

namespace {

Problem problem_with(Loss loss, DType type, std::size_t rows, double dropout = 0) {
  Random random(11);
  NetworkBuilder builder = Network::input(3);
  builder.scaling({{1, 2, 3}, {0.5, 0.25, 0.5}}).dense(19, "tanh").dropout(dropout);
  if (loss == Loss::cross_entropy) builder.dense(3, "softmax");
  if (loss == Loss::binary_cross_entropy) builder.dense(1, "sigmoid");
  if (loss == Loss::mean_squared || loss == Loss::huber) builder.dense(2).scaling({{1, -1}, {3, 0.5}});
  return make_problem(builder, loss, type, rows, random);
}

/// Each row as many times as its count says.
Values repeated(const Values& all, const Values& counts) {
  const std::size_t width = all.size() / counts.size();
  Values rows;
  for (std::size_t row = 0; row < counts.size(); ++row) {
    const auto own = std::span(all).subspan(row * width, width);
    for (int time = 0; time < counts[row]; ++time) rows.insert(rows.end(), own.begin(), own.end());
  }
  return rows;
}

Values counts_for(std::size_t rows) {
  Values counts(rows);
  for (std::size_t row = 0; row < rows; ++row) counts[row] = static_cast<double>(row % 4);
  return counts;
}

Values losses_of(const std::vector<EpochRecord>& history) {
  Values all;
  for (const EpochRecord& record : history)
    all.insert(all.end(), {static_cast<double>(record.epoch), record.loss, record.validation_loss});
  return all;
}

}  // namespace

TEST_CASE("a row of weight n counts as n rows") {
  for (const Loss loss : {Loss::mean_squared, Loss::huber, Loss::cross_entropy, Loss::binary_cross_entropy}) {
    const Problem problem = problem_with(loss, DType::f32, 23);
    const Values counts = counts_for(23);
    const oracle::Gradient expected =
        oracle::gradient(problem.network.flat(), problem.objective, repeated(problem.inputs, counts),
                         repeated(problem.targets, counts));
    Dataset data = problem.dataset();
    data.weights = ops::multiply(tensor(counts, {23, 1}), 250);
    for (const Way& way : {host_ways()[0], table_ways()[0]}) {
      INFO(way.name);
      TrainOptions options = problem.options(way.schedule);
      options.batch = full_batch;
      Trainer trainer(problem.network, options, way.device);
      check_by_layer(problem.network.flat(), trainer.gradient(data).weights, expected.weights,
                     tolerance(DType::f32));
      check_close({trainer.fit(data, {.epochs = 1}).loss}, {expected.reported_loss}, tolerance(DType::f32));
    }
  }
}

TEST_CASE("a trainer keeps its state when the data gains or loses weights") {
  const Problem problem = problem_with(Loss::mean_squared, DType::f64, 23);
  Dataset even = problem.dataset();
  even.weights = tensor(Values(23, 3), {23, 1});
  Trainer plain(problem.network, {.batch = 5}, Device::host());
  Trainer mixed(problem.network, {.batch = 5}, Device::host());
  plain.fit(problem.dataset(), {.epochs = 3});
  for (const Dataset& data : {problem.dataset(), even, problem.dataset()}) mixed.fit(data, {.epochs = 1});
  check_close(mixed.network().flat().weights, plain.network().flat().weights, tolerance(DType::f64));
}

TEST_CASE("class weights move a prediction to the weighted share of its class") {
  // With no input to go by, one row of class 1 at weight 6 among three of class 0 gives 6 / 9.
  const Tensor inputs = Tensor::zeros({4, 1});
  const TrainOptions options{.optimizer = IRprop{}, .class_weights = {1, 6}};
  Trainer two(Network::input(1).dense(2, "softmax").build(), options, Device::host());
  two.fit({inputs, tensor({1, 0, 1, 0, 1, 0, 0, 1}, {4, 2})}, {.epochs = 60});
  check_each(run(Evaluator(two.network()), {0}), {1.0 / 3, 2.0 / 3}, 1e-3);
  Trainer one(line_network(0, 0, "sigmoid"), options, Device::host());
  one.fit({inputs, tensor({0, 0, 0, 1}, {4, 1}), tensor({4, 4, 4, 1}, {4, 1})}, {.epochs = 60});
  check_each(run(Evaluator(one.network()), {0}), {6.0 / 18}, 1e-3);
}

TEST_CASE("clipping scales a long gradient to the norm, and leaves a short one") {
  const Problem problem = problem_with(Loss::mean_squared, DType::f32, 500);
  const Values start = problem.network.flat().weights;
  const Values gradient =
      oracle::gradient(problem.network.flat(), problem.objective, problem.inputs, problem.targets).weights;
  const double norm = std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
  std::vector<Way> ways = host_ways();
  for (const Way& way : table_ways()) ways.push_back(way);
  for (const Way& way : ways) {
    for (const double share : {0.25, 2.0}) {
      INFO(way.name, ", share ", share);
      Values expected = start;
      for (std::size_t i = 0; i < start.size(); ++i) expected[i] -= std::min(share, 1.0) * gradient[i];
      Trainer trainer(
          problem.network,
          {.optimizer = Sgd{1, 0}, .batch = full_batch, .schedule = way.schedule, .clip_norm = share * norm},
          way.device);
      trainer.fit(problem.dataset(), {.epochs = 1});
      check_close(trainer.network().flat().weights, expected, tolerance(DType::f32));
    }
    // The gradient is 2e24 for the weight and 2e12 for the bias, and the first square overflows.
    Trainer huge(line_network(1, 0), {.optimizer = Sgd{0.25, 0}, .schedule = way.schedule, .clip_norm = 1},
                 way.device);
    huge.fit({tensor({1e12}, {1, 1}), Tensor::zeros({1, 1})}, {.epochs = 2});
    check_each(huge.network().flat().weights, {0.5, -0.5e-12}, 1e-5);
  }
}

TEST_CASE("the validation loss is the oracle's, without dropout") {
  for (const Loss loss : {Loss::mean_squared, Loss::huber, Loss::cross_entropy, Loss::binary_cross_entropy}) {
    const Problem problem = problem_with(loss, DType::f32, 40, 0.3);
    const Values counts = counts_for(40);
    Dataset validation = problem.dataset();
    validation.weights = tensor(counts, {40, 1});
    for (const Way& way : {host_ways()[0], table_ways()[0]}) {
      Trainer trainer(problem.network, problem.options(way.schedule), way.device);
      const Progress last = trainer.fit(problem.dataset(), {.epochs = 2, .validation = validation});
      FlatNetwork flat = trainer.network().flat();
      for (Layer& layer : flat.layers) layer.rate = 0;
      const oracle::Gradient expected = oracle::gradient(
          flat, problem.objective, repeated(problem.inputs, counts), repeated(problem.targets, counts));
      check_close({last.validation_loss}, {expected.reported_loss}, tolerance(DType::f32));
    }
  }
  Trainer trainer(line_network(1, 0, "sigmoid"),
                  {.optimizer = Sgd{1e-6}, .loss = Loss::binary_cross_entropy});
  const Dataset data{tensor({-2, -0.3, 0.3, 2}, {4, 1}), tensor({0, 0, 1, 0}, {4, 1})};
  CHECK(trainer.fit(data, {.epochs = 1, .validation = data}).validation_accuracy == 0.75);
}

TEST_CASE("a split holds out its share of each class, and loses no row") {
  Values numbers(101);
  std::iota(numbers.begin(), numbers.end(), 0);
  Values targets(3 * 101);
  for (std::size_t row = 0; row < 101; ++row) targets[3 * row + (row < 80 ? 0 : row < 100 ? 1 : 2)] = 1;
  const Dataset data{tensor(numbers, {101, 1}), tensor(targets, {101, 3}), tensor(numbers, {101, 1})};
  const Split parts = split(data, 0.25, 1, data.targets.columns());
  check_equal(values(ops::sum(parts.validation.targets, Per::column)), {20, 5, 0});
  Values all = values(parts.training.inputs);
  for (const double number : values(parts.validation.weights)) all.push_back(number);
  CHECK(std::ranges::is_permutation(all, numbers));
  CHECK(values(split(data, 0.25, 2, data.targets.columns()).validation.inputs) !=
        values(parts.validation.inputs));
}

TEST_CASE("early stopping keeps the weights of the best epoch") {
  // Training moves the bias from 0 towards 10, past the 4.5 that validation wants:
  // 1, 1.9, 2.71, 3.44, 4.1, 4.69.
  const Dataset data{Tensor::zeros({1, 1}), tensor({10}, {1, 1})};
  const FitOptions fit{.epochs = 100, .validation = {Tensor::zeros({1, 1}), tensor({4.5}, {1, 1})}};
  for (const Way& way : {host_ways()[0], table_ways()[0]}) {
    Trainer trainer(line_network(0, 0), {.optimizer = Sgd{0.05, 0}, .schedule = way.schedule, .patience = 3},
                    way.device);
    const Progress last = trainer.fit(data, fit);
    CHECK(last.best_epoch == 6);
    CHECK(last.epoch == 9);
    CHECK(trainer.history().size() == 9);
    check_each(trainer.network().flat().weights, {0, 10 - 10 * std::pow(0.9, 6)}, 1e-6);
    check_each(trainer.state().latest_weights, {0, 10 - 10 * std::pow(0.9, 9)}, 1e-6);
    CHECK(trainer.fit(data, fit).epoch == 9);
  }
}

TEST_CASE("a run that is interrupted within epochs resumes to the same bits") {
  constexpr std::size_t rows = 340'000;
  Random random(12);
  const Tensor inputs = tensor(random.reals(rows), {rows, 1});
  const Dataset data{inputs, ops::map("sin(3 * x)", {{"x", inputs}}),
                     tensor(random.reals(rows, 0, 2), {rows, 1})};
  const Network network = Network::input(1).dense(3, "tanh").dropout(0.1).dense(1).build();
  const Folder folder;
  for (const Way& way : {host_ways()[0], table_ways()[0]}) {
    INFO(way.name);
    const TrainOptions options{.optimizer = Adam{0.02},
                               .batch = 5000,
                               .rate_decay = RateDecay::cosine,
                               .schedule = way.schedule,
                               .clip_norm = 0.1,
                               .validation_share = 0.1,
                               .patience = 2};
    Trainer unbroken(network, options, way.device);
    unbroken.fit(data, {.epochs = 3});

    Checkpoint point{network, options, {}};
    std::size_t breaks = 0;
    for (; point.state.epochs < unbroken.history().size(); ++breaks) {
      point.options.schedule = way.schedule;
      Trainer trainer(point.network, point.options, way.device, point.state);
      std::atomic<bool> stop = false;
      trainer.fit(data, {.epochs = 3 - point.state.epochs,
                         .on_progress = [&](const Progress&) { stop = true; },
                         .interrupt = &stop});
      save_checkpoint(trainer, folder / "point", {{"why", "test"}});
      point = load_checkpoint(folder / "point");
    }
    CHECK(breaks == 4);
    CHECK(point.notes == Notes{{"why", "test"}});
    CHECK(point.network.flat().weights == unbroken.network().flat().weights);
    CHECK(point.state.latest_weights == unbroken.state().latest_weights);
    check_equal(losses_of(point.state.history), losses_of(unbroken.history()));
  }
}

TEST_CASE("the log and the curve show every epoch") {
  const Folder folder;
  const std::vector<EpochRecord> history{{1, 2.5, 3}, {2, 0.5, 0.75}, {3, 0.125, 1}};
  save_log(history, folder / "log");
  CHECK(folder.read("log") == "epoch,loss,validation_loss\n1,2.5,3\n2,0.5,0.75\n3,0.125,1\n");
  save_loss_curve(history, folder / "curve");
  CHECK(folder.read("curve").find("lowest: 0.75 at epoch 2") != std::string::npos);
  for (const std::vector<EpochRecord>& flat : {std::vector<EpochRecord>{}, {{1, 0}}, {{1, 7}, {2, 7}}}) {
    save_loss_curve(flat, folder / "curve");
    CHECK(folder.read("curve").find("nan") == std::string::npos);
  }
}

TEST_CASE("bad weights and validation settings get an error that names the cause") {
  const Dataset data{Tensor::zeros({2, 1}), Tensor::zeros({2, 1})};
  const auto fit = [&](const TrainOptions& options, const Tensor& weights = {},
                       const Dataset& validation = {}) {
    Trainer(line_network(), options).fit({data.inputs, data.targets, weights}, {.validation = validation});
  };
  check_error([&] { fit({}, tensor({1, -1}, {2, 1})); }, {"row 1 is -1"});
  check_error([&] { fit({}, Tensor::zeros({2, 1})); }, {"weight 0"});
  check_error([&] { fit({}, Tensor::zeros({1, 2})); }, {"1x2", "2x1"});
  check_error([&] { fit({.class_weights = {1, 2, 3}}); }, {"2 class weights"});
  check_error([&] { fit({.clip_norm = -1}); }, {"clipping"});
  check_error([&] { fit({.validation_share = 1}); }, {"below 1"});
  check_error([&] { fit({.validation_share = 0.1}); }, {"none of the 2 rows"});
  check_error([&] { fit({.validation_share = 0.5}, {}, data); }, {"not both"});
  check_error([&] { fit({.patience = 3}); }, {"needs validation"});
  check_error([&] { fit({}, {}, {Tensor::zeros({2, 3}), data.targets}); }, {"validation", "2x3"});
}
