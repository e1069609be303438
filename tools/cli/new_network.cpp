#include "new_network.hpp"

#include <algorithm>
#include <cmath>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "formats/numbers.hpp"
#include "layer_spec.hpp"

namespace flatnet::cli {
namespace {

constexpr std::size_t most_guessed_classes = 10;
constexpr std::size_t most_classes = 65536;

/// The mean and spread of each channel. A constant channel has spread 1, so that unseen values stay finite.
struct Moments {
  std::vector<double> mean;
  std::vector<double> spread;
  bool constant = true;
  bool needs_float64 = false;

  Moments(const Tensor& values, Shape shape) {
    for (std::size_t channel = 0; shape.pixels() > 1 && channel < shape.channels; ++channel) {
      const Tensor plane = values.view({}, {channel * shape.pixels(), shape.pixels()});
      mean.push_back(ops::mean(plane).item());
      spread.push_back(ops::standard_deviation(plane, Per::all, ops::Form::population).item());
    }
    if (shape.pixels() == 1) {
      mean = ops::mean(values, Per::column).to_vector<double>();
      spread = ops::standard_deviation(values, Per::column, ops::Form::population).to_vector<double>();
    }
    for (std::size_t i = 0; i < mean.size(); ++i) {
      constant &= spread[i] == 0;
      // Within such a spread, float32 has only a few hundred values. Timestamps are like this.
      needs_float64 |= spread[i] > 0 && spread[i] < std::abs(mean[i]) * 0x1p-15;
      if (spread[i] < 1e-30) spread[i] = 1;
    }
  }

  [[nodiscard]] Scaling to_standard() const {
    Scaling scaling{mean, spread};
    for (double& factor : scaling.multiply) factor = 1 / factor;
    return scaling;
  }

  [[nodiscard]] Scaling from_standard() const {
    Scaling scaling{mean, spread};
    for (std::size_t i = 0; i < mean.size(); ++i) scaling.subtract[i] = -mean[i] / spread[i];
    return scaling;
  }
};

/// A table is measured before float32 rounds it.
Moments moments_of(const DataFile& file, const Columns& columns, Shape shape, DType type) {
  return {file.numbers(columns, file.table() != nullptr ? DType::f64 : type, true), shape};
}

/// Whether one target column holds classes. What the user said or implied comes before any guess.
bool holds_classes(const Samples& samples, const Options& options, const std::vector<LayerSpec>& layers) {
  if (samples.target_columns().size() != 1) {
    if (options.task == "classify")
      fail<UsageError>("--task classify needs one target column, not {}", samples.target_columns().size());
    return false;
  }
  if (!options.task.empty()) return options.task == "classify";
  const std::string last = layers.empty() ? "" : layers.back().activation;
  if (last == "softmax" || options.loss == "cross-entropy") return true;

  const std::vector<std::string> labels = samples.classes();
  const auto is_number = [](const std::string& label) { return parse_number(label, '.').has_value(); };
  const auto is_whole = [](const std::string& label) {
    return label.find_first_not_of("-0123456789") == std::string::npos;
  };
  // A few words among many numbers are typing errors, which reading the column as numbers will point out.
  const auto numbers = static_cast<std::size_t>(std::ranges::count_if(labels, is_number));
  if (2 * numbers <= labels.size() && labels.size() > most_guessed_classes &&
      2 * labels.size() > samples.data().rows()) {
    fail(
        "the targets in {}, such as {}, are neither numbers nor a few repeated classes; write them as plain "
        "numbers, or give --task classify",
        samples.target_file().name(), quote(labels.back()));
  }
  if (numbers < labels.size()) return 2 * numbers <= labels.size();
  const bool whole = std::ranges::all_of(labels, [&](const std::string& label) {
    return is_whole(label) || label == "true" || label == "false";
  });
  if (last == "sigmoid" && layers.back().head == "1") return whole && labels.size() == 2;
  if (!layers.empty())
    return whole && layers.back().head == std::to_string(labels.size()) && labels.size() > 1;
  if (options.loss == "mse" || options.loss == "huber") return false;
  const bool few = labels.size() <= most_guessed_classes && 2 * labels.size() <= samples.data().rows();
  return whole && labels.size() > 1 && (few || samples.target_file().is_label_array());
}

std::string default_layers(Shape input, const Labels& labels, std::size_t targets, const Options& options) {
  std::string layers = input.size() > 256 ? "256:relu,128:relu," : "64:relu,64:relu,";
  if (std::min(input.height, input.width) >= 8)
    layers = "conv32x3:relu,maxpool2,conv64x3:relu,maxpool2,128:relu,";
  const std::size_t outputs = labels.classes.empty() ? targets : labels.classes.size();
  if (options.loss == "binary-cross-entropy")
    return layers + fmt::format("{}:sigmoid", labels.classes.size() == 2 ? 1 : outputs);
  return layers + fmt::format("{}{}", outputs,
                              !labels.classes.empty() || options.loss == "cross-entropy" ? ":softmax" : "");
}

Shape input_shape(const Samples& samples, const Options& options) {
  const std::size_t columns = samples.input_columns().size();
  if (options.input_shape.empty())
    return samples.data().table() != nullptr ? Shape{columns} : samples.data().shape();
  const Shape shape = parse_shape(options.input_shape);
  if (saturating_product({shape.channels, shape.height, shape.width}) != columns) {
    fail("--input-shape {} does not fit the {} input columns of {}", to_string(shape), columns,
         samples.data().name());
  }
  return shape;
}

Labels labels_for(const Samples& samples, bool classifying) {
  Labels labels{samples.data().names_of(samples.input_columns())};
  const DataFile& file = samples.target_file();
  // Positions in a separate file mean nothing in the data's own.
  if (&file == &samples.data() || file.has_header()) labels.targets = file.names_of(samples.target_columns());
  if (!classifying) return labels;
  labels.classes = samples.classes();
  if (labels.classes.size() < 2 || labels.classes.size() > most_classes) {
    fail("the targets in {} hold {} distinct classes; there must be 2 to {}", file.name(),
         labels.classes.size(), most_classes);
  }
  return labels;
}

/// Labels 0, 1, 2... name outputs directly, so the data may lack some of them.
void fit_classes(std::vector<std::string>& classes, std::size_t outputs, const std::string& file) {
  if (classes.size() == (outputs == 1 ? 2 : outputs)) return;
  std::vector<std::string> numbered(std::min(outputs, most_classes));
  for (std::size_t index = 0; index < numbered.size(); ++index) numbered[index] = std::to_string(index);
  const auto by_value = [](const std::string& label) { return std::pair(label.size(), label); };
  if (classes.size() > outputs || !std::ranges::includes(numbered, classes, {}, by_value, by_value)) {
    fail("the last layer has {} outputs, but the targets in {} hold {} classes", outputs, file,
         classes.size());
  }
  classes = std::move(numbered);
}

}  // namespace

Network new_network(const Samples& samples, const Options& options) {
  std::vector<LayerSpec> layers =
      options.layers.empty() ? std::vector<LayerSpec>{} : split_layers(options.layers);
  Labels labels = labels_for(samples, holds_classes(samples, options, layers));
  const Shape input = input_shape(samples, options);
  const std::size_t targets = samples.target_columns().size();
  if (layers.empty()) layers = split_layers(default_layers(input, labels, targets, options));

  const DType asked = options.precision.value_or(DType::f32);
  const Moments inputs = moments_of(samples.data(), samples.input_columns(), input, asked);
  bool needs_float64 = inputs.needs_float64;
  NetworkBuilder builder = Network::input(input);
  if (!options.no_scaling) builder.scaling(inputs.to_standard());
  append_layers(builder, layers);
  const Shape output = builder.shape();
  const DataFile& file = samples.target_file();
  if (!labels.classes.empty()) {
    fit_classes(labels.classes, output.size(), file.name());
  } else {
    if (output.size() != targets)
      fail("the last layer has {} outputs, but {} has {} target column(s)", output.size(), file.name(),
           targets);
    const Moments outputs = moments_of(file, samples.target_columns(), output, asked);
    if (outputs.constant && options.target.empty() && options.labels.empty() && file.rows() > 1) {
      fail("the last column of {} is the target by default, but it is constant; give --target", file.name());
    }
    needs_float64 |= outputs.needs_float64;
    // Any other last activation has a range of its own, which the user chose for the targets as they are.
    const bool linear = layers.back().activation.empty() || layers.back().activation == "linear";
    if (!options.no_scaling && linear) builder.scaling(outputs.from_standard());
  }
  Network network =
      builder.build({options.precision.value_or(needs_float64 ? DType::f64 : DType::f32), options.seed});
  network.set_labels(std::move(labels));
  return network;
}

}  // namespace flatnet::cli
