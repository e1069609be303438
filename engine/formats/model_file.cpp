#include "formats/model_file.hpp"

#include <algorithm>
#include <cmath>

#include "core/float_environment.hpp"
#include "core/names.hpp"
#include "flatnet/files.hpp"
#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/safetensors.hpp"
#include "network/layers.hpp"
#include "optimize/option_use.hpp"

namespace flatnet {

// NOLINTBEGIN: the library's macros.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(InputRange, lowest, highest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Port, name, dims, element, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TensorOrigin, name, dims, axes, whole, axis, start, groups)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorBlock, name, dims, start, columns, row, offsets)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LayerOrigin, layer, factors, shifts, input_factors,
                                                input_shifts, gains, shift_gains, offsets, blocks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Origin, inputs, outputs, layers, tensors, notes)
// NOLINTEND

namespace {

using nlohmann::json;

constexpr std::string_view format_version = "4";

using Choices = std::span<const std::string_view>;

// Each stored field is listed once, in a `visit_` function below. That function saves the fields if it is
// given a `FieldWriter`, and loads them if it is given a `FieldReader`.

struct FieldWriter {
  json& entry;

  void value(const char* key, const auto& field) const { entry[key] = field; }
  /// A field that older files lack. Loading such a file leaves the field's default.
  void optional(const char* key, const auto& field) const { value(key, field); }
  /// Several counts in one JSON array.
  void counts(const char* key, auto... fields) const { entry[key] = json::array({fields...}); }
  /// An enumerator, which is stored by its name.
  void choice(const char* key, Choices known, auto field) const { entry[key] = names::of(known, field); }
  /// An enumerator that is stored only if it is set.
  void optional_choice(const char* key, Choices known, const auto& field) const {
    if (field) choice(key, known, *field);
  }
};

struct FieldReader {
  const json& entry;

  void value(const char* key, auto& field) const { entry.at(key).get_to(field); }
  void value(const char* key, std::size_t& field) const { field = count_in(entry.at(key)); }
  void value(const char* key, std::vector<std::size_t>& field) const {
    for (const json& each : entry.at(key)) field.push_back(count_in(each));
  }
  void optional(const char* key, auto& field) const {
    if (entry.contains(key)) value(key, field);
  }
  void counts(const char* key, auto&... fields) const {
    for (std::size_t index = 0; std::size_t* field : {&fields...})
      *field = count_in(entry.at(key).at(index++));
  }
  template <class Choice>
  void choice(const char* key, Choices known, Choice& field) const {
    field = names::find<Choice>(known, entry.at(key).get<std::string>(), key);
  }
  void optional_choice(const char* key, Choices known, auto& field) const {
    if (entry.contains(key)) choice(key, known, field.emplace());
  }
};

void visit_attribute(const auto& fields, Attribute attribute, auto& layer) {
  auto& window = layer.window;
  auto& padding = window.padding;
  switch (attribute) {
    case Attribute::units: fields.value("units", layer.units); return fields.value("bias", layer.bias);
    case Attribute::activation:
      fields.value("parameters", layer.activation.parameters);
      return fields.value("activation", layer.activation.text);
    case Attribute::window:
      fields.counts("padding", padding.top, padding.left, padding.bottom, padding.right);
      fields.choice("padding_mode", names::padding_modes, padding.mode);
      fields.counts("size", window.size.height, window.size.width);
      fields.counts("stride", window.stride.height, window.stride.width);
      fields.counts("dilation", window.dilation.height, window.dilation.width);
      return fields.value("ceil", window.ceil);
    case Attribute::groups: return fields.value("groups", layer.groups);
    case Attribute::output_padding:
      return fields.counts("output_padding", layer.output_padding.height, layer.output_padding.width);
    case Attribute::upsampling:
      fields.counts("factor", layer.factor.height, layer.factor.width);
      return fields.choice("interpolation", names::interpolations, layer.interpolation);
    case Attribute::count_padding: return fields.value("count_padding", layer.count_padding);
    case Attribute::shape:
      return fields.counts("shape", layer.shape.channels, layer.shape.height, layer.shape.width);
    case Attribute::axis: return fields.choice("axis", names::axes, layer.axis);
    case Attribute::rate: return fields.value("rate", layer.rate);
    case Attribute::epsilon: return fields.value("epsilon", layer.epsilon);
    case Attribute::norm_axis: return fields.optional_choice("axis", names::axes, layer.norm_axis);
    case Attribute::formula:
      fields.value("parameters", layer.formula.parameters);
      fields.value("formula", layer.formula.text);
      return fields.value("names", layer.names);
    case Attribute::places: return fields.value("places", layer.places);
    case Attribute::reduce: return fields.choice("reduce", names::reductions, layer.reduce);
    case Attribute::grid:
      fields.value("levels", layer.grid.levels);
      fields.value("features", layer.grid.features);
      fields.value("table", layer.grid.table);
      fields.value("base", layer.grid.base);
      fields.value("growth", layer.grid.growth);
      return fields.value("smooth", layer.grid.smooth);
    case Attribute::entries: return fields.value("entries", layer.entries);
    case Attribute::features: return fields.value("features", layer.features);
    case Attribute::scale: return fields.value("scale", layer.scale);
    case Attribute::steps: return fields.value("steps", layer.steps);
    case Attribute::next: return fields.value("next", layer.next);
    case Attribute::reverse: return fields.value("reverse", layer.reverse);
    case Attribute::causal: return fields.value("causal", layer.causal);
  }
}

/// The fields that a checkpoint of any version has.
void visit_training(const auto& fields, TrainOptions& options, TrainerState& state) {
  fields.value("batch", options.batch);
  fields.choice("loss", names::losses, options.loss);
  fields.value("huber_delta", options.huber_delta);
  fields.choice("rate_decay", names::rate_decays, options.rate_decay);
  fields.value("shuffle", options.shuffle);
  fields.value("seed", options.seed);
  names::for_each_setting(options.optimizer,
                          [&](const char* name, auto& value) { fields.value(name, value); });
  fields.value("steps", state.steps);
  fields.value("epochs", state.epochs);
  fields.value("planned_epochs", state.planned_epochs);
  fields.value("last_loss", state.last_loss);
}

/// The fields that checkpoints have had since version 2, or a later version if they are optional.
void visit_progress(const auto& fields, TrainOptions& options, TrainerState& state) {
  fields.value("clip_norm", options.clip_norm);
  fields.optional("loss_formula", options.loss_formula);
  fields.value("class_weights", options.class_weights);
  fields.value("validation_share", options.validation_share);
  fields.value("patience", options.patience);
  fields.value("epoch_steps", state.place.steps);
  fields.value("epoch_rows", state.place.rows);
  fields.optional("epoch_loss_unit", state.place.loss_unit);
  fields.optional("epoch_term_sums", state.place.term_sums);
  fields.optional("unknowns", options.unknowns);
  fields.optional("warmup_steps", options.warmup_steps);
  fields.optional("decay_epochs", options.decay_epochs);
  fields.optional("decay_factor", options.decay_factor);
  fields.optional("decay_start", state.decay_start);
  fields.optional("threads", state.threads);
  fields.optional("ranks", state.ranks);
  fields.optional("unknown_scales", state.unknown_scales);
  fields.optional("data_fingerprint", state.data_fingerprint);
  fields.optional("patience_start", state.patience_start);
  fields.value("best_epoch", state.best_epoch);
  fields.value("best_loss", state.best_loss);
}

json describe_layer(const Layer& layer) {
  json entry{{"kind", to_string(layer.kind)}, {"sources", layer.sources}};
  for (const Attribute attribute : type_of(layer.kind).attributes)
    visit_attribute(FieldWriter{entry}, attribute, layer);
  if (layer.frozen) entry["frozen"] = true;
  if (layer.positive) entry["positive"] = true;
  if (layer.tied != 0) entry["tied"] = layer.tied;
  return entry;
}

Layer read_layer(const json& entry) {
  const FieldReader fields{entry};
  Layer layer{.kind = layer_kind_named(entry.at("kind").get<std::string>())};
  fields.value("sources", layer.sources);
  for (const Attribute attribute : type_of(layer.kind).attributes) visit_attribute(fields, attribute, layer);
  fields.optional("frozen", layer.frozen);
  fields.optional("positive", layer.positive);
  fields.optional("tied", layer.tied);
  return layer;
}

Shape read_shape(const json& sides) {
  return {count_in(sides.at(0)), count_in(sides.at(1)), count_in(sides.at(2)),
          sides.size() > 3 ? count_in(sides.at(3)) : 0};
}

json describe_reading(const Reading& reading) {
  json entry{{"kind", names::of(names::readings, reading.kind)}, {"fill", reading.fill}};
  if (reading.time != 0) entry["time"] = reading.time;
  if (!reading.codes.empty()) entry["codes"] = reading.codes;
  if (!reading.unit.empty()) entry["unit"] = reading.unit;
  if (!reading.format.empty()) entry["format"] = reading.format;
  if (reading.decimal_comma) entry["decimal_comma"] = true;
  if (reading.range) entry.update({{"range", *reading.range}, {"limits", reading.limits}});
  return entry;
}

Reading read_reading(const json& entry) {
  const FieldReader fields{entry};
  Reading reading;
  fields.choice("kind", names::readings, reading.kind);
  fields.value("fill", reading.fill);
  fields.optional("time", reading.time);
  fields.optional("codes", reading.codes);
  fields.optional("unit", reading.unit);
  fields.optional("format", reading.format);
  fields.optional("decimal_comma", reading.decimal_comma);
  if (entry.contains("range")) {
    entry.at("range").get_to(reading.range.emplace());
    entry.at("limits").get_to(reading.limits);
  }
  return reading;
}

Archive archive_of(const Network& network, const std::filesystem::path& path) {
  const FlatNetwork& flat = network.flat();
  if (!std::ranges::all_of(flat.weights, [](double weight) { return std::isfinite(weight); })) {
    fail("cannot write {}: a weight is NaN or infinite", printable(path.string()));
  }
  const Labels& labels = network.labels();
  for (const auto* list :
       {&labels.inputs, &labels.targets, &labels.classes, &labels.categories, &labels.columns}) {
    if (!std::ranges::all_of(*list, is_utf8))
      fail("cannot write {}: a label is not UTF-8 text", printable(path.string()));
  }
  for (const Reading& reading : labels.readings) {
    if (!std::ranges::all_of(reading.codes, is_utf8) || !is_utf8(reading.unit) || !is_utf8(reading.format))
      fail("cannot write {}: a category, a unit or a date format is not UTF-8 text",
           printable(path.string()));
  }
  json layers = json::array();
  for (const Layer& layer : flat.layers) layers.push_back(describe_layer(layer));
  const Shape input = flat.layer_shapes[0];
  json sides{input.channels, input.height, input.width};
  if (input.steps > 0) sides.push_back(input.steps);
  Archive archive{{{"format", "flatnet"},
                   {"version", std::string(format_version)},
                   {"input", sides.dump()},
                   {"layers", layers.dump()},
                   {"labels", labels_to_json(labels)}},
                  {{"weights", flat.weights}},
                  flat.precision};
  if (!network.unknowns().empty()) archive.metadata["unknowns"] = unknowns_to_json(network.unknowns());
  if (network.input_range() != InputRange())
    archive.metadata["input_range"] = range_to_json(network.input_range());
  if (network.origin() != Origin())
    archive.metadata["origin"] = json(network.origin()).dump(-1, ' ', false, json::error_handler_t::replace);
  return archive;
}

Network network_of(Archive& archive) {
  if (archive.metadata["format"] != "flatnet") fail("it is a safetensors file, but not a flatnet model");
  if (const std::string& version = archive.metadata["version"];
      version != "1" && version != "2" && version != "3" && version != format_version) {
    fail("its format version is {}, and this flatnet reads versions 1 to {}",
         quote(archive.metadata["version"]), format_version);
  }

  // The checksum does not cover the arrays' names, and an array that is absent counts as empty.
  for (const auto& [name, array] : archive.arrays) {
    if (name != "weights" && name != "moments" && name != "latest_weights" && name != "row_losses" &&
        name != "gradient" && name != Archive::always_float64)
      fail("it is damaged: it has an unknown array {}", quote(name));
  }
  std::vector<Layer> layers;
  for (const json& entry : parse_json(archive.metadata["layers"])) layers.push_back(read_layer(entry));
  Network network(read_shape(parse_json(archive.metadata["input"])), std::move(layers),
                  std::move(archive.arrays["weights"]), archive.type);
  network.set_labels(labels_from_json(archive.metadata["labels"]));
  if (archive.metadata.contains("origin"))
    network.set_origin(parse_json(archive.metadata["origin"]).get<Origin>());
  if (archive.metadata.contains("unknowns"))
    network.set_unknowns(unknowns_from_json(archive.metadata["unknowns"]));
  if (archive.metadata.contains("input_range"))
    network.set_input_range(range_from_json(archive.metadata["input_range"]));
  return network;
}

/// Stores what checkpoints have gained since version 1.
void add_progress(TrainOptions& options, TrainerState& state, json& training, Archive& archive) {
  json history = json::array();
  for (const EpochRecord& record : state.history) {
    history.push_back({record.epoch, record.loss, record.validation_loss, record.validation_accuracy});
    for (const double loss : record.term_losses) history.back().push_back(loss);
  }
  visit_progress(FieldWriter{training}, options, state);
  training["epoch_loss_sum"] = state.place.loss_sum;
  archive.metadata["history"] = history.dump();
  archive.arrays["row_losses"] = std::move(state.place.row_losses);
  archive.arrays["latest_weights"] = std::move(state.latest_weights);
  if (!state.gradient.empty() && options.ranks)
    fail("a checkpoint cannot hold what each rank's `backward` has added; call `step` first");
  if (!state.gradient.empty()) archive.arrays["gradient"] = std::move(state.gradient);
  if (!state.curvature.empty()) archive.arrays[Archive::always_float64] = std::move(state.curvature);
}

/// Reads a number that was stored as null if it was not finite.
double figure(const json& value) { return value.is_null() ? unmeasured : value.get<double>(); }

void read_progress(const json& training, Archive& archive, Checkpoint& point) {
  TrainerState& state = point.state;
  visit_progress(FieldReader{training}, point.options, state);
  state.place.loss_sum = figure(training.at("epoch_loss_sum"));
  state.place.row_losses = std::move(archive.arrays["row_losses"]);
  state.curvature = std::move(archive.arrays[Archive::always_float64]);
  state.gradient = std::move(archive.arrays["gradient"]);
  state.latest_weights = std::move(archive.arrays["latest_weights"]);
  for (const json& record : parse_json(archive.metadata["history"])) {
    state.history.push_back(
        {count_in(record.at(0)), figure(record.at(1)), figure(record.at(2)), figure(record.at(3))});
    for (std::size_t k = 4; k < record.size(); ++k)
      state.history.back().term_losses.push_back(figure(record.at(k)));
  }
  parse_json(archive.metadata["notes"]).get_to(point.notes);
}

/// Runs `read` on the file's archive, and puts the file's name in any error.
template <class Read>
auto reading(const std::filesystem::path& path, std::string bytes, const Read& read) {
  const DefaultVectorFloats floats;
  try {
    Archive archive = parse_archive(std::move(bytes));
    return read(archive);
  } catch (const Error& error) {
    fail("cannot load {}: {}", printable(path.string()), error.what());
  } catch (const json::exception& error) {
    fail("cannot load {}: its description is damaged: {}", printable(path.string()), quote(error.what()));
  }
}

}  // namespace

std::string labels_to_json(const Labels& labels) {
  json all{{"inputs", labels.inputs},
           {"targets", labels.targets},
           {"classes", labels.classes},
           {"categories", labels.categories},
           {"columns", labels.columns}};
  for (const Reading& reading : labels.readings) all["readings"].push_back(describe_reading(reading));
  return all.dump();
}

Labels labels_from_json(std::string_view text) {
  try {
    const json labels = parse_json(text);
    const auto list = [&](const char* key) { return labels.at(key).get<std::vector<std::string>>(); };
    const auto optional = [&](const char* key) { return labels.value(key, std::vector<std::string>()); };
    Labels read{list("inputs"), list("targets"), list("classes"), optional("categories"),
                optional("columns")};
    for (const json& entry : labels.value("readings", json::array()))
      read.readings.push_back(read_reading(entry));
    return read;
  } catch (const json::exception& error) {
    fail("its labels are damaged: {}", quote(error.what()));
  }
}

std::string unknowns_to_json(const Unknowns& unknowns) { return json(unknowns).dump(); }

Unknowns unknowns_from_json(std::string_view text) {
  try {
    return parse_json(text).get<Unknowns>();
  } catch (const json::exception& error) {
    fail("its unknowns are damaged: {}", quote(error.what()));
  }
}

std::string range_to_json(const InputRange& range) { return json(range).dump(); }

InputRange range_from_json(std::string_view text) {
  try {
    return parse_json(text).get<InputRange>();
  } catch (const json::exception& error) {
    fail("its inputs' range is damaged: {}", quote(error.what()));
  }
}

std::string reading_to_json(const Reading& reading) { return describe_reading(reading).dump(); }

Reading reading_from_json(std::string_view text) {
  try {
    return read_reading(parse_json(text));
  } catch (const json::exception& error) {
    fail("the reading {} is damaged: {}", quote(text), quote(error.what()));
  }
}

void write_model(const Network& network, const std::filesystem::path& path) {
  write_archive(archive_of(network, path), path);
}

std::string model_bytes(const Network& network, const std::filesystem::path& path) {
  return archive_bytes(archive_of(network, path), path);
}

Network read_model(const std::filesystem::path& path, std::string bytes) {
  return reading(path, std::move(bytes), network_of);
}

void save_checkpoint(const Trainer& trainer, const std::filesystem::path& path, const Notes& notes) {
  const DefaultVectorFloats floats;
  for (const auto& [key, text] : notes) {
    if (!is_utf8(key) || !is_utf8(text))
      fail("cannot write {}: a note is not UTF-8 text", printable(path.string()));
  }
  Archive archive = archive_of(trainer.network(), path);
  TrainOptions options = trainer.options();
  TrainerState state = trainer.state();
  json training{{"optimizer", names::of(names::optimizers, options.optimizer.index())}};
  visit_training(FieldWriter{training}, options, state);
  add_progress(options, state, training, archive);
  archive.metadata["training"] = training.dump();
  archive.metadata["notes"] = json(notes).dump();
  archive.arrays["moments"] = std::move(state.moments);
  write_archive(archive, path);
}

Checkpoint load_checkpoint(const std::filesystem::path& path) {
  return reading(path, read_file(path), [](Archive& archive) {
    Network network = network_of(archive);
    if (!archive.metadata.contains("training"))
      fail("it is a model, not a checkpoint: it holds no training state");
    const json training = parse_json(archive.metadata["training"]);
    Checkpoint point{std::move(network), {names::optimizer(training.at("optimizer").get<std::string>())}, {}};
    visit_training(FieldReader{training}, point.options, point.state);
    point.state.moments = std::move(archive.arrays["moments"]);
    if (archive.metadata["version"] != "1") read_progress(training, archive, point);
    // Up to version 3, a trainer accepted options that had no effect.
    reset_idle_options(point.options);
    return point;
  });
}

}  // namespace flatnet
