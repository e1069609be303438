#include "table/model/network_factory.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <algorithm>
#include <numeric>

#include "core/basics.hpp"
#include "core/names.hpp"
#include "network/endings.hpp"
#include "network/features.hpp"
#include "table/columns/input_labels.hpp"
#include "table/columns/label_index.hpp"
#include "table/columns/targets.hpp"
#include "table/encode/dataset_encoder.hpp"
#include "table/encode/input_encoder.hpp"
#include "table/model/load_model.hpp"
#include "table/read/spelling.hpp"

namespace flatnet::table {
namespace {

constexpr std::size_t embedded_features = 8;

std::string default_body(Shape input) {
  if (std::min(input.height, input.width) >= 8)
    return "conv32x3:relu,maxpool2,conv64x3:relu,maxpool2,128:relu,";
  return input.size() > 256 ? "256:relu,128:relu," : "64:relu,64:relu,";
}

std::string default_head(const Labels& labels, std::size_t targets, const RunSettings& options) {
  const std::size_t outputs = labels.classes.empty() ? targets : labels.classes.size();
  if (options.training.loss == Loss::binary_cross_entropy)
    return fmt::format("{}:sigmoid", labels.classes.size() == 2 ? 1 : outputs);
  return fmt::format(
      "{}{}", outputs,
      !labels.classes.empty() || options.training.loss == Loss::cross_entropy ? ":softmax" : "");
}

Shape stored_shape(const Samples& samples, const Labels& labels, const RunSettings& options) {
  const std::size_t inputs = labels.inputs.empty() ? samples.input_columns().size() : labels.inputs.size();
  if (options.input_shape.empty())
    return samples.data().shape().pixels() > 1 ? samples.data().shape() : Shape{inputs};
  const Shape shape = parse_shape(options.input_shape);
  if (!labels.categories.empty() && shape.pixels() > 1)
    fail("`input_shape` makes an image of numbers, but {} has text among its inputs", samples.data().name());
  if (saturating_product({shape.channels, shape.height, shape.width}) != inputs) {
    fail("`input_shape` {} does not fit the {} input columns of {}", to_string(shape), inputs,
         samples.data().name());
  }
  if (samples.data().has_other_images_than(shape)) {
    fail("`input_shape` is {}, but the images in {} are {}; leave it out", to_string(shape),
         samples.data().name(), to_string(samples.data().shape()));
  }
  return shape;
}

/// Whether the images seem to be stored as height x width x channels, as Keras and most image libraries store
/// them.
bool has_channels_last(const Samples& samples, const RunSettings& options) {
  const Shape shape = samples.data().shape();
  return samples.data().is(ArrayFormat::npy) && options.input_shape.empty() && shape.width <= 4 &&
         std::min(shape.channels, shape.height) > 4;
}

/// Returns the shape of a signal, if the data is an array of [rows, channels, length] and the layers, or the
/// model that they are added to, read it as such.
std::optional<Shape> signal_shape(const Samples& samples, const RunSettings& options,
                                  const std::vector<LayerSpec>& layers, const std::optional<Network>& trunk) {
  const ArrayLayout* const array = samples.data().array();
  if (array == nullptr || array->sides.size() != 2 || array->sides[0] == 1 || !options.input_shape.empty())
    return {};
  const Shape signal{array->sides[0], 1, array->sides[1]};
  const bool suits =
      trunk ? trunk->flat().layer_shapes[0] == signal : reads_signals(layers, signal.channels, signal.width);
  return suits ? std::optional(signal) : std::nullopt;
}

bool leaves_layers_open(const Samples& samples, const RunSettings& options, std::size_t rows) {
  const DataFile& data = samples.data();
  return options.layers.empty() && !options.given.optimizer_kind && options.input_shape.empty() &&
         options.start == "auto" && !options.no_scaling && data.shape().pixels() == 1 && !data.is_sparse() &&
         suits_recipe({rows, samples.input_columns().size()});
}

void check_precision_holds(const Moments& moments, const DataFile& file, const Columns& columns,
                           const RunSettings& options) {
  if (!moments.below_float32 || options.precision != DType::f32) return;
  fail("the values of {} in {} are too small for float32; use `precision` f64",
       quote(file.name_of(columns[*moments.below_float32])), file.name());
}

/// Throws at a target far beyond all the others. Its squared error would outweigh all the other rows, and
/// only the user knows whether it is real.
void check_for_lone_outliers(AllRows& rows, const Moments::Values& values_of, const Moments& targets,
                             const DataFile& file, const Columns& columns) {
  std::optional<Moments> sampled;
  for (std::size_t i = 0; i < targets.mean.size(); ++i) {
    if (targets.highest[i] - targets.lowest[i] < 4 * targets.spread[i]) continue;
    if (!sampled) sampled.emplace(rows, values_of, Shape{columns.size()}, true);
    if (const std::optional<double> value = sampled->lone_outlier(i)) {
      fail(
          "the target {} in {} has the value {}, far beyond all its others; if that marks a gap, empty its "
          "cells, and if it is real, give `loss` mse or `log_scale`",
          quote(file.name_of(columns[i])), file.name(), *value);
    }
  }
}

/// Whether a channel, of which these are the logarithms' moments, comes near the ends of float32's range.
bool leaves_float32(const Moments& logarithms, std::size_t place) {
  return logarithms.lowest[place] < -70 || logarithms.highest[place] > 70;
}

/// Throws if no precision can hold the spread of some target, and notes whether it takes float64.
void check_spreads(const Moments& targets, NetworkFactory::Statistics& statistics, const DataFile& file,
                   const Columns& columns, const RunSettings& options) {
  check_precision_holds(targets, file, columns, options);
  for (std::size_t place = 0; place < targets.spread.size(); ++place) {
    if (targets.spread[place] < 1e-150 || targets.spread[place] > 1e150)
      fail("a target in {} varies by {:.1g}, whose square is beyond float64; give it in another unit",
           file.name(), targets.spread[place]);
    statistics.needs_float64 |=
        targets.needs_float64 || (statistics.has_log_targets && leaves_float32(targets, place));
  }
}

/// Throws unless the layers that are kept get the same inputs that they have learnt from.
void check_same_inputs(const Network& trunk, const Labels& labels, Shape input, const DataFile& file) {
  const Labels own = row_labels(trunk);
  if (input.size() != trunk.inputs() || file.has_other_images_than(trunk.flat().layer_shapes[0]))
    fail("{} gives {} inputs, which do not fit the model's {}", file.name(), input.size(), trunk.inputs());
  if (!own.inputs.empty() && (own.inputs != labels.inputs || own.categories != labels.categories))
    fail("with `keep_layers`, {} must have the model's input columns in its order, with the same categories",
         file.name());
}

void append_logarithms(NetworkBuilder& builder, const std::vector<std::size_t>& places) {
  if (places.empty()) return;
  const std::size_t width = builder.shape().size();
  std::vector<std::size_t> order(width);
  std::iota(order.begin(), order.end(), places.size());
  for (std::size_t i = 0; i < places.size(); ++i) order[places[i]] = i;
  builder.select(places).activation("log(x)").concat("input").select(order);
}

bool is_code(const Labels& labels, std::size_t input) {
  return !labels.readings.empty() && labels.readings[input].kind == Reading::Kind::code;
}

std::vector<std::string> id_like_columns(const Labels& labels, std::size_t rows,
                                         const std::vector<std::string>& groups) {
  constexpr std::size_t fewest_rows_each = 100;
  std::vector<std::string> ids;
  for (const Feature& feature : features_of(labels, labels.inputs.size())) {
    const bool is_named_id = !feature.categories.empty() && names_ids(feature.name);
    if (is_named_id ||
        (feature.kind == Reading::Kind::code && feature.categories.size() * fewest_rows_each > rows) ||
        (feature.kind != Reading::Kind::days && std::ranges::count(groups, feature.name) > 0))
      ids.push_back(feature.name);
  }
  return ids;
}

/// Returns the embedding layer for the inputs that hold codes, or no layer if no code is used.
template <class IsUnused>
std::vector<LayerSpec> embedding_of_codes(const Labels& labels, const IsUnused& is_unused) {
  std::vector<std::size_t> places;
  for (std::size_t input = 0; input < labels.readings.size(); ++input) {
    if (is_code(labels, input)) places.push_back(input + 1);
  }
  if (std::ranges::all_of(places, [&](std::size_t place) { return is_unused(place - 1); })) return {};
  return {{fmt::format("embedding{}x{}(inputs={})", code_count(labels), embedded_features,
                       fmt::join(places, "+")),
           ""}};
}

}  // namespace

NetworkFactory::NetworkFactory(Samples& samples, AllRows& rows, const RunSettings& options)
    : samples_(samples),
      options_(options),
      layers_(options.layers.empty() ? std::vector<LayerSpec>{} : split_layers(options.layers)),
      trunk_(options.keep_layers ? std::optional(load_model(options.from, options)) : std::nullopt),
      columns_(samples, rows, options, layers_, trunk_ ? &*trunk_ : nullptr),
      takes_recipe_(leaves_layers_open(samples, options, rows.count())),
      all_(measure(rows, true)) {
  const Columns groups = samples.data().listed(options.split_by, "`split_by`");
  if (groups.size() > 1) fail<UsageError>("`split_by` takes one column, not {}", groups.size());
  ids_ = id_like_columns(all_.labels, rows.count(), samples.data().names_of(groups));
  if (const std::optional<Shape> signal = signal_shape(samples, options, layers_, trunk_); signal && !trunk_)
    note(options.on_note, "{0} is read as signals of {1} channels; for images, give `input_shape` {1}x{2}",
         samples.data().name(), signal->channels, signal->width);
  if (samples.data().is_sparse() && !all_.inputs.mean.empty() && !options.no_scaling && !trunk_)
    note(options.on_note,
         "some sparse column is far from 1 in size, so all are scaled, which takes as long as dense rows do");
  const DataFile& file = samples.target_file();
  if (all_.targets && all_.targets->constant && file.svmlight() == nullptr && options.target.empty() &&
      options.labels.empty() && rows.count() > 1 && !file.is(ArrayFormat::egb)) {
    fail("the last column of {} is the target by default, but it is constant; give `target`", file.name());
  }
  if (has_log_targets() && (!ends_linear() || options.no_scaling || !options.has_automatic_loss()))
    fail<UsageError>(
        "a target in `log_scale` needs scaling and a linear last layer, and has a loss of its own");
}

bool NetworkFactory::ends_linear() const {
  const std::string last =
      output_layer(layers_.empty() ? split_layers(default_head({}, 1, options_)) : layers_).activation;
  return last.empty() || last == "linear";
}

Shape NetworkFactory::input_shape(const Labels& labels) const {
  const Shape stored = stored_shape(samples_, labels, options_);
  if (trunk_ || !reads_sequence(layers_))
    return signal_shape(samples_, options_, layers_, trunk_).value_or(stored);
  const Shape sequence = as_read_by(layers_, stored);
  if (sequence.steps == 0) {
    fail(
        "the layers need an array of [rows, steps, values], but a row of {} is {}; for windows stored as "
        "flat rows, give `input_shape` STEPSxVALUES",
        samples_.data().name(), to_string(stored));
  }
  if (!options_.log_scale.empty()) fail<UsageError>("`log_scale` is for tables, not for sequences");
  return sequence;
}

void NetworkFactory::measure_steps(AllRows& rows, const NetworkBuilder& layers,
                                   Statistics& statistics) const {
  const Network network = layers.build({.precision = DType::f64});
  const DatasetEncoder encoder(samples_, network, options_.strict);
  const OutputSteps outputs = encoder.outputs();
  std::vector<std::string> classes = encoder.classes();
  bool is_binary = true;
  const auto values_of = [&](const SampleBlock& block) {
    Tensor values = counted_steps(encoder.targets(block), encoder.weights(block), outputs.count);
    is_binary = is_binary && std::ranges::all_of(values.to_vector<double>(),
                                                 [](double value) { return value == 0 || value == 1; });
    return values;
  };
  if (classes.empty()) statistics.targets.emplace(rows, values_of, Shape{outputs.width});
  const bool wants_classes =
      options_.task == "classify" || (options_.task.empty() && ending_of(network) == Ending::sigmoid);
  if (outputs.width == 1 && is_binary && wants_classes) classes = numbered_classes(2);
  if (options_.task == (classes.empty() ? "classify" : "regress")) {
    fail<UsageError>(
        "`task` {} does not suit {}: classes at each step are [rows, steps], and numbers [rows, steps, {}]",
        options_.task, samples_.target_file().name(), outputs.width);
  }
  if (classes.empty()) return;
  statistics.targets.reset();
  statistics.labels.classes = std::move(classes);
  statistics.labels.targets.clear();
}

std::vector<std::size_t> NetworkFactory::log_inputs(const Labels& labels) const {
  std::vector<std::size_t> places;
  auto column = samples_.input_columns().begin();
  for (const Feature& feature : features_of(labels, labels.inputs.size())) {
    if (columns_.takes_logarithm(*column++)) places.push_back(feature.first_input);
  }
  return places;
}

NetworkFactory::Statistics NetworkFactory::measure_inputs(AllRows& rows, Labels labels) const {
  const Shape shape = input_shape(labels);
  if (samples_.data().is_sparse()) {
    const Moments moments = sparse_moments(rows, samples_.input_columns());
    return {std::move(labels), moments, moments.needs_float64};
  }
  // Only numbers and dates are scaled. Scaling a one-hot input would make a rare category huge.
  Labels scaled;
  InputEncoder::Source source{{}, options_.strict};
  std::vector<std::size_t> places;
  std::vector<std::size_t> logarithms;
  auto column = samples_.input_columns().begin();
  for (const Feature& feature : features_of(labels, shape.size())) {
    const std::size_t own = *column++;
    if (!holds_number(feature.kind) && feature.kind != Reading::Kind::days) continue;
    if (columns_.takes_logarithm(own)) logarithms.push_back(places.size());
    if (!labels.readings.empty()) scaled.readings.push_back(labels.readings[feature.first_input]);
    source.columns.push_back(own);
    places.push_back(feature.first_input);
  }
  source.surprises.resize(places.size());
  const InputEncoder encoder(scaled, places.size(), DType::f64);
  const auto values_of = [&](const SampleBlock& block) {
    if (scaled.readings.empty() && logarithms.empty())
      return block.data.numbers(source.columns, block.data.exact_type(), true);
    const Tensor values = encoder.dense(block.data, source, true).clone();
    for (const std::size_t place : logarithms)
      values.view({}, {place, 1}).copy_from(ops::map("log(x)", {{"x", values.view({}, {place, 1})}}));
    return values;
  };
  const bool channels_last = has_channels_last(samples_, options_);
  const bool are_all = places.size() == shape.size();
  Moments moments(rows, values_of,
                  channels_last ? Shape{1, 1, shape.size()}
                  : are_all     ? shape
                                : Shape{places.size()},
                  takes_recipe_ || (samples_.data().has_cells() && shape.pixels() == 1));
  check_precision_holds(moments, samples_.data(), source.columns, options_);
  const bool needs_float64 = moments.needs_float64 || std::ranges::any_of(logarithms, [&](std::size_t place) {
                               return leaves_float32(moments, place);
                             });
  if (channels_last) moments.repeat(shape.channels);
  return {std::move(labels), are_all ? moments : moments.among(shape.size(), places), needs_float64};
}

NetworkFactory::Statistics NetworkFactory::measure(AllRows& rows, bool are_all) const {
  constexpr std::size_t most_one_hot = 1000;
  Statistics statistics = measure_inputs(
      rows, columns_.labels(takes_recipe_ ? Recipe::most_one_hot : most_one_hot, are_all ? nullptr : &rows));
  statistics.needs_float64 |= trunk_ && trunk_->precision() == DType::f64;
  const NetworkBuilder layers = body(statistics, std::nullopt);
  const Shape output = layers.shape();
  const DataFile& file = samples_.target_file();
  if (output.steps > 1) {
    measure_steps(rows, layers, statistics);
    if (statistics.targets)
      check_spreads(*statistics.targets, statistics, file, samples_.target_columns(), options_);
    return statistics;
  }
  if (options_.task == "classify" && statistics.labels.classes.empty())
    fail<UsageError>("`task` classify needs one target column, not {}", samples_.target_columns().size());
  if (!statistics.labels.classes.empty()) {
    fit_classes(statistics.labels.classes, output.size(), file.name());
    return statistics;
  }
  const Columns& columns = samples_.target_columns();
  if (output.size() != columns.size())
    fail("the last layer has {} outputs, but {} has {} target column(s)", output.size(), file.name(),
         columns.size());
  const auto values_of = [&](const SampleBlock& block) {
    Tensor values = block.targets().numbers(columns, block.targets().exact_type(), true);
    if (has_log_targets()) values = ops::map("log(x)", {{"x", values}});
    return values;
  };
  statistics.has_log_targets = has_log_targets();
  const Moments& targets = statistics.targets.emplace(rows, values_of, output);
  check_spreads(targets, statistics, file, columns, options_);
  if (are_all && takes_recipe_ && !has_log_targets() && options_.has_automatic_loss() &&
      options_.row_weights.empty())
    check_for_lone_outliers(rows, values_of, targets, file, columns);
  return statistics;
}

NetworkBuilder NetworkFactory::body(const Statistics& statistics, const std::optional<Recipe>& recipe) const {
  const Labels& labels = statistics.labels;
  const Moments& moments = statistics.inputs;
  const Shape input = input_shape(labels);
  if (trunk_) {
    check_same_inputs(*trunk_, labels, input, samples_.data());
    NetworkBuilder builder = trunk_->up_to(options_.keep_layers.value_or(0));
    append_layers(builder, layers_);
    return builder;
  }
  NetworkBuilder builder = Network::input(input);
  append_logarithms(builder, log_inputs(labels));
  const auto is_unused = [&](std::size_t i) {
    return recipe && !labels.readings.empty() &&
           this->is_unused(*recipe, labels.inputs[i], labels.readings[i].kind);
  };
  const std::vector<LayerSpec> embedding = embedding_of_codes(labels, is_unused);
  std::vector<LayerSpec> layers = embedding;
  layers.insert(layers.end(), layers_.begin(), layers_.end());
  const bool scales = !options_.no_scaling && !moments.mean.empty();
  if (scales) {
    Scaling scaling = suited_to_encodings(recipe ? moments.to_quartiles() : moments.to_standard(), input,
                                          layers, labels.inputs, moments.lowest, moments.highest);
    // A constant input is multiplied by 0, since training cannot tell what another value would do. So is an
    // unused input.
    for (std::size_t i = 0; i < scaling.multiply.size(); ++i) {
      if (moments.lowest[i] == moments.highest[i] || is_unused(i)) scaling.multiply[i] = 0;
    }
    builder.scaling(scaling);
  }
  if (has_channels_last(samples_, options_)) builder.rotate().rotate();
  // The scaled inputs are clamped. A limit of 30 keeps a far outlier from swamping training, and a limit of
  // 1e6 only prevents overflow.
  const bool is_limited = scales && (recipe || moments.has_outliers) && !starts_with_encoding(layers_);
  append_layers(builder, is_limited ? embedding : layers, labels.inputs);
  if (is_limited) {
    builder.activation({"max(min(x, most), -most)", {{"most", moments.has_outliers ? 30 : 1e6}}});
    append_layers(builder, layers_);
  }
  if (!layers_.empty()) return builder;
  const std::string head = default_head(labels, samples_.target_columns().size(), options_);
  if (!recipe) {
    append_layers(builder, split_layers(default_body(builder.shape()) + head));
    return builder;
  }
  std::vector<Reservoir> plain;
  for (std::size_t i = 0; i < moments.reservoirs.size(); ++i) {
    if (embedding.empty() || !is_code(labels, i))
      plain.push_back(is_unused(i) ? Reservoir() : moments.reservoirs[i]);
  }
  const LayerSpec last = split_layers(head)[0];
  recipe->append_to(builder, plain, std::stoul(last.head));
  if (!last.activation.empty()) builder.activation(last.activation);
  return builder;
}

Network NetworkFactory::network(const Statistics& statistics, const std::optional<Recipe>& recipe) const {
  NetworkBuilder builder = body(statistics, recipe);
  // Any other last activation has a range of its own, which the user chose for the targets as they are.
  if (statistics.targets && !options_.no_scaling && ends_linear())
    builder.scaling(statistics.targets->from_standard());
  if (has_log_targets()) builder.activation("exp(x)");
  Network network =
      builder.build({options_.precision.value_or(statistics.needs_float64 ? DType::f64 : DType::f32),
                     options_.training.seed, names::find<Start>(names::starts, options_.start, "start")});
  Labels labels = statistics.labels;
  // An array has no names, so the kept layers' names for a step's values stay.
  if (trunk_ && labels.inputs.empty() && row_labels(*trunk_).inputs.empty())
    labels.inputs = trunk_->labels().inputs;
  network.set_labels(std::move(labels));
  return network;
}

}  // namespace flatnet::table
