// Sparse rows, svmlight files, and classes as numbers.
#include <fmt/format.h>

#include <cmath>

#include "formats/svmlight.hpp"
#include "support/lookups.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

/// The label is the sign of a sum over the row's few columns.
std::string svmlight_text(std::size_t rows, std::size_t width, std::size_t first_index, unsigned seed) {
  Random random(seed);
  std::string text;
  for (std::size_t row = 0; row < rows; ++row) {
    std::string pairs;
    int sum = 0;
    for (std::size_t k = 0; k < 5; ++k) {
      const std::size_t column = k * (width / 5) + random.between(0, 7);
      sum += column % 2 == 0 ? 1 : -1;
      pairs += " " + std::to_string(column + first_index) + ":0.5";
    }
    text += (sum > 0 ? "+1" : "-1") + pairs + "\n";
  }
  return text;
}

}  // namespace

TEST_CASE("sparse rows match the oracle on the host in every instruction set") {
  for_each_instruction_set([] {
    for (const std::size_t units : {1, 4, 21, 150})
      check_sparse(sparse_problem(300, units, units % 2 == 0 ? DType::f32 : DType::f64, 23), host_ways());
    check_sparse(sparse_problem(41, 5, DType::f32, 23, true), host_ways());
  });
  const ChosenThreads threads(3);
  check_sparse(sparse_problem(60, 40, DType::f32, 900), host_ways());
}

TEST_CASE("sparse rows match the oracle on OpenCL") {
  check_table_steps(sparse_problem(300, 21, DType::f32, 23), Sgd{}, {generated_ways()[0]}, true);
}

TEST_CASE("sparse rows match the oracle in every schedule" * doctest::test_suite("long")) {
  std::vector<Way> ways = generated_ways();
  ways.back() = {
      posing_gpu(), {.launch_rows = 7, .host_layers = {1, 2}}, "short launches, with layers on the host"};
  check_sparse(sparse_problem(300, 21, DType::f32, 23), ways);
  check_sparse(sparse_problem(141, 3, DType::f64, 23, true), {ways[0], ways[1]});
  // The table is too large for a tally for each weight.
  check_table_steps(sparse_problem(9000, 3, DType::f64, 2), Sgd{}, {ways[3]}, true);
}

TEST_CASE("training on sparse rows touches only their columns, and goes on with dense ones") {
  const Problem problem = sparse_problem(300, 21, DType::f64, 23);
  check_table_steps(problem, Adam{.rate = 0.01, .epsilon = 1e-3}, host_ways(), true);
  // Without moments, a weight whose gradient is 0 stays in either form.
  const auto trained = [&](const Dataset& first, const Dataset& second) {
    Trainer trainer(problem.network, {.optimizer = Sgd{0.1, 0}, .batch = 5, .validation_share = 0.3},
                    Device::host());
    trainer.fit(first, {.epochs = 2});
    trainer.backward(second.inputs, second.targets);
    check_error(
        [&] {
          trainer.backward(first.inputs.is_sparse() ? first.inputs : sparse_dataset(problem).inputs,
                           first.targets);
        },
        {"all sparse or all dense"});
    trainer.step();
    Values result = trainer.network().flat().weights;
    result.push_back(trainer.history().back().validation_loss);
    return result;
  };
  check_close(trained(sparse_dataset(problem), problem.dataset()),
              trained(problem.dataset(), problem.dataset()), tolerance(DType::f64));
  check_close(values(Evaluator(problem.network).jacobian(sparse_dataset(problem).inputs)),
              oracle::jacobian(problem.network.flat(), problem.inputs), tolerance(DType::f64));
}

TEST_CASE("sparse arrays that do not add up are refused") {
  const auto make = [](const std::vector<std::int64_t>& offsets, const std::vector<std::int32_t>& columns) {
    return [=] { Tensor::sparse({4, offsets, columns}, Values(3, 1)); };
  };
  check_error(make({}, {0, 1, 2}), {"one more offset"});
  check_error(make({0, 2}, {0, 1, 2}), {"from 0 to 2", "3 values"});
  check_error(make({1, 3}, {0, 1, 2}), {"from 1 to 3"});
  check_error(make({0, 9, 3}, {0, 1, 2}), {"row 1", "ends before"});
  check_error(make({0, 3}, {0, 1}), {"2 columns for 3 values"});
  check_error(make({0, 1, 1, 3}, {0, 4, 2}), {"row 2 has the column 4"});
  check_error(make({0, 3}, {0, -1, 2}), {"the column -1"});
  const Tensor rows = sparse_tensor({1, 0, 0, 0, 0, 0, 0, 2, 3}, {3, 3}, DType::f32);
  check_equal(values(rows.view({1}).to(opencl_devices()[0]).clone().dense()), {0, 0, 0, 0, 2, 3});
  check_error([&] { ops::sum(rows); }, {"sparse", "dense()"});
  check_error([&] { static_cast<void>(rows.view({}, {1})); }, {"all its columns"});
  check_error([&] { Trainer(perceptron({3, 3}).build()).fit({rows, rows}); }, {"only the inputs"});
}

TEST_CASE("classes as numbers train as rows with a single 1 do") {
  Random random(8);
  for (const Loss loss : {Loss::cross_entropy, Loss::mean_squared}) {
    Problem problem = make_problem(Network::input(3).dense(19, "softmax"), loss, DType::f32, 70, random);
    Values numbers;
    problem.targets.assign(problem.targets.size(), 0);
    for (std::size_t row = 0; row < 70; ++row) {
      numbers.push_back(static_cast<double>(random.between(0, 18)));
      problem.targets[19 * row + static_cast<std::size_t>(numbers.back())] = 1;
    }
    const Dataset data{problem.dataset().inputs, tensor(numbers, {70, 1})};
    const Values expected =
        oracle::gradient(problem.network.flat(), problem.objective, problem.inputs, problem.targets).weights;
    for (const Way& way : loss == Loss::cross_entropy ? default_ways() : host_ways())
      check_close(Trainer(problem.network, problem.options(way.schedule), way.device).gradient(data).weights,
                  expected, tolerance(DType::f32));
    const auto trained = [&](const Dataset& rows) {
      Trainer trainer(
          problem.network,
          {.batch = 8, .loss = loss, .class_weights = Random(1).reals(19, 1, 2), .validation_share = 0.2},
          Device::host());
      const Progress last = trainer.fit(rows, {.epochs = 2});
      return Values{last.loss, last.validation_loss, last.validation_accuracy,
                    Evaluator(trainer.network()).evaluate(rows).mse};
    };
    check_each(trained(data), trained(problem.dataset()), 1e-6);
  }
  for (const double bad : {3.0, -1.0, 0.5, support::nan}) {
    check_error(
        [&] { Trainer(perceptron({1, 3}).build()).fit({tensor({1, 2}, {2, 1}), tensor({0, bad}, {2, 1})}); },
        {"classes from 0 to 2", "row 1"});
  }
}

TEST_CASE("an svmlight file is read as people write it") {
  const Folder folder;
  for (const char* text : {"1 1:0.5 3:-2\n-1\n2.5 2:1e3\n",
                           "\xef\xbb\xbf# top\r\n+1 qid:7 3:-2\t1:+.5 # note\r\n\r\n-1 \r\n2.5  2:1000",
                           "1 1:0.5 3:-2\r-1\r2.5 2:1e3\r"}) {
    folder.write("rows", text);
    const Dataset data = load_svmlight(folder / "rows");
    CHECK(data.inputs.is_sparse());
    check_equal(values(data.inputs), {0.5, 0, -2, 0, 0, 0, 0, 1000, 0});
    check_equal(values(data.targets), {1, -1, 2.5});
  }
  CHECK(load_svmlight(folder / "rows", 0).inputs.columns() == 4);
  check_error([&] { load_svmlight(folder / "rows", 1, 2); }, {"index 3", "end at index 2"});
  for (const auto& [line, cause] :
       std::vector<std::pair<std::string, std::string>>{{"1,2 1:1", "several labels"},
                                                        {"1 2:1 2:3", "twice"},
                                                        {"1 2:0,5", "2:0,5"},
                                                        {"1 -2:1", "-2:1"},
                                                        {"1 7", "'7'"},
                                                        {"nan 1:1", "finite"},
                                                        {"1 99999999:1", "limit"}}) {
    folder.write("rows", "1 1:1\r\n" + line);
    check_error([&] { load_svmlight(folder / "rows"); }, {"line 2", cause});
  }
}

TEST_CASE("the program learns from an svmlight file, and remembers its first index") {
  const Shell shell;
  for (const std::size_t first_index : {0, 1}) {
    const std::size_t width = first_index == 0 ? 50000 : 40;
    shell.write("train", svmlight_text(600, width, first_index, 1));
    shell.write("test", svmlight_text(100, width, first_index, 2));
    shell.flatnet(
        "train train --layers 4:tanh,2:softmax --rate 0.02 --epochs 30 --checkpoint point -o model");
    CHECK(shell.report("score model test")["accuracy"] > 0.95);
    shell.flatnet("train train --resume point --epochs 31 -o model");
    shell.write("one", "0 " + std::to_string(2 + first_index) + ":2.5 900000:1\n");
    CHECK(has(shell.flatnet("predict model one"), "\n1,"));
    CHECK(has(shell.read("err"), "left out 1 value"));
  }
  shell.write("zero", "1 0:1\n");
  for (const std::string option : {"", " --first-index 0"})
    shell.refuses("predict model zero" + option, 1, "--first-index 1");
  shell.refuses("train train --ignore 1 -o other", 2, "svmlight");
  save(perceptron({3, 1}).build(), shell / "plain");
  shell.write("inner", "1 1:1 2:1\n");
  shell.refuses("predict plain inner", 1, "at 0 or at 1");
  CHECK(shell.flatnet("predict plain inner --first-index 0") !=
        shell.flatnet("predict plain inner --first-index 1"));
}

TEST_CASE("an svmlight index keeps its meaning from the training file to a new one") {
  const Shell shell;
  const std::string zero_based = "# Column indices are zero-based\n";
  const auto train = [&](const std::string& top) {
    shell.write("train", top + "0.5 1:1 2:4\n1.5 1:2 2:3\n2.5 1:5\n");
    shell.flatnet("train train --layers 1 --epochs 1 -o model");
    return load(shell / "model");
  };
  const auto check = [&](const Network& model, const std::string& text, const std::string& option,
                         const Values& row) {
    shell.write("new", text);
    check_close(numbers_in(shell.flatnet("predict model new --raw " + option)),
                values(Evaluator(model).run(tensor(row, {1, row.size()}))), 1e-6);
  };
  check(train(zero_based), "0 1:7 2:9\n", "", {0, 7, 9});
  check(train("# Column indices are one-based\n"), zero_based + "0 1:7\n", "", {0, 7});
  const Network assumed = train("");
  check(assumed, zero_based + "0 1:7\n", "", {7, 0});
  check(assumed, "0 0:3 1:7 2:9\n", "--first-index 1", {7, 9});
  CHECK(has(shell.read("err"), "left out 1 value"));
}

TEST_CASE("a table with times is not taken for svmlight") {
  const Folder folder;
  const auto is_taken = [&](const char* text, bool expected = false) {
    folder.write("rows", text);
    FileReader file(folder / "rows");
    return is_svmlight(file, expected);
  };
  for (const char* text :
       {"1.5\t09:30\n", "1\t10:30\n2\t11:45\n", "1\t1:23.45\n", "1 10:30 7\n", "1 10:30\n2 11:05\n"})
    CHECK_MESSAGE(!is_taken(text), std::string(text));
  for (const char* text : {"1 10:30\n", "1\t10:30\t12:0.5\n", "1\t10:30\n2\t11:1\n", "1 1:-1\n", "1 1:0.5\n"})
    CHECK_MESSAGE(is_taken(text), std::string(text));
  CHECK(is_taken("1\t10:30\n", true));
}

TEST_CASE("sparse columns are scaled where their sizes need it, inside the model") {
  const Shell shell;
  // The first column decides the class, the second is noise, and the third is a rare word's large count.
  for (const auto& [signal, noise, is_scaled] :
       {std::tuple(1.0, 1.0, false), {1, 1e5, true}, {1e-5, 1, true}}) {
    Random random(4);
    std::string text;
    for (int row = 0; row < 300; ++row) {
      const Values x = random.reals(2, -1, 1);
      text += fmt::format("{} 1:{} 2:{} {}\n", x[0] > 0 ? 1 : 0, x[0] * signal, x[1] * noise,
                          row == 0 ? "3:500" : "300:1");
    }
    shell.write("rows", text);
    shell.flatnet("train rows --layers 4:tanh,2:softmax --epochs 15 --checkpoint point -o model");
    const Dataset rows = load_svmlight(shell / "rows");
    for (const char* file : {"model", "point"}) {
      const Network model = load(shell / file);
      CHECK((model.flat().layers[1].kind == LayerKind::scaling) == is_scaled);
      const Values outputs = values(Evaluator(model).run(rows.inputs));
      const Values classes = values(rows.targets);
      int right = 0;
      for (std::size_t row = 0; row < 300; ++row)
        right += (outputs[2 * row + 1] > 0.5) == (classes[row] == 1) ? 1 : 0;
      CHECK(right > 285);
    }
  }
}

TEST_CASE("the program scales the inputs of encodings as they need") {
  const Shell shell;
  Random random(2);
  std::string table = "x,shop,y,other,sales\n";
  for (int row = 0; row < 2000; ++row) {
    const Values x = random.reals(3, 100, 200);
    const std::size_t shop = random.between(0, 49);
    const double sales =
        std::sin(x[0] / 5) * std::cos(x[1] / 9) + static_cast<double>(shop * 7 % 5) + x[2] / 100;
    for (const double value : {x[0], static_cast<double>(shop), x[1], x[2]})
      table += std::to_string(value) + ",";
    table += std::to_string(sales) + "\n";
  }
  shell.write("sales.csv", table);
  shell.flatnet(
      "train sales.csv --layers 'hashgrid(levels=3, base=8, inputs=x+y),embedding50x4(inputs=2),16:relu,1' "
      "--epochs 20 -o model");
  CHECK(shell.report("score model sales.csv")["r2"] > 0.99);
  const Values scaling = values(load(shell / "model").layer_weights(1)[1]);
  check_each({scaling[0], scaling[1]}, {0.01, 1}, 0.01);
  shell.refuses("train sales.csv --layers 'hashgrid(level=3),1' -o other", 2, "no setting 'level=3'");
  shell.refuses("train sales.csv --layers 'fourier8(inputs=z),1' -o other", 2, "'z' is none of its inputs");
  shell.refuses("train sales.csv --layers 'embedding9x2(inputs=shop),1' -o other", 1, "NaN");
}
