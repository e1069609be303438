#include "cases.hpp"

#include <cmath>
#include <fstream>

#include <cstdlib>
#include <sstream>
#include "network/layers.hpp"
#include "networks.hpp"

namespace support {

namespace fs = std::filesystem;

Values read_numbers(const fs::path& path) {
  std::ifstream file(path);
  Values numbers;
  for (std::string line; std::getline(file, line);) {
    std::istringstream cells(line);
    for (std::string cell; std::getline(cells, cell, ',');)
      numbers.push_back(std::strtod(cell.c_str(), nullptr));
  }
  INFO(path.string());
  REQUIRE((file.eof() && !numbers.empty()));
  return numbers;
}

std::vector<fs::path> folders_in(const fs::path& parent, const std::string& prefix) {
  std::vector<fs::path> folders;
  for (const auto& entry : fs::directory_iterator(parent)) {
    if (entry.is_directory() && entry.path().filename().string().starts_with(prefix))
      folders.push_back(entry);
  }
  std::ranges::sort(folders);
  REQUIRE(!folders.empty());
  return folders;
}

double worst_error(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) return infinity;
  double worst = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i]) continue;
    const double error = std::abs(actual[i] - expected[i]) / std::max(1.0, std::abs(expected[i]));
    worst = std::max(worst, std::isnan(error) ? infinity : error);
  }
  return worst;
}

double case_error(const Network& network, const fs::path& folder, const Device& device) {
  return worst_error(run(Evaluator(network, device), read_numbers(folder / "input.csv")),
                     read_numbers(folder / "expected.csv"));
}

std::string outline(const Network& network) {
  std::string text;
  for (const Layer& layer : std::span(network.flat().layers).subspan(1)) {
    text.append(text.empty() ? "" : " ").append(to_string(layer.kind));
    if (layer.activation != Activation()) text.append(":").append(layer.activation.text);
  }
  return text;
}

}  // namespace support
