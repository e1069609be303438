// Columns in units that make their values very large or very small.
#include <fmt/format.h>

#include <cmath>

#include "formats/npy.hpp"
#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace support;

namespace {

/// Rows of the law y = 3a - b, with a and y in these units.
Values linear_law(double input_unit, double target_unit) {
  Random random(71);
  Values rows;
  for (int row = 0; row < 200; ++row) {
    const Values x = random.reals(2, 1, 2);
    rows.insert(rows.end(), {x[0] * input_unit, x[1], (3 * x[0] - x[1]) * target_unit});
  }
  return rows;
}

void write_law(const Shell& shell, double input_unit, double target_unit) {
  const Values rows = linear_law(input_unit, target_unit);
  std::string table = "a,b,y\n";
  for (std::size_t i = 0; i < rows.size(); i += 3)
    table += fmt::format("{},{},{}\n", rows[i], rows[i + 1], rows[i + 2]);
  shell.write("law.csv", table);
  shell.write("new.csv", fmt::format("{},1.25\n", 1.5 * input_unit));
}

}  // namespace

TEST_CASE("a column is learnt in any unit") {
  const Shell shell;
  const std::string settings = " --layers 1 --epochs 100 --rate 0.05 -o model";
  for (const auto& [input_unit, target_unit] :
       {std::pair(1e-36, 1.0), std::pair(1.0, 1e-36), std::pair(1e-200, 1e-60), std::pair(1e200, 1e45)}) {
    INFO(input_unit, " to ", target_unit);
    write_law(shell, input_unit, target_unit);
    shell.flatnet("train law.csv" + settings);
    check_each(numbers_in(shell.flatnet("predict model new.csv --raw")), {3.25 * target_unit}, 1e-3);
  }
  // An array of float32 holds these values, but not their squares.
  for (const double unit : {1e-25, 1e25}) {
    NpyWriter array(shell / "law.npy", DType::f32, 3);
    array.write(tensor(linear_law(unit, unit), {200, 3}));
    array.commit();
    write_law(shell, unit, unit);
    shell.flatnet("train law.npy" + settings);
    check_each(numbers_in(shell.flatnet("predict model new.csv --raw")), {3.25 * unit}, 1e-3);
  }
  write_law(shell, 1, 1e200);
  shell.refuses("train law.csv" + settings, 1, "square is beyond float64");
  write_law(shell, 1e-50, 1);
  shell.refuses("train law.csv --precision f32" + settings, 1, "'a' in law.csv are too small for float32");
}

TEST_CASE("a float32 loss is reported for targets whose squares float32 cannot hold") {
  std::vector<Way> ways = host_ways();
  ways.insert(ways.end(), {table_ways()[0], generated_ways()[5]});
  for (const double unit : {0x1p83, 0x1p-80}) {
    // The outputs are 3 and 5 units, and the errors 1 and 3.
    Network network = Network::input(1).dense(1).scaling({{0}, {1}}).build();
    network.set_weights({2, 1, 0, unit});
    const Dataset data{tensor({1, 2}, {2, 1}), tensor({2 * unit, 2 * unit}, {2, 1})};
    for (const Way& way : ways) {
      INFO(way.name, " in units of ", unit);
      check_equal({Trainer(network, {.schedule = way.schedule}, way.device).fit(data, {.epochs = 1}).loss},
                  {5 * unit * unit});
    }
    const TrainOptions huber{.loss = Loss::huber, .huber_delta = 2 * unit};
    check_equal({Trainer(network, huber).fit(data, {.epochs = 1}).loss}, {2.25 * unit * unit});
    check_equal({Evaluator(network).evaluate(data).mse}, {5 * unit * unit});
  }
}
