#include "predictions.hpp"

#include <fmt/compile.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace flatnet::cli {
namespace {

/// Returns the text as a CSV field. An apostrophe keeps a spreadsheet from running it as a formula.
std::string text_field(std::string text) {
  const std::optional<double> number = parse_number(text, '.');
  const bool risky = trimmed(text).find_first_of("=+-@") == 0 || text.find_first_of("\t\r\n") == 0;
  if (risky && !(number && std::isfinite(*number))) text = fmt::format("'{}", text);
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos && text.find_first_of("#%") != 0) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

/// Returns the names of the result's columns. A classifier's rows start with the class that it chooses,
/// unless it chooses one at each step.
std::vector<std::string> result_names(const Network& network) {
  const Labels& labels = network.labels();
  std::vector<std::string> names = network.output_names();
  if (!labels.classes.empty() && OutputSteps(network).count == 1)
    names.insert(names.begin(), labels.targets.empty() ? "class" : labels.targets[0]);
  return names;
}

}  // namespace

PredictionFormat::PredictionFormat(const Options& options, const Network& network)
    : type_(network.precision()), width_(network.outputs() * (options.jacobian ? network.inputs() : 1)) {
  const std::string name = lower_case(options.output);
  is_array_ = name.ends_with(".npy");
  if (is_array_ && !options.keep.empty())
    fail<UsageError>("a .npy file holds only the outputs, so --keep needs CSV or TSV");
  if (name.ends_with(".tsv")) delimiter_ = '\t';
  const bool of_formulas = !options.formulas.empty();
  if (of_formulas) width_ = options.formulas.size();
  if (!of_formulas && !options.jacobian && !options.stream) steps_ = network.flat().layer_shapes.back().steps;
  if (options.raw || options.jacobian) return;
  names_ = of_formulas ? options.formulas : result_names(network);
  if (of_formulas || OutputSteps(network).count > 1) return;
  for (const std::string& label : network.labels().classes) class_fields_.push_back(text_field(label));
}

// Each number gets the fewest digits that read back as the same number.
void PredictionFormat::append(const Tensor& outputs, std::string& bytes) const {
  if (is_array_) {
    bytes += bytes_of(outputs);
    return;
  }
  const std::vector<std::int64_t> chosen =
      class_fields_.empty() ? std::vector<std::int64_t>{} : chosen_classes(outputs);
  // Printing a number takes longer than a small network takes to compute it.
  std::vector<std::string> parts(host::threads_for(8 * outputs.size()));
  with_real(outputs.type(), [&]<class T>(T) {
    const std::vector<T> values = outputs.to_vector<T>();
    host::in_parallel(parts.size(), [&](host::Share share) {
      const Range own = share.of(outputs.rows());
      std::string text;
      std::array<char, 32> digits{};
      for (std::size_t row = own.start; row < own.start + own.count; ++row) {
        if (!chosen.empty()) {
          if (chosen[row] >= 0) text += class_fields_[static_cast<std::size_t>(chosen[row])];
          text += delimiter_;
        }
        for (const T value : std::span(values).subspan(row * outputs.columns(), outputs.columns())) {
          char* end = fmt::format_to(digits.data(), FMT_COMPILE("{}"), value);
          *end++ = delimiter_;
          text.append(digits.data(), static_cast<std::size_t>(end - digits.data()));
        }
        text.back() = '\n';
      }
      parts[share.index] = std::move(text);
    });
  });
  for (const std::string& part : parts) bytes += part;
}

std::string PredictionFormat::after_cells(std::string_view lines, const Block& block, Range rows,
                                          const Columns& columns) const {
  std::string text;
  for (std::size_t row = rows.start; row < rows.start + rows.count; ++row) {
    for (const std::size_t column : columns) {
      const std::optional<std::string_view> cell = block.text(row, column);
      text +=
          cell ? text_field(std::string(*cell)) : fmt::format("{}", block.number(row, column).value_or(NAN));
      text += delimiter_;
    }
    // A class's name may hold a line break, within quotes.
    std::size_t end = 0;
    for (bool quoted = false; quoted || lines[end] != '\n'; ++end) quoted ^= lines[end] == '"';
    text += lines.substr(0, end + 1);
    lines.remove_prefix(end + 1);
  }
  return text;
}

std::string PredictionFormat::header(std::vector<std::string> kept) const {
  if (names_.empty()) return "";
  kept.insert(kept.end(), names_.begin(), names_.end());
  std::ranges::transform(kept, kept.begin(), text_field);
  return fmt::format("{}\n", fmt::join(kept, std::string(1, delimiter_)));
}

PredictionWriter::PredictionWriter(const Options& options, const PredictionFormat& format,
                                   std::vector<std::string> kept)
    : format_(format) {
  if (format.is_array()) {
    array_.emplace(options.output, format.type(), format.width(), format.steps());
    return;
  }
  if (options.writes_file()) file_.emplace(options.output);
  header_ = format.header(std::move(kept));
}

void PredictionWriter::write(std::string_view bytes) {
  if (array_) return array_->write(tensor_over(bytes, format_.width(), format_.type()));
  put(std::exchange(header_, {}));
  put(bytes);
}

void PredictionWriter::put(std::string_view text) {
  if (file_) {
    file_->write(text);
  } else if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) {
    fail("cannot write to standard output");
  }
}

void PredictionWriter::commit() {
  put(header_);
  if (array_) array_->commit();
  if (file_) file_->commit();
}

}  // namespace flatnet::cli
