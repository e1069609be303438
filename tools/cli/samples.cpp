#include "samples.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "device/matrix.hpp"
#include "formats/file.hpp"
#include "formats/numbers.hpp"

namespace flatnet::cli {
namespace {

Columns joined(Columns first, const Columns& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Whether a model's columns came from a table without a header.
bool are_positions(const std::vector<std::string>& names) {
  return std::ranges::all_of(names, [](const std::string& name) { return name.starts_with("column "); });
}

}  // namespace

Samples::Samples(const Options& options, DType type)
    : data_(std::make_shared<DataFile>(options.data, options.table, type)), target_file_(data_) {
  Columns left_out = data_->listed(options.ignore, "--ignore");
  if (!options.labels.empty()) {
    read_labels(options, type);
  } else {
    if (data_->table() == nullptr)
      fail<UsageError>("{} is an IDX file, so its targets need --labels FILE", data_->name());
    const Columns usable = data_->all_but(left_out);
    targets_ = options.target.empty() && !usable.empty() ? Columns{usable.back()}
                                                         : data_->listed(options.target, "--target");
    left_out = joined(left_out, targets_);
  }
  inputs_ = data_->all_but(left_out);
  if (inputs_.empty()) {
    fail("{} has no column left to be an input{}", data_->name(),
         data_->columns() == 1 ? "; if it has several, give --delimiter" : "");
  }
  if (data_->rows() == 0) fail("{} has no rows", data_->name());
  // The model will find its columns by these names, so they must be unique.
  if (data_->table() != nullptr) inputs_ = data_->named(data_->names_of(inputs_));
}

Samples::Samples(const Options& options, const Network& network, bool with_targets)
    : data_(std::make_shared<DataFile>(options.data, options.table, network.precision())),
      target_file_(data_) {
  Columns left_out = data_->listed(options.ignore, "--ignore");
  if (with_targets && !options.labels.empty()) {
    read_labels(options, network.precision());
    // A label file may hold other columns too, such as an id.
    const std::vector<std::string>& wanted = network.labels().targets;
    if (options.target.empty() && targets_.size() > 1 && target_file_->has_header() && !are_positions(wanted))
      targets_ = target_file_->named(wanted);
  } else if (with_targets) {
    targets_ = options.target.empty() ? default_targets(network, left_out)
                                      : data_->listed(options.target, "--target");
    left_out = joined(left_out, targets_);
  }
  // The model's own targets, listed in another order, are still paired by name.
  if (target_file_->has_header() && targets_.size() > 1 &&
      std::ranges::is_permutation(target_file_->names_of(targets_), network.labels().targets)) {
    targets_ = target_file_->named(network.labels().targets);
  }
  const std::vector<std::string>& names = network.labels().inputs;
  inputs_ = data_->all_but(left_out);
  // Positions name the columns of a file laid out as the training data was, not those of the inputs alone.
  const bool surplus = inputs_.size() > network.inputs() && !data_->has_header() && data_->table() != nullptr;
  const auto is_present = [&](const std::string& name) {
    return std::ranges::count(data_->table()->names(), name) > 0;
  };
  const bool as_trained =
      surplus && !names.empty() && are_positions(names) &&
      (!are_positions(network.labels().targets) || std::ranges::all_of(network.labels().targets, is_present));
  if (matches_by_name(names) || as_trained) inputs_ = data_->named(names);
  if (inputs_.size() != network.inputs()) {
    fail("the model takes {} inputs, but {} has {} columns for them", network.inputs(), data_->name(),
         inputs_.size());
  }
  const Shape expected = network.flat().layer_shapes[0];
  if (expected.pixels() > 1 && data_->shape().pixels() > 1 && data_->shape() != expected) {
    fail("the model takes images of {}, but those in {} are {}", to_string(expected), data_->name(),
         to_string(data_->shape()));
  }
  if (with_targets && data_->rows() == 0) fail("{} has no rows", data_->name());
}

bool Samples::matches_by_name(const std::vector<std::string>& names) const {
  return data_->has_header() && !are_positions(names);
}

Columns Samples::default_targets(const Network& network, const Columns& ignored) const {
  const Labels& labels = network.labels();
  if (data_->table() == nullptr)
    fail<UsageError>("{} is an IDX file, so its targets need --labels FILE", data_->name());
  if (matches_by_name(labels.targets)) return data_->named(labels.targets);
  const Columns usable = data_->all_but(ignored);
  if (usable.size() <= network.inputs()) {
    fail("{} has {} columns, and the model takes {} as inputs, so none is a target; give --labels FILE",
         data_->name(), usable.size(), network.inputs());
  }
  if (!labels.targets.empty() && !data_->has_header() && are_positions(labels.targets))
    return data_->named(labels.targets);
  if (!labels.targets.empty()) {
    fail("{} {} a header, unlike the training data, so say which columns are targets with --target",
         data_->name(), data_->has_header() ? "has" : "lacks");
  }
  return {usable.begin() + static_cast<std::ptrdiff_t>(network.inputs()), usable.end()};
}

void Samples::read_labels(const Options& options, DType type) {
  TableOptions table{.delimiter = options.table.delimiter, .decimal = options.table.decimal};
  // Beside data with semicolons, a comma is a decimal mark.
  if (data_->table() != nullptr && data_->table()->delimiter() == ';') table.delimiter = ';';
  if (options.table.header == true && data_->table() == nullptr) table.header = true;
  target_file_ = std::make_shared<DataFile>(options.labels, table, type);
  // A header above words looks like one more of them, but for the count.
  if (!target_file_->has_header() && target_file_->rows() == data_->rows() + 1 &&
      target_file_->table() != nullptr) {
    const Table& labels = *target_file_->table();
    bool unique = !labels.number(0, 0);
    for (std::size_t row = 1; row < labels.rows(); ++row) unique &= labels.text(row, 0) != labels.text(0, 0);
    table.header = true;
    if (unique || options.table.header == true)
      target_file_ = std::make_shared<DataFile>(options.labels, table, type);
  }
  if (target_file_->rows() != data_->rows()) {
    fail("{} has {} rows, but {} has {}", data_->name(), data_->rows(), target_file_->name(),
         target_file_->rows());
  }
  targets_ =
      options.target.empty() ? target_file_->all_but({}) : target_file_->listed(options.target, "--target");
}

std::vector<std::string> Samples::classes() const {
  const std::vector<std::string> labels = target_file_->labels(targets_[0]);
  const std::set<std::string> distinct(labels.begin(), labels.end());
  std::vector<std::string> sorted(distinct.begin(), distinct.end());
  std::ranges::sort(sorted, {}, [](const std::string& label) {
    return std::pair(parse_number(label, '.').value_or(HUGE_VAL), std::string_view(label));
  });
  return sorted;
}

std::vector<std::string> Samples::classes_for(const Network& network) const {
  if (targets_.size() != 1) return {};
  std::vector<std::string> classes = network.labels().classes;
  if (classes.empty() && network.outputs() > 1) {
    for (std::size_t index = 0; index < network.outputs(); ++index) classes.push_back(std::to_string(index));
  }
  return classes;
}

Dataset Samples::dataset(const Network& network) const {
  const Tensor inputs = data_->numbers(inputs_, network.precision(), true);
  const std::vector<std::string> classes = classes_for(network);
  if (classes.empty()) {
    if (targets_.size() != network.outputs()) {
      fail("the model gives {} outputs, but {} has {} target columns", network.outputs(),
           target_file_->name(), targets_.size());
    }
    return {inputs, target_file_->numbers(targets_, network.precision(), true)};
  }
  std::map<std::string, std::size_t> index_of;
  for (const std::string& label : classes) index_of.emplace(label, index_of.size());
  const std::vector<std::string> labels = target_file_->labels(targets_[0]);
  const Tensor targets = Tensor::zeros({labels.size(), network.outputs()}, network.precision());
  with_real(targets.type(), [&]<class T>(T) {
    const Matrix matrix = targets.matrix();
    for (std::size_t row = 0; row < labels.size(); ++row) {
      const auto found = index_of.find(labels[row]);
      if (found == index_of.end())
        target_file_->reject(row, targets_[0],
                             fmt::format("is none of the model's {} classes", classes.size()));
      if (network.outputs() == 1) {
        *matrix.row<T>(row) = static_cast<T>(found->second);
      } else {
        matrix.row<T>(row)[found->second] = 1;
      }
    }
  });
  return {inputs, targets};
}

std::vector<std::int64_t> chosen_classes(const Tensor& outputs) {
  std::vector<std::int64_t> chosen = ops::argmax(outputs, Per::row).to_vector<std::int64_t>();
  const std::vector<double> peaks = ops::max(outputs, Per::row).to_vector<double>();
  for (std::size_t row = 0; row < chosen.size(); ++row) {
    if (outputs.columns() == 1) chosen[row] = peaks[row] > 0.5 ? 1 : 0;
    if (std::isnan(peaks[row])) chosen[row] = -1;
  }
  return chosen;
}

Network load_model(const std::string& path, const Options& options) {
  Network network = load(path);
  if (options.precision) network.set_precision(*options.precision);
  return network;
}

void check_output(const std::string& output, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    std::error_code absent;
    if (std::filesystem::is_regular_file(output, absent) &&
        std::filesystem::equivalent(output, input, absent)) {
      fail<UsageError>("writing {} would replace an input; choose another name", printable(output));
    }
  }
  // Opening and closing a pipe would end its reader.
  if (!std::filesystem::is_fifo(output)) const FileWriter trial(output);
}

}  // namespace flatnet::cli
