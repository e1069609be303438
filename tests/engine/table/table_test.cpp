// Raw tables: what becomes of their columns, and what is known of the model.
#include <fmt/format.h>

#include <cmath>
#include <numbers>

#include "support/shell.hpp"
#include "table/model/roc_area.hpp"

using namespace support;

namespace {

using Texts = std::vector<std::string>;

template <class Cell>
auto column_of(int rows, const Cell& cell) {
  std::vector<decltype(cell(0))> cells;
  cells.reserve(rows);
  for (int row = 0; row < rows; ++row) cells.push_back(cell(row));
  return cells;
}

Values cycling(int rows, int period) {
  return column_of(rows, [&](int row) { return static_cast<double>(row % period); });
}

/// An untrained model of a table, and the notes about it.
struct Outline {
  std::string notes;
  Network network;

  explicit Outline(const Table& table, TableSettings settings = {})
      : network([&] {
          settings.epochs = 0;
          settings.on_note = [&](const std::string& line) { notes += line + "\n"; };
          return train(table, settings, Device::host()).network;
        }()) {}

  [[nodiscard]] const Labels& labels() const { return network.labels(); }
  [[nodiscard]] Values inputs(const std::map<std::string, std::string>& row) const {
    return values(TableEncoder(network).encode(row));
  }
};

double predicted(const Network& network, const std::map<std::string, std::string>& row) {
  return Evaluator(network, Device::host()).run(TableEncoder(network).encode(row)).item();
}

Table with_target(Table table) { return table.add_numbers("y", Random(7).reals(table.rows(), 0, 1)); }

}  // namespace

TEST_CASE("gaps, amounts and new categories in a table become the inputs worked out on paper") {
  Table table;
  table.add_texts("fee", {"$1,000.50", "$2", "NA", "$4", "", "$9"})
      .add_texts("town", {"York", "Ely", "York", "", "York", "Ely"});
  table.add_numbers("age", {1, 2, 3, 4, 50, 7}).add_texts("y", {"5%", "1%", "2.5%", "7%", "3%", "NA"});
  const Outline model(table);
  CHECK(model.labels().inputs == Texts{"fee", "fee", "town", "town", "town", "age"});
  CHECK(model.labels().categories == Texts{"", "", "Ely", "York", "NA", ""});
  for (const char* part :
       {"left out 1 of 6 row(s)", "'fee': 2 of 5 values are missing", "3 amount(s)", "'town': 1 of 5"})
    CHECK_MESSAGE(has(model.notes, part), model.notes);
  check_each(model.inputs({{"fee", "-$7.5"}, {"town", "york"}, {"age", "8"}}), {-7.5, 0, 0, 1, 0, 8}, 1e-7);
  check_each(model.inputs({{"fee", "n/a"}, {"town", "null"}, {"age", "NaN"}}), {4, 1, 0, 0, 1, 3}, 1e-7);
  check_each(model.inputs({{"FEE", "1"}, {"town", "Leeds"}, {"age", "1"}, {"other", "x"}}),
             {1, 0, 0.2, 0.6, 0.2, 1}, 1e-7);
  check_error([&] { std::ignore = model.inputs({{"fee", "1O"}, {"town", "York"}, {"age", "1"}}); },
              {"'fee'", "'1O' is not a number"});
  check_error([&] { std::ignore = model.inputs({{"fee", "1"}}); }, {"no column 'town', 'age'"});
}

TEST_CASE("all the problems of a table come together, and name no flags") {
  Table table;
  table.add_texts("a", {"1", "2", "3O", "4"}).add_texts("b", {"$1", "€2", "$3", "$4"});
  table.add_texts("c", {"2024-01-01", "2024-01-02", "2024-01-33", "2024-01-04"})
      .add_numbers("d", {1, support::nan, 2, 3});
  check_error([&] { Outline(with_target(table)); }, {"3 problems", "row 3, column 'a': '3O'", "`ignore`",
                                                     "'€2' has another unit", "'2024-01-33' is not a date"});
  check_error([&] { Outline(with_target(table), {.ignore = "a,c", .strict = true}); },
              {"2 problems", "'$1' is not a plain", "row 2, column 'd'"});
  check_error([&] { table.add_numbers("e", {1}); }, {"'e' has 1 values", "has 4"});
  check_error([&] { table.add_texts("e", {"x"}, {0, 0, 1, 0}); }, {"place 1"});
}

TEST_CASE("cells of a table that only look like the usual ones are told apart") {
  Table table;
  table.add_numbers("custid", column_of(40, [](int row) { return 97.0 * row; }))
      .add_texts("fee", column_of(40, [](int row) { return fmt::format("${}", row % 9); }));
  table.add_texts("day", column_of(40, [](int row) { return fmt::format("2024-01-0{}", 1 + row % 3); }));
  table.add_texts("season",
                  column_of(40, [](int row) { return fmt::format("20{}-{}", 10 + row % 4, 11 + row % 4); }));
  table.add_texts("y", column_of(40, [](int row) { return row == 7 ? "." : fmt::format("{}.5", row); }));
  const Outline model(table);
  CHECK(has(model.notes, "left out 1 of 40 row(s)"));
  check_equal(model.inputs({{"fee", "$5"}, {"day", "2024-01-03 6:00"}, {"season", "2012-13"}}),
              {5, 1.25, 0, 0, 1, 0});
  check_error([&] { std::ignore = model.inputs({{"fee", "5%"}, {"day", "2024-01-03"}, {"season", ""}}); },
              {"'5%' has a unit"});
  check_error([&] { std::ignore = model.inputs({{"fee", "5"}, {"day", "9:30"}, {"season", ""}}); },
              {"'9:30' has no date"});
  CHECK(
      Outline(Table().add_numbers("x", {1, 2, 3}).add_texts("y", {"1E2", "10E1", "A1"}), {.task = "classify"})
          .labels()
          .classes == Texts{"10E1", "1E2", "A1"});
}

TEST_CASE("a last row of totals in a table is refused") {
  Values prices = cycling(20, 20);
  const auto outline = [&] {
    Outline(Table().add_numbers("x", cycling(21, 4)).add_numbers("price", prices));
  };
  prices.push_back(189);
  CHECK_NOTHROW(outline());
  prices.back() = 190;
  check_error(outline, {"line of totals"});
}

TEST_CASE("a table that is read in many blocks gives the rows of one that is read whole") {
  Table table;
  table.add_texts("shop", column_of(70'000, [](int row) { return fmt::format("s{}", row % 300); }))
      .add_numbers("x", cycling(70'000, 7));
  table.add_numbers("y", column_of(70'000, [](int row) { return row % 7 + (row % 300 == 5 ? 3.5 : 0); }));
  // With the shops, the rows are held sparse.
  for (const char* ignored : {"shop", ""}) {
    const Network network =
        train(table, {.ignore = ignored, .layers = "1", .epochs = 0}, Device::host()).network;
    const Dataset whole{TableEncoder(network).encode(table),
                        tensor(table.columns()[2].numbers, {70'000, 1}, DType::f32)};
    double loss = 0;
    train(table,
          {.ignore = ignored,
           .layers = "1",
           .epochs = 1,
           .training = {.batch = full_batch},
           .given = {.validation_share = true}},
          Device::host(), {.on_epoch = [&](const Progress& progress) { loss = progress.loss; }});
    check_each({loss}, {Evaluator(network).evaluate(whole).mse}, 1e-4);
  }
}

TEST_CASE("a strict model of a table stays strict") {
  const Outline model(
      with_target(Table().add_texts("town", {"York", "Ely", "York"}).add_numbers("x", {1, 2, 4})),
      {.strict = true});
  check_error([&] { std::ignore = model.inputs({{"town", "Leeds"}, {"x", "1"}}); }, {"'Leeds' is none"});
  check_error([&] { std::ignore = model.inputs({{"town", "York"}, {"x", ""}}); }, {"missing value"});
}

TEST_CASE("dates in a table become days and cycles, so that tomorrow can be predicted") {
  // January 2024 began on a Monday, and the level is 10 higher at weekends.
  const auto level = [](int day) { return 100 + 0.2 * day + (day % 7 >= 5 ? 10 : 0); };
  Table table;
  table.add_texts("day", column_of(280, [](int row) { return fmt::format("2024-01-{:02}", row % 28 + 1); }));
  table.add_numbers("level", column_of(280, [&](int row) { return level(row % 28); }));
  const Network network = train(table, {}, Device::host()).network;
  CHECK(std::abs(predicted(network, {{"day", "2024-01-29"}}) - level(28)) < 2);
  CHECK(std::abs(predicted(network, {{"day", "2024-02-03"}}) - level(33)) < 2);
  // 1970 began on a Thursday, and the median is 15 January.
  const double angle = 2 * std::numbers::pi * 4.5 / 7;
  check_each(values(TableEncoder(network).encode({{"day", "2024-01-01T12:00Z"}})),
             {-13.5, std::sin(angle), std::cos(angle)}, 1e-6);
}

TEST_CASE("ids and free text in a table are left out, and measurements are not") {
  const Values counting = cycling(100, 100);
  const Values reals = Random(3).reals(100, 0, 1);
  const auto inputs = [&](const std::string& first, const std::string& last,
                          const TableSettings& settings = {}) {
    return Outline(
               with_target(
                   Table().add_numbers(first, counting).add_numbers("w", reals).add_numbers(last, counting)),
               settings)
        .labels()
        .inputs;
  };
  CHECK(inputs("patient", "CustomerID") == Texts{"w"});
  CHECK(inputs("voltage", "dose") == Texts{"voltage", "w", "dose"});
  CHECK(inputs("id", "row_number") == Texts{"w"});
  CHECK(inputs("year", "humid") == Texts{"year", "w", "humid"});
  CHECK(inputs("id", "t", {.numeric = "id"}) == Texts{"id", "w", "t"});
  check_error([&] { inputs("id", "t", {.strict = true}); }, {"column 'id'", "`numeric`"});
  CHECK(Outline(with_target(Table().add_numbers("id", counting))).labels().inputs == Texts{"id"});

  Table table;
  table.add_texts("name", column_of(100, [](int row) { return fmt::format("Person {}", row); }))
      .add_numbers("shop_id", cycling(100, 2));
  table.add_texts("children", column_of(100, [](int row) { return Texts{"0", "1", "2+"}[row % 3]; }))
      .add_texts("blank", Texts(100));
  CHECK(Outline(with_target(table)).labels().categories == Texts{"0", "1", "0", "1", "2+"});
}

TEST_CASE("whole targets in a table are classes or counts, and an unclear one is asked about") {
  const auto classes = [](const std::string& name, const std::vector<int>& counts,
                          const TableSettings& settings = {}) {
    Values targets;
    for (std::size_t value = 0; value < counts.size(); ++value)
      targets.insert(targets.end(), counts[value], static_cast<double>(value));
    return Outline(Table().add_numbers("x", Random(1).reals(targets.size(), 0, 1)).add_numbers(name, targets),
                   settings)
        .labels()
        .classes.size();
  };
  CHECK(classes("target", {50, 50, 50}) == 3);
  CHECK(classes("y", {178, 182, 177, 183, 181, 182, 181, 179, 174, 180}) == 10);
  CHECK(classes("y", {990, 10}) == 2);
  CHECK(classes("y", {800, 150, 30, 10, 5, 2}) == 0);
  CHECK(classes("label", {800, 150, 30, 10, 5, 2}) == 6);
  CHECK(classes("n_rooms", {50, 50, 50}) == 0);
  check_error([&] { classes("quality", {5, 40, 90, 30}); },
              {"'quality'", "`task` classify or `task` regress"});
  CHECK(classes("quality", {5, 40, 90, 30}, {.task = "regress"}) == 0);
}

TEST_CASE("codes in a table keep their zeros") {
  const Texts versions = column_of(12, [](int row) { return Texts{"3.1", "3.10", "3.9"}[row % 3]; });
  const Table table = with_target(Table().add_texts("python", versions).add_numbers("n", cycling(12, 5)));
  for (const char* declared : {"", "python"}) {
    const Outline model(table, {.categorical = declared});
    check_equal(model.inputs({{"python", "3.10"}, {"n", "2"}}), {0, 1, 0, 2});
    check_equal(model.inputs({{"python", "3.1"}, {"n", "2"}}), {1, 0, 0, 2});
    check_equal(model.inputs({{"python", "3.90"}, {"n", "2"}}), {0, 0, 1, 2});
  }
  CHECK(Outline(table, {.target = "python"}).labels().classes == Texts{"3.1", "3.10", "3.9"});
  const Outline zeros(with_target(Table().add_texts("zip", {"007", "7", "7.0", "1.000000"})),
                      {.categorical = "zip"});
  CHECK(zeros.labels().categories == Texts{"1", "007", "7"});
}

TEST_CASE("a column of a table that was constant has no effect") {
  const Table table =
      with_target(Table().add_numbers("x", cycling(50, 7)).add_numbers("subsidy", Values(50, 3)));
  for (const bool no_scaling : {false, true}) {
    for (const bool strict : {false, true}) {
      if (strict && no_scaling) continue;
      const Network network =
          train(table, {.strict = strict, .no_scaling = no_scaling, .epochs = 2}, Device::host()).network;
      CHECK(predicted(network, {{"x", "2"}, {"subsidy", "500"}}) ==
            predicted(network, {{"x", "2"}, {"subsidy", "3"}}));
      CHECK(predicted(network, {{"x", "2"}, {"subsidy", "3"}}) !=
            predicted(network, {{"x", "5"}, {"subsidy", "3"}}));
    }
  }
}

TEST_CASE("thousands of categories in a table get an embedding, which a model file keeps") {
  const auto effect = [](int shop) { return static_cast<double>(shop * 7919 % 13); };
  Table table;
  table.add_texts("shop", column_of(9000, [](int row) { return fmt::format("s{}", row % 1500); }));
  table.add_texts("town", column_of(9000, [](int row) { return fmt::format("t{}", row % 1201); }));
  table.add_numbers("y",
                    column_of(9000, [&](int row) { return effect(row % 1500) + effect(row % 1201) + 0.5; }));
  const Folder folder;
  const Network trained = train(table,
                                {.layers = "1",
                                 .epochs = 60,
                                 .given = {.validation_share = true},
                                 .optimizer_settings = {{"rate", 0.01}}},
                                Device::host())
                              .network;
  save(trained, folder / "model");
  const Network network = load(folder / "model");
  CHECK(network.labels() == trained.labels());
  CHECK(network.inputs() == 2);
  for (const int shop : {3, 700, 1499})
    CHECK(std::abs(predicted(network, {{"shop", fmt::format("s{}", shop)}, {"town", "t5"}}) - effect(shop) -
                   effect(5) - 0.5) < 0.3);
  CHECK(std::abs(predicted(network, {{"shop", "new"}, {"town", "t5"}}) - 6.5 - effect(5)) < 2);

  Network damaged = network;
  Labels labels = network.labels();
  labels.readings[0].kind = Reading::Kind::sine;
  check_error([&] { damaged.set_labels(labels); }, {"readings", "'shop'"});
}

TEST_CASE("a log scale in a table learns a power law over many decades") {
  const Values exponents = Random(5).reals(200, -6, 6);
  Table table;
  table.add_numbers("k", cycling(200, 3)).add_numbers("mass", column_of(200, [&](int row) {
                                                        return std::pow(10, exponents[row]);
                                                      }));
  table.add_numbers("rate", column_of(200, [&](int row) { return 3 * std::pow(10, 0.75 * exponents[row]); }));
  CHECK(has(Outline(table).notes, "'mass' spans 12 decades; `log_scale`"));
  const Network network = train(table, {.log_scale = "mass,rate", .layers = "1"}, Device::host()).network;
  for (const double mass : {1e-5, 1.0, 1e4})
    CHECK(std::abs(predicted(network, {{"k", "1"}, {"mass", fmt::format("{}", mass)}}) /
                       (3 * std::pow(mass, 0.75)) -
                   1) < 0.01);
  check_error([&] { predicted(network, {{"k", "1"}, {"mass", "0"}}); }, {"'mass'", "not above 0"});
  check_error([&] { Outline(table, {.log_scale = "k"}); }, {"row 1, column 'k'", "not above 0"});
}

TEST_CASE("the held-out score of a table shows a model that has only memorised") {
  Table noise;
  for (int column = 0; column < 10; ++column)
    noise.add_numbers(fmt::format("x{}", column), Random(20 + column).reals(100, 0, 1));
  std::string notes;
  double last_loss = 1;
  const TableModel model = train(
      with_target(noise),
      {.on_note = [&](const std::string& line) { notes += line; }, .layers = "64:relu,1", .epochs = 300},
      Device::host(), {.on_epoch = [&](const Progress& progress) { last_loss = progress.loss; }});
  const HeldOutScore score = model.held_out.value_or(HeldOutScore());
  CHECK(last_loss < 1e-3);
  CHECK(score.rows == 100);
  CHECK(score.score < score.baseline);
  CHECK(std::abs(score.baseline) < 0.1);
  CHECK(has(notes, "no better than always answering the mean"));

  Table sided;
  sided.add_numbers("x", cycling(100, 5)).add_texts("y", column_of(100, [](int row) {
                                                      return std::string(row % 5 == 0 ? "rare" : "usual");
                                                    }));
  const HeldOutScore classes = train(sided, {}, Device::host()).held_out.value_or(HeldOutScore());
  CHECK(classes.is_accuracy);
  CHECK(classes.score == 1);
  CHECK(classes.baseline == 0.8);
}

TEST_CASE("the rows of a table that a run validates on have no part in its scaling or categories") {
  // Each row has a category of its own, so the model's categories tell which rows it trained on.
  Table table;
  table.add_texts("row", column_of(20, [](int row) { return fmt::format("r{}", row); }))
      .add_numbers("w", column_of(20, [](int row) { return row * row + 0.5; }));
  table = with_target(table);
  double validation_loss = 0;
  const TableModel model =
      train(table, {.categorical = "row", .layers = "1", .epochs = 2, .training = {.validation_share = 0.25}},
            Device::host(),
            {.on_epoch = [&](const Progress& progress) { validation_loss = progress.validation_loss; }});
  const Texts& known = model.network.labels().categories;
  REQUIRE(known.size() == 16);
  const Values outputs = values(Evaluator(model.network).run(TableEncoder(model.network).encode(table)));
  double mean = 0;
  double held_loss = 0;
  for (int row = 0; row < 20; ++row) {
    const bool trained = std::ranges::count(known, fmt::format("r{}", row)) > 0;
    mean += trained ? table.columns()[1].numbers[row] / 15 : 0;
    held_loss += trained ? 0 : std::pow(outputs[row] - table.columns()[2].numbers[row], 2) / 5;
  }
  check_each({validation_loss, values(model.network.layer_weights(1)[0]).back()}, {held_loss, mean}, 1e-5);
  CHECK(model.held_out.value_or(HeldOutScore()).rows == 5);
}

TEST_CASE("the area under a ROC curve is the share of pairs that are in order") {
  const auto area_by_pairs = [](Values negatives, const Values& positives) {
    std::ranges::sort(negatives);
    double sum = 0;
    for (const double score : positives) {
      const auto [first, last] = std::ranges::equal_range(negatives, score);
      sum += static_cast<double>(first - negatives.begin()) + static_cast<double>(last - first) / 2;
    }
    return sum / static_cast<double>(negatives.size()) / static_cast<double>(positives.size());
  };
  Random random(9);
  for (const std::size_t rows : {300, 300'000}) {
    Values negatives = random.reals(rows, 0, 10);
    Values positives = random.reals(rows / 3, 3, 12);
    for (std::size_t row = 0; row < rows / 3; row += 2) {
      negatives[row] = std::floor(negatives[row]);
      positives[row] = std::floor(positives[row]);
    }
    table::RocArea curve(1);
    for (const double score : negatives) curve.add(score, false);
    CHECK(!curve.area());
    for (const double score : positives) curve.add(score, true);
    CHECK(std::abs(curve.area().value_or(0) - area_by_pairs(negatives, positives)) <
          (rows < 1000 ? 1e-12 : 1e-4));
  }
}

TEST_CASE("no setting of a table's training is overridden or passed over") {
  Table line;
  line.add_numbers("x", {1, 2, 3, 4, 5, 6, 7, 9})
      .add_numbers("y", {1.5, 4.1, 5.7, 8.2, 9.9, 12.3, 13.8, 18.1});
  const auto weights = [&](TableSettings settings, const FitOptions& fit = {.epochs = 3}) {
    settings.layers = "1";
    return train(line, settings, Device::host(), fit).network.flat().weights;
  };
  // Left to itself, so small a network would get the rate 0.01.
  const Values slow = weights({.optimizer_settings = {{"rate", 1e-3}}});
  CHECK(weights({.training = {.optimizer = Adam{.rate = 1e-3}}, .given = {.optimizer = true}}) == slow);
  CHECK(weights({}) != slow);
  CHECK(weights({.epochs = 3}, {}) == weights({}));
  check_error([&] { weights({.epochs = 4}); }, {"different `epochs`"});
  check_error([&] { weights({.training = {.loss = Loss::huber, .loss_formula = "abs(y - t)"}}); },
              {"`loss_formula` excludes"});
}
