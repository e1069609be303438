// The program's commands, and the options that the command line gives them. The folder `arguments` declares
// which command offers which option.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "flatnet/flatnet.hpp"
#include "internal.hpp"

namespace flatnet::cli {

// The commands are little more than calls of the table layer.
using namespace table;

struct TermOption {
  std::string file;
  std::vector<std::string> residuals;
  double weight = 1;
  bool squared = true;
  Box box{};  ///< If it has sides, it takes the place of the file.
};

/// What the command line said. A command reads the fields that it offers.
struct Options : RunSettings {
  std::string device = "auto";
  Schedule schedule;
  bool json = false;
  bool quiet = false;

  std::string model;
  std::string output;
  std::string log;
  std::string curve;

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<TermOption> terms;
  std::vector<std::string> formulas;

  bool raw = false;
  bool jacobian = false;
  bool importance = false;
  bool forget = false;
  bool plan = false;
  bool graph = false;
  bool source = false;
  bool train = false;
  std::size_t rows = 4096;
  std::size_t timeout = 300;  ///< In seconds.

  /// Whether the predictions go to a file, and not to standard output.
  [[nodiscard]] bool writes_file() const { return !output.empty() && output != "-"; }
};

void devices(const Options& options);
/// Trains on a table, or for `solve` on terms.
void train(const Options& options);
void evaluate(const Options& options);
void predict(const Options& given);
void score(const Options& given);
void convert(const Options& options);
void inspect(const Options& options);
void bench(const Options& options);
void tune(const Options& options);
void check(const Options& options);

}  // namespace flatnet::cli
