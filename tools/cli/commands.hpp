#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "flatnet/flatnet.hpp"
#include "formats/table_layout.hpp"

namespace flatnet::cli {

/// The command line itself is wrong: exit status 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

struct TermOption {
  std::string file;
  std::vector<std::string> residuals;
  double weight = 1;
};

/// What the command line said. A command reads the fields that it offers.
struct Options {
  std::string device = "auto";
  std::optional<DType> precision;
  Schedule schedule;
  bool json = false;
  std::shared_ptr<Ranks> ranks;  ///< Under `mpirun`.

  std::string model;
  std::string data;
  std::string labels;
  std::string target;
  std::string ignore;
  std::string classes;
  std::string output;
  TableOptions table;
  std::optional<std::size_t> first_index;

  std::string layers;
  std::string input_shape;
  std::string from;
  std::string resume;
  std::string checkpoint;
  std::string log;
  std::string curve;
  std::string task;
  std::string categorical;
  std::string row_weights;
  std::string class_weights;
  std::string validation;  ///< A file.
  std::string validation_labels;
  double validation_share = 0;
  std::size_t patience = 0;
  double clip = 0;
  bool all_threads = false;
  bool no_scaling = false;
  bool quiet = false;
  std::optional<std::size_t> epochs;
  std::optional<std::size_t> batch;
  std::string optimizer;
  std::map<std::string, double> optimizer_settings;
  std::string loss = "auto";
  std::string loss_formula;
  std::optional<double> huber_delta;
  std::string rate_decay = "cosine";
  std::optional<std::size_t> decay_epochs;
  std::optional<double> decay_factor;
  std::size_t warmup_steps = 0;
  std::uint64_t seed = 1;
  std::string start = "auto";
  std::optional<std::size_t> keep_layers;
  std::optional<std::string> freeze;

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<TermOption> terms;
  Unknowns unknowns;
  std::vector<std::string> formulas;

  bool raw = false;
  bool jacobian = false;
  bool forget = false;
  bool plan = false;
  bool source = false;
  bool train = false;
  std::size_t rows = 4096;
  std::size_t timeout = 300;  ///< In seconds.
};

void devices(const Options& options);
/// On a table, or for `solve` on terms.
void train(const Options& options);
void evaluate(const Options& options);
void predict(const Options& options);
void score(const Options& options);
void convert(const Options& options);
void inspect(const Options& options);
void bench(const Options& options);
void tune(const Options& options);
void check(const Options& options);

/// The model at `path`, in the precision and with the class names asked for.
Network load_model(const std::string& path, const Options& options);

}  // namespace flatnet::cli
