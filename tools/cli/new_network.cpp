#include "new_network.hpp"

#include <algorithm>
#include <set>

#include "categories.hpp"
#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"
#include "encoding.hpp"
#include "features.hpp"
#include "formats/numbers.hpp"
#include "layer_spec.hpp"
#include "moments.hpp"

namespace flatnet::cli {
namespace {

constexpr std::size_t most_guessed_classes = 10;
constexpr std::size_t most_classes = 65536;

std::vector<Tally> target_tallies(const Samples& samples, AllRows& rows) {
  const std::size_t column = samples.target_columns()[0];
  std::vector<Tally> tallies = std::move(rows.tally(Side::targets, {column}, most_classes)[0]);
  for (const Tally& each : tallies) {
    if (means_missing(each.label))
      rows.reject(Side::targets, each.first_row, column, "is a missing value; fill it in or remove the row");
  }
  return tallies;
}

/// Whether one target column holds classes. What the user said or implied comes before any guess.
/// A guess leaves the column's `tallies` behind.
bool holds_classes(const Samples& samples, AllRows& rows, const Options& options,
                   const std::vector<LayerSpec>& layers, std::vector<Tally>& tallies) {
  if (samples.target_columns().size() != 1) {
    if (options.task == "classify")
      fail<UsageError>("--task classify needs one target column, not {}", samples.target_columns().size());
    return false;
  }
  if (!options.task.empty()) return options.task == "classify";
  const std::string last = layers.empty() ? "" : layers.back().activation;
  if (last == "softmax" || options.loss == "cross-entropy") return true;

  tallies = target_tallies(samples, rows);
  const std::vector<std::string> labels = labels_of(tallies);
  const auto is_number = [](const std::string& label) { return parse_number(label, '.').has_value(); };
  const auto is_whole = [](const std::string& label) {
    return label.find_first_not_of("-0123456789") == std::string::npos;
  };
  // A few words among many numbers are typing errors, which reading the column as numbers will point out.
  const auto numbers = static_cast<std::size_t>(std::ranges::count_if(labels, is_number));
  if (2 * numbers <= labels.size() && labels.size() > most_guessed_classes &&
      (2 * labels.size() > rows.count() || labels.size() > most_classes)) {
    fail(
        "the targets in {}, such as {}, are neither numbers nor a few repeated classes; write them as plain "
        "numbers, or give --task classify",
        samples.target_file().name(), quote(labels.back()));
  }
  std::size_t rows_of_words = 0;
  for (const Tally& each : tallies) rows_of_words += is_number(each.label) ? 0 : each.count;
  if (numbers < labels.size())
    return 2 * numbers <= labels.size() && (numbers < 2 || 10 * rows_of_words >= rows.count());
  const bool whole = std::ranges::all_of(labels, [&](const std::string& label) {
    return is_whole(label) || label == "true" || label == "false";
  });
  if (last == "sigmoid" && layers.back().head == "1") return whole && labels.size() == 2;
  if (!layers.empty())
    return whole && layers.back().head == std::to_string(labels.size()) && labels.size() > 1;
  if (options.loss == "mse" || options.loss == "huber" || !options.loss_formula.empty()) return false;
  const bool few = labels.size() <= most_guessed_classes && 2 * labels.size() <= rows.count();
  const DataFile& file = samples.target_file();
  const bool idx_labels = file.is(ArrayFormat::idx) && file.array()->kind != 'f' && file.columns() == 1;
  // Beside images, whole numbers from 0 without a gap are classes too, however many.
  const bool image_labels = samples.data().shape().pixels() > 1 &&
                            labels == numbered_classes(labels.size()) && 2 * labels.size() <= rows.count();
  return whole && labels.size() > 1 && (few || idx_labels || image_labels);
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

Shape input_shape(const Samples& samples, const Labels& labels, const Options& options) {
  const std::size_t inputs = labels.inputs.empty() ? samples.input_columns().size() : labels.inputs.size();
  if (options.input_shape.empty())
    return samples.data().shape().pixels() > 1 ? samples.data().shape() : Shape{inputs};
  const Shape shape = parse_shape(options.input_shape);
  if (!labels.categories.empty() && shape.pixels() > 1)
    fail("--input-shape makes an image of numbers, but {} has text among its inputs", samples.data().name());
  if (saturating_product({shape.channels, shape.height, shape.width}) != inputs) {
    fail("--input-shape {} does not fit the {} input columns of {}", to_string(shape), inputs,
         samples.data().name());
  }
  if (samples.data().has_other_images_than(shape)) {
    fail("--input-shape is {}, but the images in {} are {}; leave it out", to_string(shape),
         samples.data().name(), to_string(samples.data().shape()));
  }
  return shape;
}

/// Keras and most image libraries store height x width x channels.
bool has_channels_last(const Samples& samples, const Options& options) {
  const Shape shape = samples.data().shape();
  return samples.data().is(ArrayFormat::npy) && options.input_shape.empty() && shape.width <= 4 &&
         std::min(shape.channels, shape.height) > 4;
}

/// The names that the files give. An array that is all inputs needs none.
Labels column_names(const Samples& samples) {
  const DataFile& data = samples.data();
  const DataFile& file = samples.target_file();
  if (data.svmlight() != nullptr) return {.columns = data.svmlight()->column_labels()};
  const bool has_others = samples.input_columns().size() < data.columns();
  const bool named = data.table() != nullptr || (has_others && !data.is(ArrayFormat::egb));
  Labels labels;
  if (named) labels.inputs = data.names_of(samples.input_columns());
  if (data.has_header() ? has_others : named) labels.columns = data.names_of(data.all_but({}));
  // Positions in a separate file mean nothing in the data's own.
  if (&file == &data ? named : file.has_header()) labels.targets = file.names_of(samples.target_columns());
  return labels;
}

/// Gives each column of text an input for each of its categories.
void add_categories(Labels& labels, const Samples& samples, AllRows& rows, const Options& options) {
  const Columns declared = samples.data().listed(options.categorical, "--categorical");
  if (declared.empty() && (samples.data().table() == nullptr || !options.input_shape.empty())) return;
  const std::vector<std::string> names = samples.data().names_of(samples.input_columns());
  std::vector<std::vector<std::string>> categories = categories_of(rows, samples.input_columns(), declared);
  labels.inputs.clear();
  for (std::size_t i = 0; i < names.size(); ++i) {
    std::vector<std::string>& own = categories[i];
    if (own.empty()) own = {""};
    labels.inputs.insert(labels.inputs.end(), own.size(), names[i]);
    labels.categories.insert(labels.categories.end(), own.begin(), own.end());
  }
  if (std::ranges::all_of(labels.categories, &std::string::empty)) labels.categories.clear();
}

void add_classes(Labels& labels, const Samples& samples, std::vector<Tally> tallies, const Options& options) {
  if (options.task.empty() && tallies.size() <= most_classes) merge_spellings(tallies, "--task classify");
  labels.classes = labels_of(tallies);
  const DataFile& file = samples.target_file();
  if (labels.classes.size() < 2 || labels.classes.size() > most_classes) {
    fail("the target {} in {} holds {}, but there must be 2 to {}; --target picks another column",
         quote(file.names_of(samples.target_columns())[0]), file.name(),
         labels.classes.size() < 2 ? "only one class" : "too many classes", most_classes);
  }
}

/// For targets that are numbers.
void check_targets_are_undeclared(const Samples& samples, const Options& options) {
  if (!options.task.empty() || !options.labels.empty()) return;
  const Columns declared = samples.data().listed(options.categorical, "--categorical");
  if (std::ranges::find_first_of(declared, samples.target_columns()) != declared.end())
    fail<UsageError>("--categorical is for inputs; for a target that holds classes, give --task classify");
}

/// The inputs for categories stay 0 and 1, so that a rare one is not huge.
Moments input_moments(const Samples& samples, AllRows& rows, const Labels& labels, Shape shape) {
  if (samples.data().is_sparse()) return {rows, Side::data, {}, {0}};
  if (labels.categories.empty()) return {rows, Side::data, samples.input_columns(), shape};
  Columns columns;
  std::vector<std::size_t> inputs;
  auto column = samples.input_columns().begin();
  for (const Feature& feature : features_of(labels, shape.size())) {
    if (feature.categories.empty()) {
      columns.push_back(*column);
      inputs.push_back(feature.first_input);
    }
    ++column;
  }
  return Moments(rows, Side::data, columns, {columns.size()}).among(shape.size(), inputs);
}

void check_precision_holds(const Moments& moments, const DataFile& file, const Options& options) {
  if (!moments.below_float32 || options.precision != DType::f32) return;
  fail("the values of {} in {} are too small for float32; use --precision f64",
       quote(file.names_of({*moments.below_float32})[0]), file.name());
}

/// Labels 0, 1, 2... name outputs directly, so the data may lack some of them.
void fit_classes(std::vector<std::string>& classes, std::size_t outputs, const std::string& file) {
  if (classes.size() == (outputs == 1 ? 2 : outputs)) return;
  std::vector<std::string> numbered = numbered_classes(std::min(outputs, most_classes));
  const auto by_value = [](const std::string& label) { return std::pair(label.size(), label); };
  if (classes.size() > outputs || !std::ranges::includes(numbered, classes, {}, by_value, by_value)) {
    fail("the last layer has {} outputs, but the targets in {} hold {} classes", outputs, file,
         classes.size());
  }
  classes = std::move(numbered);
}

/// Layers that are kept must get the inputs that they have learnt from.
void check_same_inputs(const Network& trunk, const Labels& labels, Shape input, const DataFile& file) {
  const Labels& own = trunk.labels();
  if (input.size() != trunk.inputs() || file.has_other_images_than(trunk.flat().layer_shapes[0]))
    fail("{} gives {} inputs, which do not fit the model's {}", file.name(), input.size(), trunk.inputs());
  if (!own.inputs.empty() && (own.inputs != labels.inputs || own.categories != labels.categories))
    fail("with --keep-layers, {} must have the model's input columns in its order, with the same categories",
         file.name());
}

}  // namespace

Network new_network(const Samples& samples, AllRows& rows, const Options& options) {
  std::vector<LayerSpec> layers =
      options.layers.empty() ? std::vector<LayerSpec>{} : split_layers(options.layers);
  Labels labels = column_names(samples);
  add_categories(labels, samples, rows, options);
  if (std::vector<Tally> tallies; holds_classes(samples, rows, options, layers, tallies))
    add_classes(labels, samples, tallies.empty() ? target_tallies(samples, rows) : tallies, options);
  const Shape input = input_shape(samples, labels, options);
  const bool channels_last = has_channels_last(samples, options);

  Moments inputs = input_moments(samples, rows, labels, channels_last ? Shape{1, 1, input.size()} : input);
  if (channels_last) inputs.repeat(input.channels);
  check_precision_holds(inputs, samples.data(), options);
  bool needs_float64 = inputs.needs_float64;
  NetworkBuilder builder = Network::input(input);
  if (options.keep_layers) {
    const Network trunk = load_model(options.from, options);
    check_same_inputs(trunk, labels, input, samples.data());
    builder = trunk.up_to(*options.keep_layers);
    needs_float64 |= trunk.precision() == DType::f64;
  } else {
    // Centring would fill sparse rows in.
    if (!options.no_scaling && !samples.data().is_sparse())
      builder.scaling(suited_to_encodings(inputs.to_standard(), input, layers, labels.inputs, inputs.lowest,
                                          inputs.highest));
    if (channels_last) builder.rotate().rotate();
  }
  const std::size_t targets = samples.target_columns().size();
  if (layers.empty()) layers = split_layers(default_layers(builder.shape(), labels, targets, options));
  append_layers(builder, layers, options.keep_layers ? std::vector<std::string>() : labels.inputs);
  const Shape output = builder.shape();
  const DataFile& file = samples.target_file();
  if (!labels.classes.empty()) {
    fit_classes(labels.classes, output.size(), file.name());
  } else {
    check_targets_are_undeclared(samples, options);
    if (output.size() != targets)
      fail("the last layer has {} outputs, but {} has {} target column(s)", output.size(), file.name(),
           targets);
    const Moments outputs{rows, Side::targets, samples.target_columns(), output};
    if (outputs.constant && file.svmlight() == nullptr && options.target.empty() && options.labels.empty() &&
        rows.count() > 1 && !file.is(ArrayFormat::egb)) {
      fail("the last column of {} is the target by default, but it is constant; give --target", file.name());
    }
    check_precision_holds(outputs, file, options);
    for (const double spread : outputs.spread) {
      if (spread < 1e-150 || spread > 1e150)
        fail("a target in {} varies by {:.1g}, whose square is beyond float64; give it in another unit",
             file.name(), spread);
    }
    needs_float64 |= outputs.needs_float64;
    // Any other last activation has a range of its own, which the user chose for the targets as they are.
    const bool linear = layers.back().activation.empty() || layers.back().activation == "linear";
    if (!options.no_scaling && linear) builder.scaling(outputs.from_standard());
  }
  Network network = builder.build({options.precision.value_or(needs_float64 ? DType::f64 : DType::f32),
                                   options.seed, names::find<Start>(names::starts, options.start, "start")});
  network.set_labels(std::move(labels));
  return network;
}

void name_columns(Network& network, const Samples& samples, const Options& options) {
  Labels labels = network.labels();
  const bool would_lose_names = !samples.data().has_header() && !are_positions(labels.inputs);
  const bool has_names = !labels.inputs.empty() || !labels.targets.empty();
  if (samples.data().svmlight() != nullptr) {
    if (!has_names) labels.columns = column_names(samples).columns;
    if (labels.classes.empty() && network.outputs() > 1 && samples.target_columns().size() == 1 &&
        labels.targets.empty())
      labels.classes = numbered_classes(network.outputs());
    return network.set_labels(std::move(labels));
  }
  if (has_names && (options.target.empty() || would_lose_names)) return;
  Labels names = column_names(samples);
  // Names that repeat could not find their columns again.
  if (std::set(names.inputs.begin(), names.inputs.end()).size() < names.inputs.size()) return;
  if (labels.classes.empty() && samples.target_columns().size() == 1 && network.outputs() > 1)
    labels.classes = numbered_classes(network.outputs());
  if (!labels.classes.empty() && names.targets.size() > 1) names.targets.clear();
  if (labels.classes.empty() && names.targets.size() != network.outputs()) names.targets.clear();
  if (!names.inputs.empty()) {
    auto name = names.inputs.begin();
    std::vector<std::string> inputs;
    for (const Feature& feature : features_of(labels, network.inputs()))
      inputs.insert(inputs.end(), std::max<std::size_t>(1, feature.categories.size()), *name++);
    labels.inputs = std::move(inputs);
    labels.columns = std::move(names.columns);
  }
  labels.targets = std::move(names.targets);
  network.set_labels(std::move(labels));
}

}  // namespace flatnet::cli
