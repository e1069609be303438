#include <fmt/format.h>

#include "support/networks.hpp"
#include "support/shell.hpp"

using namespace support;

TEST_CASE("shares cut the rows in order") {
  const Device host = Device::host();
  const auto counts = [](const DeviceShares& shares, std::size_t rows) {
    Values found;
    std::size_t end = 0;
    for (std::size_t i = 0; i < shares.devices().size(); ++i) {
      CHECK(shares.rows_of(i, rows).start == end);
      end += shares.rows_of(i, rows).count;
      found.push_back(static_cast<double>(shares.rows_of(i, rows).count));
    }
    return found;
  };
  check_equal(counts(DeviceShares({host, host, host}), 100), {33, 34, 33});
  check_equal(counts(DeviceShares({host, host, host}, {3, 0, 1}), 100), {75, 0, 25});
  check_equal(counts(DeviceShares({host, host}, {1e308, 1e308}), 10), {5, 5});
  check_equal(counts(DeviceShares({host, host}), 0), {0, 0});
  check_error([] { static_cast<void>(DeviceShares({Device::host()}).rows_of(3, 10)); }, {"no device 3"});
  check_error([] { DeviceShares({}); }, {"empty"});
  check_error([&] { DeviceShares({host, Device()}); }, {"auto"});
  check_error([&] { DeviceShares({host, host}, {1}); }, {"1 shares for 2 devices"});
  check_error([&] { DeviceShares({host, host}, {1, -1}); }, {"-1"});
  check_error([&] { DeviceShares({host, host}, {0, 0}); }, {"share 0"});
}

TEST_CASE("several devices give the oracle's rows in order") {
  const Problem problem = random_dense_problem(81, Loss::mean_squared, DType::f32, 203);
  const FlatNetwork& flat = problem.network.flat();
  const Device opencl = opencl_devices()[0];
  const Evaluator evaluator(problem.network, DeviceShares({opencl, Device::host(), opencl}, {2, 3, 1}));
  const Values expected = oracle::outputs(flat, problem.inputs);
  const std::uint64_t launches = opencl.counters().launches;
  check_close(run(evaluator, problem.inputs), expected, tolerance(DType::f32));
  CHECK(opencl.counters().launches >= launches + 2);
  for (const Device& home : {Device::host(), opencl}) {
    const Tensor inputs = problem.dataset(home).inputs;
    check_close(values(evaluator.run(inputs)), expected, tolerance(DType::f32));
    check_close(values(evaluator.jacobian(inputs)), oracle::jacobian(flat, problem.inputs),
                tolerance(DType::f32));
    check_close(values(evaluator.run(inputs.view({0, 1}))),
                {expected.begin(), expected.begin() + flat.layer_counts.back()}, tolerance(DType::f32));
    CHECK(evaluator.run(inputs.view({0, 0})).rows() == 0);
  }
}

TEST_CASE("two PoCL devices match one") {
  const Shell shell;
  const std::string two = "POCL_DEVICES='pthread pthread'";
  std::string list;
  for (const auto& device : nlohmann::json::parse(shell.flatnet("devices --json", 0, two))) {
    if (has(device["driver"], "Portable Computing Language"))
      list.append(list.empty() ? "" : ",").append(device["id"].get<std::string>());
  }
  REQUIRE(has(list, ","));
  const std::string first = list.substr(0, list.find(','));
  const std::string second = list.substr(first.size() + 1);
  shell.flatnet("train boxes.csv --target kind --epochs 1 -o m.flatnet");
  for (const std::string command :
       {"predict m.flatnet boxes.csv --device ", "score m.flatnet boxes.csv --json --device "}) {
    const std::string alone = shell.flatnet(command + first, 0, two);
    CHECK(shell.flatnet(command + list, 0, two) == alone);
    CHECK(shell.flatnet(command + fmt::format("'{}=1, {}=2.5'", first, second), 0, two) == alone);
  }
  CHECK(nlohmann::json::parse(shell.flatnet("bench m.flatnet --json --device " + list, 0, two))["device"] ==
        list);
  shell.refuses("predict m.flatnet boxes.csv --device host=1,host", 2, "give every device a share, or none");
  shell.refuses("predict m.flatnet boxes.csv --device host=x,host=1", 2, "a share is a number");
  shell.refuses("predict m.flatnet boxes.csv --device host,auto", 2, "auto cannot be among them");
  shell.refuses("train boxes.csv -o n.flatnet --device host,host", 2, "training takes one device");
}
