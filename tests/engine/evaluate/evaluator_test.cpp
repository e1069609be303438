#include <clocale>
#include <cmath>
#include <locale>
#include <numeric>

#include "support/networks.hpp"

using namespace support;

namespace {

Values counting(std::size_t count) {
  Values numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Values on_the_line(Values x) {
  for (double& value : x) value = 2 * value + 1;
  return x;
}

}  // namespace

TEST_CASE("any batch from 0 rows up is evaluated, and nothing is written past it") {
  for (const Way& way : all_ways()) {
    INFO(way.name);
    const Evaluator evaluator(line_network(), way.device, way.schedule);
    for (const std::size_t rows : {0, 1, 127, 129, 257, 200003}) {
      const Tensor outputs = tensor(Values(rows + 40, -7), {rows + 40, 1}, DType::f32, way.device);
      evaluator.run(tensor(counting(rows), {rows, 1}, DType::f32, way.device), outputs.view({0, rows}));
      Values expected = on_the_line(counting(rows));
      expected.resize(rows + 40, -7);
      check_equal(values(outputs), expected);
    }
  }
}

TEST_CASE("a range of a data set gives its outputs, row errors and MSE on the device") {
  Network network = Network::input(1).dense(2).build();
  network.set_weights({1, 2, 0, 0});
  for (const Way& way : default_ways()) {
    const Dataset data =
        Dataset{tensor({9, 1, 2, 3, 9}, {5, 1}), tensor({0, 0, 0, 0, 2, 1, 0, 6, 0, 0}, {5, 2})}.to(
            way.device);
    const Evaluator evaluator(network, way.device);
    const Evaluation result = evaluator.evaluate(data, {.rows = {1, 3}});
    CHECK(result.outputs.device().info().id == way.device.info().id);
    check_equal(values(result.outputs), {1, 2, 2, 4, 3, 6});
    check_equal(values(result.row_errors), {5, 9, 9});
    check_each({result.mse}, {23.0 / 6}, 1e-7);
    const Evaluation nothing = evaluator.evaluate(data, {.rows = {5, 0}});
    CHECK(nothing.outputs.rows() == 0);
    CHECK(std::isnan(nothing.mse));
    check_error([&] { static_cast<void>(evaluator.evaluate(data, {.rows = {4, 2}})); },
                {"2 rows from 4", "5x1"});
  }
}

TEST_CASE("saturated and NaN inputs give the same answers everywhere") {
  // Each output is one activation of the input, 19 wide to cover a vector's body and its tail.
  NetworkBuilder builder = Network::input(19);
  builder.activation("relu").name("relu").from("input").activation("sigmoid").name("sigmoid");
  const Network network = builder.from("input").activation("tanh").concat("sigmoid").concat("relu").build();
  const std::vector<std::array<double, 4>> cases{{-1000, -1, 0, 0},
                                                 {89, 1, 1, 89},
                                                 {1000, 1, 1, 1000},
                                                 {support::nan, support::nan, support::nan, support::nan}};
  Values inputs;
  Values expected;
  for (const auto& row : cases) {
    inputs.insert(inputs.end(), 19, row[0]);
    for (std::size_t which = 1; which < 4; ++which) expected.insert(expected.end(), 19, row[which]);
  }
  std::vector<Way> ways = host_ways();
  ways.insert(ways.end(), {table_ways()[0], generated_ways()[0], generated_ways()[3]});
  for (const Way& way : ways) {
    INFO(way.name);
    check_equal(run(Evaluator(network, way.device, way.schedule), inputs), expected);
  }
  for (const Way& way : default_ways()) {
    check_equal(run(Evaluator(line_network(1, 0, "relu"), way.device), {support::nan, -1, 2}),
                {support::nan, 0, 2});
    const Values slopes =
        values(Evaluator(network, way.device).jacobian(tensor(inputs, {4, 19}).view({0, 3})));
    CHECK(std::ranges::all_of(slopes, [](double slope) { return slope == 0 || std::abs(slope) <= 1; }));
  }
}

TEST_CASE("softmax works on each row by itself, and on huge logits") {
  for (const Way& way : default_ways()) {
    const Evaluator evaluator(Network::input(2).softmax().build(), way.device);
    check_each(run(evaluator, {0, 0, 0, std::log(3.0), 1000, -1000, -infinity, 5, support::nan, 1}),
               {0.5, 0.5, 0.25, 0.75, 1, 0, 0, 1, support::nan, support::nan}, 1e-6);
  }
}

TEST_CASE("a comma locale changes neither kernels nor model files") {
  const Folder folder;
  save(line_network(0.5, 0.25), folder / "c.flatnet");
  Network wide = Network::input(1).dense(1024, "leaky_relu(slope=0.25)", Bias::no).build();
  wide.set_weights(Values(1024, 1));
  Values expected(1024, -0.5);
  expected.resize(2048, 3);

  std::locale::global(std::locale("de_DE.UTF-8"));
  const std::string decimal_mark = std::localeconv()->decimal_point;
  for (const Way& way : default_ways()) check_equal(run(Evaluator(wide, way.device), {-2, 3}), expected);
  save(line_network(0.5, 0.25), folder / "de.flatnet");
  const Network loaded = load(folder / "c.flatnet");
  std::locale::global(std::locale::classic());

  CHECK(decimal_mark == ",");
  CHECK(folder.read("de.flatnet") == folder.read("c.flatnet"));
  for (const Way& way : default_ways()) {
    check_equal(run(Evaluator(loaded, way.device), {2}), {1.25});
    check_equal(run(Evaluator(load(folder / "de.flatnet"), way.device), {2}), {1.25});
  }
}

TEST_CASE("NaN that an earlier call left in the scratch does not survive") {
  Network network = Network::input(2).activation("x").dense(1, "linear", Bias::no).activation("x").build();
  network.set_weights({3, 4});
  for (const Way& way : all_ways()) {
    const Evaluator evaluator(network, way.device, way.schedule);
    check_equal(run(evaluator, Values(200, support::nan)), Values(100, support::nan));
    check_equal(run(evaluator, {1, 2}), {11});
  }
}

TEST_CASE("evaluators come and go, on several contexts in turn") {
  for (int round = 0; round < 50; ++round) {
    for (const Device& device : opencl_devices()) {
      check_equal(
          run(Evaluator(line_network(), device, {.style = Style::gpu, .products = Products::clblast}), {1}),
          {3});
    }
  }
  // Rows on one device are streamed through another.
  const std::vector<Device> devices = opencl_devices();
  check_equal(
      values(
          Evaluator(line_network(), devices.front()).run(tensor({1, 2}, {2, 1}, DType::f32, devices.back()))),
      {3, 5});
}

TEST_CASE("a redefined activation gets a new program") {
  for (const Way& way : default_ways()) {
    for (const double factor : {2, 3})
      check_equal(run(Evaluator(line_network(1, 0, {"k * x", {{"k", factor}}}), way.device), {1}), {factor});
  }
}

TEST_CASE("work past a buffer's limit is split without a trace") {
  const Values inputs = counting(5000);
  for (const Way& way : all_ways()) {
    if (way.device.info().kind == DeviceKind::host) continue;
    INFO(way.name);
    const Device small = way.device.with_limits({.buffer_bytes = 4096});
    const Evaluator evaluator(line_network(), small, way.schedule);
    const std::uint64_t before = small.counters().launches;
    check_equal(run(evaluator, inputs), on_the_line(inputs));
    CHECK(small.counters().launches - before >= 5);
    CHECK_THROWS_AS(tensor(inputs, {5000, 1}, DType::f32, small), ResourceError);
  }
  // Layer values that no buffer can hold come back on the host.
  const Device small = opencl_devices()[0].with_limits({.buffer_bytes = 4096});
  const Evaluation result =
      Evaluator(line_network(), small, {Path::table, Style::cpu})
          .evaluate({tensor(counting(1000), {1000, 1}, DType::f32, small)}, {.layer_values = true});
  CHECK(result.layer_values.device().info().id == "host");
  check_equal(values(result.outputs), on_the_line(counting(1000)));
}

TEST_CASE("a warmed-up call builds no program and allocates no buffer") {
  for (const Way& way : all_ways()) {
    INFO(way.name);
    const Evaluator evaluator(line_network(), way.device, way.schedule);
    Trainer trainer(line_network(), {.batch = 16, .schedule = way.schedule}, way.device);
    const Tensor inputs = tensor(counting(100), {100, 1}, DType::f32, way.device);
    const Tensor outputs = inputs.clone();
    const auto work = [&] {
      evaluator.run(inputs, outputs);
      run(evaluator, counting(50));
      trainer.fit({inputs, outputs}, {.epochs = 1});
    };
    work();
    const DeviceCounters before = way.device.counters();
    work();
    CHECK(way.device.counters().allocations == before.allocations);
    CHECK(way.device.counters().builds == before.builds);
  }
}

TEST_CASE("outputs may overlap the inputs") {
  const Evaluator evaluator(line_network(), Device::host(), {.launch_rows = 7});
  const Tensor rows = tensor(counting(100), {100, 1});
  evaluator.run(rows.view({0, 99}), rows.view({1}));
  check_equal(values(rows.view({1})), on_the_line(counting(99)));
  std::vector<float> numbers(20, 1);
  evaluator.run(std::span(numbers).first(19), std::span(numbers).last(19));
  CHECK(numbers.back() == 3);
}

TEST_CASE("wrong shapes and device names get an error that names the cause") {
  const Evaluator evaluator(Network::input(3).dense(2).build());
  std::vector<float> four(4);
  std::vector<float> three(3);
  check_error([&] { evaluator.run(four, three); }, {"4 inputs", "rows of 3"});
  check_error([&] { evaluator.run(three, four); }, {"2 outputs", "room for 4"});
  check_error([&] { static_cast<void>(evaluator.run(Tensor::zeros({5, 4}))); }, {"5x4", "rows of 3"});
  check_error([&] { evaluator.run(Tensor::zeros({5, 3}), Tensor::zeros({4, 2})); }, {"4x2", "5x2"});
  check_error([&] { evaluator.run(Tensor::zeros({5, 3}), Tensor::zeros({5, 2}, DType::f64)); },
              {"float64", "float32"});
  check_error([&] { static_cast<void>(evaluator.evaluate({Tensor::zeros({5, 3}), Tensor::zeros({5, 3})})); },
              {"targets are 5x3"});
  check_error([] { Device::named("cuda"); }, {"'cuda'", "host"});
  check_error([] { Device::named("opencl:99"); }, {"'opencl:99'", "opencl:0"});
  check_error([] { Evaluator(line_network(), Device::host(), {Path::table}); }, {"needs an OpenCL device"});
}

TEST_CASE("outputs may overlap inputs of the other precision") {
  Values memory = counting(4);
  const Tensor outputs = Tensor::over(std::span(reinterpret_cast<float*>(memory.data()) + 1, 4), {4, 1});
  Evaluator(line_network()).run(Tensor::over(memory, {4, 1}), outputs);
  check_equal(values(outputs), {1, 3, 5, 7});
}
