// The commands that evaluate a file: predict and score.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "formats/file.hpp"
#include "formats/numbers.hpp"
#include "report.hpp"
#include "samples.hpp"

namespace flatnet::cli {
namespace {

/// A CSV field that stays text: an apostrophe keeps a spreadsheet from running it as a formula.
std::string text_field(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0 && !parse_number(text, '.')) text = fmt::format("'{}", text);
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string header(const Network& network) {
  const Labels& labels = network.labels();
  std::vector<std::string> names = labels.targets;
  if (!labels.classes.empty()) {
    if (names.empty()) names = {"class"};
    const Layer& last = network.flat().layers.back();
    const std::string prefix =
        last.kind == LayerKind::softmax || last.activation.text == "sigmoid" ? "p_" : "score_";
    for (const std::string& label : std::span(labels.classes).last(network.outputs()))
      names.push_back(prefix + label);
  }
  while (names.size() < network.outputs()) names.push_back(fmt::format("output_{}", names.size() + 1));
  std::ranges::transform(names, names.begin(), text_field);
  return fmt::format("{}\n", fmt::join(names, ","));
}

/// A line for each row, with the shortest digits that read back to the same numbers.
std::string lines(const Tensor& values, const std::vector<std::string>& classes) {
  const std::vector<std::int64_t> chosen =
      classes.empty() ? std::vector<std::int64_t>{} : chosen_classes(values);
  std::string text;
  with_real(values.type(), [&]<class T>(T) {
    const std::vector<T> numbers = values.to_vector<T>();
    for (std::size_t row = 0; row < values.rows(); ++row) {
      if (!classes.empty())
        text += (chosen[row] < 0 ? "" : text_field(classes[static_cast<std::size_t>(chosen[row])])) + ",";
      fmt::format_to(std::back_inserter(text), "{}\n",
                     fmt::join(std::span(numbers).subspan(row * values.columns(), values.columns()), ","));
    }
  });
  return text;
}

}  // namespace

void predict(const Options& options) {
  const Device device = Device::named(options.device);
  const bool to_file = !options.output.empty() && options.output != "-";
  if (to_file) check_output(options.output, {options.data, options.model});
  const Evaluator evaluator(load_model(options.model, options), device, options.schedule);
  const Network& network = evaluator.network();
  const Samples samples(options, network, false);
  const Tensor inputs = samples.data().numbers(samples.input_columns(), network.precision(), false);

  std::optional<FileWriter> file;
  if (to_file) file.emplace(options.output);
  const auto write = [&](const std::string& text) { file ? file->write(text) : fmt::print("{}", text); };
  const bool plain = options.raw || options.jacobian;
  if (!plain) write(header(network));
  const std::size_t band =
      ceil_div(std::size_t{1} << 22, network.outputs() * (options.jacobian ? network.inputs() : 1));
  for (std::size_t first = 0; first < inputs.rows(); first += band) {
    const Tensor rows = inputs.view({first, std::min(band, inputs.rows() - first)});
    write(lines(options.jacobian ? evaluator.jacobian(rows) : evaluator.run(rows),
                plain ? std::vector<std::string>{} : network.labels().classes));
  }
  if (file) file->commit();
}

void score(const Options& options) {
  const Evaluator evaluator(load_model(options.model, options), Device::named(options.device),
                            options.schedule);
  const Network& network = evaluator.network();
  const Samples samples(options, network, true);
  const Dataset data = samples.dataset(network);
  const Evaluation result = evaluator.evaluate(data);
  nlohmann::ordered_json report{{"rows", data.inputs.rows()}, {"mse", result.mse}};
  if (!samples.classes_for(network).empty() || network.flat().layers.back().kind == LayerKind::softmax) {
    const std::vector<std::int64_t> chosen = chosen_classes(result.outputs);
    const std::vector<std::int64_t> wanted = chosen_classes(data.targets);
    double right = 0;
    for (std::size_t row = 0; row < chosen.size(); ++row) right += chosen[row] == wanted[row] ? 1 : 0;
    report["accuracy"] = right / static_cast<double>(chosen.size());
  }
  print_report(report, options.json);
}

}  // namespace flatnet::cli
