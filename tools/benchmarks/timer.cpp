// flatnet's side of the benchmarks, which timing.py drives. It answers each line of its input:
//   DEVICE CASE   runs the case once, and prints the seconds taken
//   save VALUES   writes the latest result's first rows, at most VALUES doubles, to the file `result`
//   forget all    drops the prepared cases, since their files have changed
//   DEVICE peak   prints the seconds that one operation takes at the multiply-add peak
//   name DEVICE   describes the device
#include <chrono>
#include <fstream>
#include <iostream>

#include "cases.hpp"
#include "host/peak.hpp"

namespace flatnet::timer {
namespace {

void save(const Tensor& result, std::size_t most, const std::filesystem::path& path) {
  const std::vector<double> values =
      result.view({0, std::min(result.rows(), most / result.columns())}).to_vector<double>();
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(values.data()),
             static_cast<std::streamsize>(values.size() * sizeof(double)));
}

void serve(const std::filesystem::path& folder) {
  std::map<std::string, Cases> prepared;
  Tensor result;
  std::cout.precision(9);
  for (std::string first, second; std::cin >> first >> second; std::cout << '\n' << std::flush) {
    if (first == "save") {
      save(result, std::stoul(second), folder / "result");
    } else if (first == "forget") {
      prepared.clear();
    } else if (first == "name") {
      const DeviceInfo info = Device::named(second).info();
      std::cout << info.name << ", " << info.driver;
    } else if (second == "peak") {
      // Only a GPU has an estimate. The other devices run on the host's cores.
      const double estimate = Device::named(first).info().peak_flops;
      std::cout << 1 / (estimate > 0 ? estimate : host::measure_fma_peak(DType::f32));
    } else {
      const Device device = Device::named(first);
      Cases& cases = prepared[first];
      if (!cases.contains(second) && second == "read") cases[second] = read_case();
      if (!cases.contains(second) && second.find(':') == std::string::npos)
        cases.merge(tensor_cases(folder, device));
      if (!cases.contains(second)) cases[second] = network_case(second, folder, device);
      const Case& run = cases[second];
      const auto start = std::chrono::steady_clock::now();
      result = run();
      result.device().finish();
      std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
  }
}

}  // namespace

Tensor read_floats(const std::filesystem::path& path, std::size_t columns, const Device& device) {
  std::vector<float> values(std::filesystem::file_size(path) / sizeof(float));
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(values.data()),
                 static_cast<std::streamsize>(values.size() * sizeof(float)))) {
    throw Error("cannot read " + path.string());
  }
  return Tensor::from(values, {values.size() / columns, columns}, device);
}

}  // namespace flatnet::timer

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw flatnet::Error("usage: flatnet_timer FOLDER; tools/bench runs it");
    flatnet::timer::serve(argv[1]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
