#include "predictions.hpp"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "device/matrix.hpp"
#include "formats/numbers.hpp"
#include "model.hpp"
#include "run/classes.hpp"

namespace flatnet::cli {
namespace {

/// A CSV field that stays text: an apostrophe keeps a spreadsheet from running it as a formula.
std::string text_field(std::string text) {
  const std::optional<double> number = plain_number<double>(text);
  const bool risky = trimmed(text).find_first_of("=+-@") == 0 || text.find_first_of("\t\r\n") == 0;
  if (risky && !(number && std::isfinite(*number))) text = fmt::format("'{}", text);
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos && !text.starts_with('#')) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string header(const Network& network, char delimiter) {
  const Labels& labels = network.labels();
  std::vector<std::string> names = labels.targets;
  if (!labels.classes.empty()) {
    if (names.empty()) names = {"class"};
    const Ending ending = ending_of(network);
    std::string prefix = ending == Ending::log_softmax ? "log_p_" : "score_";
    if (ending == Ending::softmax || ending == Ending::sigmoid) prefix = "p_";
    for (const std::string& label : std::span(labels.classes).last(network.outputs()))
      names.push_back(prefix + label);
  }
  while (names.size() < network.outputs()) names.push_back(fmt::format("output_{}", names.size() + 1));
  std::ranges::transform(names, names.begin(), text_field);
  return fmt::format("{}\n", fmt::join(names, std::string(1, delimiter)));
}

}  // namespace

PredictionWriter::PredictionWriter(const Options& options, const Network& network, std::size_t width) {
  const std::string name = lower_case(options.output);
  if (name.ends_with(".npy")) {
    array_.emplace(options.output, network.precision(), width);
    return;
  }
  if (!name.empty() && name != "-") file_.emplace(options.output);
  if (name.ends_with(".tsv")) delimiter_ = '\t';
  if (options.raw || options.jacobian) return;
  text_ = header(network, delimiter_);
  for (const std::string& label : network.labels().classes) class_fields_.push_back(text_field(label));
}

// The shortest digits that read back to the same numbers.
void PredictionWriter::write(const Tensor& outputs) {
  if (array_) {
    array_->write(outputs);
    return;
  }
  const std::vector<std::int64_t> chosen =
      class_fields_.empty() ? std::vector<std::int64_t>{} : chosen_classes(outputs);
  with_real(outputs.type(), [&]<class T>(T) {
    const Matrix matrix = outputs.matrix();
    std::array<char, 32> digits{};
    for (std::size_t row = 0; row < matrix.rows; ++row) {
      if (!chosen.empty()) {
        if (chosen[row] >= 0) text_ += class_fields_[static_cast<std::size_t>(chosen[row])];
        text_ += delimiter_;
      }
      for (const T value : std::span(matrix.row<T>(row), matrix.columns)) {
        char* end = fmt::format_to(digits.data(), FMT_COMPILE("{}"), value);
        *end++ = delimiter_;
        text_.append(digits.data(), static_cast<std::size_t>(end - digits.data()));
      }
      text_.back() = '\n';
    }
  });
  flush();
}

void PredictionWriter::flush() {
  if (file_) {
    file_->write(text_);
  } else if (std::fwrite(text_.data(), 1, text_.size(), stdout) != text_.size()) {
    fail("cannot write to standard output");
  }
  text_.clear();
}

void PredictionWriter::commit() {
  flush();
  if (array_) array_->commit();
  if (file_) file_->commit();
}

}  // namespace flatnet::cli
