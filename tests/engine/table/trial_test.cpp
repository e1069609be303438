// The trial that comes before training on a table: its linear models, its splits and its scores.
#include <fmt/format.h>
#include <cmath>

#include "network/ensemble.hpp"
#include "optimize/ridge.hpp"
#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace flatnet;
using namespace support;

namespace {

/// A table with a line for each row number.
template <class Line>
std::string lines_of(const std::string& header, int rows, const Line& line) {
  std::string table = header + "\n";
  for (int row = 0; row < rows; ++row) table += line(row) + "\n";
  return table;
}

/// Each person has a level of their own, which no other person tells anything about.
std::string visits(int first_person, int people, Random& random) {
  Values levels = random.reals(static_cast<std::size_t>(people));
  return lines_of("id,dose,y", 8 * people, [&](int row) {
    const double dose = random.reals(1)[0];
    return fmt::format("p{},{},{}", first_person + row / 8, dose,
                       dose + levels[static_cast<std::size_t>(row / 8)]);
  });
}

}  // namespace

TEST_CASE("ridge and logistic regression reach their known optima") {
  // The penalty is on the weight of the input as -0.5 or 0.5, since it has only two values.
  const Tensor inputs = tensor({8, 8, 12, 12}, {4, 1}, DType::f64);
  Ridge ridge(inputs, tensor({0, 2, 5, 9}, {4, 1}, DType::f64), {}, false);
  for (const double penalty : {4.0, 1e-9}) {
    const std::vector<Tensor> line = ridge.solve(penalty);
    const double slope = 6 / (1 + penalty) / 4;
    check_each({line[0].item(), line[1].item()}, {slope, 4 - 10 * slope}, 1e-5);
  }
  // The odds of the second class are 1 to 3 at 8, and 3 to 1 at 12.
  Ridge logistic(inputs, tensor({1, 0, 0, 1, 1, 0, 0, 1}, {4, 2}, DType::f64), {1.5, 0.5, 0.5, 1.5}, true);
  const Values matrix = values(logistic.solve(1e-9)[0]);
  check_each({matrix[1] - matrix[0]}, {std::log(9) / 4}, 1e-4);
}

TEST_CASE("an ensemble gives the mean of its members") {
  const std::vector<Network> members{line_network(2, 1), line_network(4, -5), line_network(0, 1)};
  check_each(run(Evaluator(ensemble_of(members)), {10}), {2 * 10 - 1}, 1e-6);
}

TEST_CASE("a linear law is extrapolated, also when the epochs are given") {
  const Shell shell;
  shell.write("far.csv", "width,height\n400,20\n");
  for (const std::string options : {"", "--epochs 20"}) {
    shell.flatnet("train boxes.csv --ignore kind -o model " + options);
    const std::string answer = shell.flatnet("predict model far.csv --raw");
    CHECK(std::abs(numbers_in(answer).at(0) - (50000 + 30 * 400 - 20 * 20)) < 10);
    CHECK(has(shell.read("err"), "outside"));
  }
}

TEST_CASE("a split by groups gives the score of new groups, and a random split says that it does not") {
  const Shell shell;
  Random random(7);
  shell.write("old.csv", visits(0, 120, random));
  shell.write("new.csv", visits(1000, 400, random));
  const nlohmann::json at_random = shell.report("train old.csv --epochs 20 -o model");
  CHECK(at_random["held_out_r2"] > 0.8);
  CHECK(has(at_random["held_out_caveat"].get<std::string>(), "new values of 'id'; --split-by"));
  const nlohmann::json by_id = shell.report("train old.csv --epochs 20 --split-by id -o model");
  CHECK(!by_id.contains("held_out_caveat"));
  CHECK(has(shell.read("err"), "'id' will have no effect"));
  // The dose has half of the variance.
  CHECK(std::abs(by_id["held_out_r2"].get<double>() - 0.5) < 0.1);
  CHECK(std::abs(shell.report("score model new.csv")["r2"].get<double>() - 0.5) < 0.1);
  shell.refuses("train old.csv --split-by id --patience 3 -o model", 2, "--split-by");
  shell.refuses("train old.csv --split-by nobody -o model", 1, "nobody");
}

TEST_CASE("a split by dates holds out the latest rows, in any order and form") {
  const Shell shell;
  Random random(8);
  // The law turns round in the last two of ten months. As text, those would sort first and last.
  shell.write("days.csv", lines_of("day,x,y", 250, [&](int row) {
                const double x = random.reals(1)[0];
                const int month = 1 + row % 10;
                return fmt::format("{}/{}/2024,{},{}", month, 1 + row / 10, x, month > 8 ? -x : x);
              }));
  const std::string train = "train days.csv --epochs 60 -o model";
  const nlohmann::json at_random = shell.report(train);
  CHECK(at_random["held_out_r2"] > 0.5);
  CHECK(has(at_random["held_out_caveat"].get<std::string>(), "later dates in 'day'"));
  CHECK(shell.report(train + " --split-by day")["held_out_r2"] < 0);
}

TEST_CASE("a model that ranks a rare class is not called useless") {
  const Shell shell;
  Random random(9);
  // A fifth of the top quarter is rare, so the best AUC is 1 - 0.1 / 0.95, and no row is likely to be rare.
  shell.write("rare.csv", lines_of("x,class", 1000, [&](int row) {
                const double x = random.reals(1, 0, 1)[0] + row % 4;
                return fmt::format("{},{}", x, row % 20 == 3 ? "rare" : "usual");
              }));
  const nlohmann::json report = shell.report("train rare.csv --epochs 10 -o model");
  CHECK(report["held_out_accuracy"] <= report["baseline_accuracy"]);
  CHECK(std::abs(report["held_out_auc"].get<double>() - (1 - 0.1 / 0.95)) < 0.04);
  CHECK(!has(shell.read("err"), "no better"));
}

TEST_CASE("a far outlier does not flatten its input, and in a target it is named") {
  const Shell shell;
  const auto write = [&](const std::string& name, const std::string& first) {
    shell.write(name, lines_of("x,y\n" + first, 200, [](int row) {
                  const double x = 15 + row * 0.051;
                  return fmt::format("{},{}", x, std::sin(x / 2));
                }));
  };
  write("clean.csv", "20,-0.544");
  shell.write("huge.csv", "x\n1e30\n-3e38\n");
  write("marked.csv", "999999,0");
  for (const std::string options : {"--epochs 100", "--layers 16:tanh,1"}) {
    shell.flatnet("train marked.csv -o model " + options);
    CHECK(has(shell.read("err"), "'x': 999999 lies far beyond"));
    shell.flatnet("predict model marked.csv");
    CHECK(has(shell.read("err"), "1 row(s) lie far outside"));
    CHECK(shell.report("score model clean.csv")["r2"] > 0.98);
    const Values answers = numbers_in(shell.flatnet("predict model huge.csv --raw"));
    REQUIRE(answers.size() == 2);
    CHECK(std::isfinite(answers[0] + answers[1]));
  }
  write("marked.csv", "20,-999");
  shell.refuses("train marked.csv -o model", 1, "the target 'y' in marked.csv has the value -999,");
  shell.flatnet("train marked.csv --loss mse --epochs 1 -o model");
}

TEST_CASE("a checkpoint keeps all of an ensemble") {
  const Shell shell;
  Random random(10);
  shell.write("rows.csv", lines_of("x,y", 60, [&](int /*row*/) {
                const Values x = random.reals(2);
                return fmt::format("{},{}", x[0], std::sin(3 * x[0]) + 0.3 * x[1]);
              }));
  shell.flatnet("train rows.csv --checkpoint state -o model");
  CHECK(load(shell / "model").flat().weights.size() >
        2 * load_checkpoint(shell / "state").network.flat().weights.size());
  shell.flatnet("train rows.csv --resume state -o resumed");
  CHECK(shell.read("resumed") == shell.read("model"));
}

TEST_CASE("a table's training option counts as given if it differs from its default, or is marked") {
  const Table table = Table().add_numbers("x", {1, 2, 3, 4}).add_numbers("y", {0.5, 1.5, 2.25, 4.5});
  const auto weights = [&](TableSettings settings) {
    settings.layers = "1";
    settings.epochs = 3;
    return train(table, settings, Device::host()).network.flat().weights;
  };
  const Values chosen = weights({});
  CHECK(weights({.training = {.rate_decay = RateDecay::cosine}}) == chosen);
  CHECK(weights({.given = {.rate_decay = true}}) != chosen);
  CHECK(weights({.training = {.batch = 2}}) != chosen);
  CHECK(weights({.training = {.optimizer = Sgd{}}}) != chosen);
  const Values faster = weights({.training = {.optimizer = Adam{.rate = 0.5}}});
  CHECK(faster != chosen);
  CHECK(faster == weights({.optimizer_settings = {{"rate", 0.5}}}));
  check_error([&] { weights({.given = {.huber_delta = true}}); }, {"`huber_delta` needs"});
  check_error([&] { weights({.training = {.unknowns = {{"k", 1}}}}); }, {"`unknowns`"});
}
