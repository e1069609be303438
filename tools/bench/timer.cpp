// flatnet's side of compare.py. It reads a device and a case from each line, runs the case once, and answers
// with the seconds taken and the mean of the result, by which the peers' results are checked.
#include <chrono>
#include <cstring>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <string>

#include "device/matrix.hpp"
#include "flatnet/flatnet.hpp"
#include "host/peak.hpp"
#include "host/threads.hpp"

using namespace flatnet;

namespace {

constexpr std::size_t side = 4096;
constexpr std::size_t gemm_side = 1024;
constexpr std::size_t images = 2048;

using Case = std::function<Tensor()>;
using Cases = std::map<std::string, Case>;

Tensor read_floats(const std::string& path, Extent extent, const Device& device) {
  std::vector<float> values(extent.size());
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(values.data()),
                 static_cast<std::streamsize>(values.size() * sizeof(float)))) {
    throw Error("cannot read " + path);
  }
  return Tensor::from(values, extent, device);
}

void add_cellwise(Cases& cases, const Tensor& a, const Tensor& b, const Tensor& c) {
  const Tensor out = a.clone();
  const Tensor row = b.view({0, 1}).clone();
  const Tensor column = b.view({}, {0, 1}).clone();
  const std::map<std::string, Tensor (*)(const ops::Operand&, const ops::Operand&, const Tensor&)> operators{
      {"add", ops::add},
      {"subtract", ops::subtract},
      {"multiply", ops::multiply},
      {"divide", ops::divide},
      {"power", ops::power},
      {"less", ops::less},
      {"less_equal", ops::less_equal},
      {"greater", ops::greater},
      {"greater_equal", ops::greater_equal},
      {"equal", ops::equal},
      {"not_equal", ops::not_equal},
      {"minimum", ops::minimum},
      {"maximum", ops::maximum},
      {"logical_and", ops::logical_and},
      {"logical_or", ops::logical_or}};
  const std::map<std::string, ops::Operand> rights{
      {"matrix", b}, {"row", row}, {"column", column}, {"scalar", 1.01}};
  for (const auto& op : operators) {
    for (const auto& right : rights)
      cases[op.first + "/" + right.first] = [=] { return op.second(a, right.second, out); };
    cases[op.first + "/outer"] = [=] { return op.second(column, row, out); };
  }
  cases["compare_and_set"] = [=] { return ops::compare_and_set(a, b, {.tolerance = 0.01}, out); };
  cases["map/two_matrices"] = [=] { return ops::map("(a - b) * b + a", {{"a", a}, {"b", b}}, out); };
  cases["map/three_matrices"] = [=] {
    return ops::map("(a - b) * c + a", {{"a", a}, {"b", b}, {"c", c}}, out);
  };
}

void add_reductions(Cases& cases, const Tensor& a) {
  using Reduce = Tensor (*)(const Tensor&, Per, const Tensor&);
  const std::map<std::string, Reduce> reductions{
      {"sum", ops::sum},
      {"product", ops::product},
      {"min", ops::min},
      {"max", ops::max},
      {"mean", ops::mean},
      {"argmin", ops::argmin},
      {"argmax", ops::argmax},
      {"variance", [](const Tensor& x, Per per,
                      const Tensor& out) { return ops::variance(x, per, ops::Form::sample, out); }},
      {"standard_deviation", [](const Tensor& x, Per per, const Tensor& out) {
         return ops::standard_deviation(x, per, ops::Form::sample, out);
       }}};
  for (const auto& reduction : reductions) {
    for (const auto& per :
         {std::pair("all", Per::all), std::pair("row", Per::row), std::pair("column", Per::column)}) {
      cases[reduction.first + "/" + per.first] = [=, out = Tensor()]() mutable {
        return out = reduction.second(a, per.second, out);
      };
    }
  }
}

Cases tensor_cases(const std::string& folder, const Device& device) {
  const auto read = [&](const char* name) { return read_floats(folder + "/" + name, {side, side}, device); };
  const Tensor a = read("a");
  const Tensor b = read("b");
  Cases cases;
  add_cellwise(cases, a, b, read("c"));
  add_reductions(cases, a);
  const auto corner = [](const Tensor& x) { return x.view({0, gemm_side}, {0, gemm_side}).clone(); };
  cases["gemm"] = [x = corner(a), y = corner(b), out = corner(a)] { return ops::gemm(x, y, {}, out); };
  // The C library's search for a byte that is not there is a pure, vectorised read, and none of flatnet's
  // code.
  cases["read"] = [zeros = Tensor::zeros({side, side}), found = Tensor::zeros({1, 1})] {
    host::in_parallel(host::thread_count(), [&](host::Share share) {
      const Range rows = share.of(side);
      if (std::memchr(zeros.matrix().row<float>(rows.start), 1, rows.count * side * sizeof(float)) != nullptr)
        throw Error("not zero");
    });
    return found;
  };
  return cases;
}

Cases image_cases(const std::string& folder, const Device& device) {
  const Window same{.size = 3, .padding = Padding::same()};
  NetworkBuilder builder = Network::input({1, 28, 28});
  builder.convolution(32, same, "relu").max_pool({2}).convolution(64, same, "relu").max_pool({2});
  Network network = builder.dense(128, "relu").dense(10, "softmax").build();
  network.set_weights(read_floats(folder + "/weights", {1, network.flat().weights.size()}, Device::host())
                          .to_vector<double>());
  const Dataset data{read_floats(folder + "/images", {images, 784}, device),
                     read_floats(folder + "/classes", {images, 10}, device)};
  const auto trainer = std::make_shared<Trainer>(network, TrainOptions{.batch = 128}, device);
  return {
      {"train", [=] { return Tensor::from(std::vector{trainer->fit(data, {.epochs = 1}).loss}, {1, 1}); }},
      {"evaluate", [=, evaluator = Evaluator(network, device), out = data.targets.clone()] {
         evaluator.run(data.inputs, out);
         return out.view({}, {0, 1});
       }}};
}

void serve(const std::string& folder) {
  std::map<std::pair<std::string, bool>, Cases> prepared;
  std::cout.precision(9);
  for (std::string device_name, name; std::cin >> device_name >> name;) {
    if (name == "peak") {
      std::cout << 1 / host::measure_fma_peak(DType::f32) << " 0\n" << std::flush;
      continue;
    }
    const Device device = Device::named(device_name);
    const bool on_images = name == "train" || name == "evaluate";
    Cases& cases = prepared[{device_name, on_images}];
    if (cases.empty()) cases = on_images ? image_cases(folder, device) : tensor_cases(folder, device);
    const Case& run = cases.at(name);
    const auto start = std::chrono::steady_clock::now();
    const Tensor result = run();
    device.finish();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    // A sample of the rows, so that checking does not warm the caches for the next run.
    const Tensor sample = result.view({0, std::min<std::size_t>(result.rows(), 4)});
    double total = 0;
    for (const double value : sample.to_vector<double>()) total += value;
    std::cout << elapsed.count() << ' ' << total / static_cast<double>(sample.size()) << '\n' << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw Error("usage: flatnet_timer FOLDER; compare.py runs it");
    serve(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
