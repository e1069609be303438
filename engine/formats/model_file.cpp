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
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Port, name, dims, element, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TensorOrigin, name, dims, axes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerOrigin, layer, factors, shifts, input_factors, input_shifts, gains,
                                   shift_gains, offsets)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Origin, inputs, outputs, layers, tensors, notes)
// NOLINTEND

namespace {

using nlohmann::json;

constexpr std::string_view format_version = "4";

template <class Choice>
Choice choice(std::span<const std::string_view> known, const json& entry, const char* key) {
  return names::find<Choice>(known, entry.at(key).get<std::string>(), key);
}

json describe_attribute(const Layer& layer, Attribute attribute) {
  const Window& w = layer.window;
  switch (attribute) {
    case Attribute::units: return {{"units", layer.units}, {"bias", layer.bias}};
    case Attribute::activation:
      return {{"activation", layer.activation.text}, {"parameters", layer.activation.parameters}};
    case Attribute::window:
      return {{"size", {w.size.height, w.size.width}},
              {"stride", {w.stride.height, w.stride.width}},
              {"dilation", {w.dilation.height, w.dilation.width}},
              {"padding", {w.padding.top, w.padding.left, w.padding.bottom, w.padding.right}},
              {"padding_mode", names::of(names::padding_modes, w.padding.mode)},
              {"ceil", w.ceil}};
    case Attribute::groups: return {{"groups", layer.groups}};
    case Attribute::count_padding: return {{"count_padding", layer.count_padding}};
    case Attribute::shape: return {{"shape", {layer.shape.channels, layer.shape.height, layer.shape.width}}};
    case Attribute::axis: return {{"axis", names::of(names::axes, layer.axis)}};
    case Attribute::rate: return {{"rate", layer.rate}};
    case Attribute::epsilon: return {{"epsilon", layer.epsilon}};
    case Attribute::formula:
      return {
          {"formula", layer.formula.text}, {"parameters", layer.formula.parameters}, {"names", layer.names}};
    case Attribute::places: return {{"places", layer.places}};
    case Attribute::reduce: return {{"reduce", names::of(names::reductions, layer.reduce)}};
    case Attribute::grid:
      return {{"levels", layer.grid.levels}, {"features", layer.grid.features},
              {"table", layer.grid.table},   {"base", layer.grid.base},
              {"growth", layer.grid.growth}, {"smooth", layer.grid.smooth}};
    case Attribute::entries: return {{"entries", layer.entries}};
    case Attribute::features: return {{"features", layer.features}};
    case Attribute::scale: return {{"scale", layer.scale}};
  }
  return {};
}

json describe_layer(const Layer& layer) {
  json entry{{"kind", to_string(layer.kind)}, {"sources", layer.sources}};
  for (const Attribute attribute : type_of(layer.kind).attributes)
    entry.update(describe_attribute(layer, attribute));
  if (layer.frozen) entry["frozen"] = true;
  if (layer.tied != 0) entry["tied"] = layer.tied;
  return entry;
}

Shape read_shape(const json& sides) {
  return {count_in(sides.at(0)), count_in(sides.at(1)), count_in(sides.at(2))};
}

Window read_window(const json& entry) {
  const auto pair = [&](const char* key) {
    return Pair(count_in(entry.at(key).at(0)), count_in(entry.at(key).at(1)));
  };
  const json& pads = entry.at("padding");
  const Padding padding{count_in(pads.at(0)), count_in(pads.at(1)), count_in(pads.at(2)),
                        count_in(pads.at(3)),
                        choice<Padding::Mode>(names::padding_modes, entry, "padding_mode")};
  return {pair("size"), pair("stride"), padding, pair("dilation"), entry.at("ceil").get<bool>()};
}

std::vector<std::size_t> read_counts(const json& list) {
  std::vector<std::size_t> counts;
  for (const json& each : list) counts.push_back(count_in(each));
  return counts;
}

void read_attribute(const json& entry, Attribute attribute, Layer& layer) {
  const auto formula = [&](const char* key) {
    return Activation(entry.at(key).get<std::string>(), entry.at("parameters").get<Activation::Parameters>());
  };
  switch (attribute) {
    case Attribute::units:
      layer.units = count_in(entry.at("units"));
      entry.at("bias").get_to(layer.bias);
      break;
    case Attribute::activation: layer.activation = formula("activation"); break;
    case Attribute::window: layer.window = read_window(entry); break;
    case Attribute::groups: layer.groups = count_in(entry.at("groups")); break;
    case Attribute::count_padding: entry.at("count_padding").get_to(layer.count_padding); break;
    case Attribute::shape: layer.shape = read_shape(entry.at("shape")); break;
    case Attribute::axis: layer.axis = choice<Axis>(names::axes, entry, "axis"); break;
    case Attribute::rate: entry.at("rate").get_to(layer.rate); break;
    case Attribute::epsilon: entry.at("epsilon").get_to(layer.epsilon); break;
    case Attribute::formula:
      layer.formula = formula("formula");
      entry.at("names").get_to(layer.names);
      break;
    case Attribute::places: layer.places = read_counts(entry.at("places")); break;
    case Attribute::reduce: layer.reduce = choice<Reduce>(names::reductions, entry, "reduce"); break;
    case Attribute::grid:
      layer.grid = {count_in(entry.at("levels")),     count_in(entry.at("features")),
                    count_in(entry.at("table")),      entry.at("base").get<double>(),
                    entry.at("growth").get<double>(), entry.at("smooth").get<bool>()};
      break;
    case Attribute::entries: layer.entries = count_in(entry.at("entries")); break;
    case Attribute::features: layer.features = count_in(entry.at("features")); break;
    case Attribute::scale: entry.at("scale").get_to(layer.scale); break;
  }
}

Layer read_layer(const json& entry) {
  Layer layer{.kind = layer_kind_named(entry.at("kind").get<std::string>()),
              .sources = read_counts(entry.at("sources"))};
  for (const Attribute attribute : type_of(layer.kind).attributes) read_attribute(entry, attribute, layer);
  layer.frozen = entry.value("frozen", false);
  layer.tied = count_in(entry.value("tied", json(0U)));
  return layer;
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
  Reading reading{choice<Reading::Kind>(names::readings, entry, "kind"),
                  entry.at("fill").get<double>(),
                  entry.value("time", 0.0),
                  entry.value("codes", std::vector<std::string>()),
                  entry.value("unit", ""),
                  entry.value("format", "")};
  reading.decimal_comma = entry.value("decimal_comma", false);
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
  Archive archive{{{"format", "flatnet"},
                   {"version", std::string(format_version)},
                   {"input", json{input.channels, input.height, input.width}.dump()},
                   {"layers", layers.dump()},
                   {"labels", labels_to_json(labels)}},
                  {{"weights", flat.weights}},
                  flat.precision};
  if (!network.unknowns().empty()) archive.metadata["unknowns"] = unknowns_to_json(network.unknowns());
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
  return network;
}

/// What the format's later versions add to a checkpoint.
void add_progress(const TrainOptions& options, TrainerState& state, json& training, Archive& archive) {
  json history = json::array();
  for (const EpochRecord& record : state.history) {
    history.push_back({record.epoch, record.loss, record.validation_loss, record.validation_accuracy});
    for (const double loss : record.term_losses) history.back().push_back(loss);
  }
  training.update({{"clip_norm", options.clip_norm},
                   {"loss_formula", options.loss_formula},
                   {"class_weights", options.class_weights},
                   {"validation_share", options.validation_share},
                   {"patience", options.patience},
                   {"epoch_steps", state.place.steps},
                   {"epoch_rows", state.place.rows},
                   {"epoch_loss_sum", state.place.loss_sum},
                   {"epoch_loss_unit", state.place.loss_unit},
                   {"decay_start", state.decay_start},
                   {"unknowns", options.unknowns},
                   {"warmup_steps", options.warmup_steps},
                   {"decay_epochs", options.decay_epochs},
                   {"decay_factor", options.decay_factor},
                   {"epoch_term_sums", state.place.term_sums},
                   {"threads", state.threads},
                   {"ranks", state.ranks},
                   {"unknown_scales", state.unknown_scales},
                   {"data_fingerprint", state.data_fingerprint},
                   {"patience_start", state.patience_start},
                   {"best_epoch", state.best_epoch},
                   {"best_loss", state.best_loss}});
  archive.metadata["history"] = history.dump();
  archive.arrays["row_losses"] = std::move(state.place.row_losses);
  archive.arrays["latest_weights"] = std::move(state.latest_weights);
  if (!state.gradient.empty() && options.ranks)
    fail("a checkpoint cannot hold what each rank's `backward` has added; call `step` first");
  if (!state.gradient.empty()) archive.arrays["gradient"] = std::move(state.gradient);
  if (!state.curvature.empty()) archive.arrays[Archive::always_float64] = std::move(state.curvature);
}

/// JSON has null for a number that is not finite.
double figure(const json& value) { return value.is_null() ? unmeasured : value.get<double>(); }

void read_progress(const json& training, Archive& archive, Checkpoint& point) {
  training.at("clip_norm").get_to(point.options.clip_norm);
  point.options.loss_formula = training.value("loss_formula", "");
  training.at("class_weights").get_to(point.options.class_weights);
  training.at("validation_share").get_to(point.options.validation_share);
  point.options.patience = count_in(training.at("patience"));
  TrainerState& state = point.state;
  state.place = {count_in(training.at("epoch_steps")), count_in(training.at("epoch_rows")),
                 figure(training.at("epoch_loss_sum")), std::move(archive.arrays["row_losses"]),
                 training.value("epoch_loss_unit", 1.0)};
  state.place.term_sums = training.value("epoch_term_sums", state.place.term_sums);
  state.curvature = std::move(archive.arrays[Archive::always_float64]);
  TrainOptions& options = point.options;
  options.unknowns = training.value("unknowns", options.unknowns);
  options.warmup_steps = count_in(training.value("warmup_steps", json(options.warmup_steps)));
  options.decay_epochs = count_in(training.value("decay_epochs", json(options.decay_epochs)));
  options.decay_factor = training.value("decay_factor", options.decay_factor);
  state.decay_start = count_in(training.value("decay_start", json(0U)));
  state.threads = count_in(training.value("threads", json(0U)));
  state.ranks = count_in(training.value("ranks", json(1U)));
  state.unknown_scales = training.value("unknown_scales", state.unknown_scales);
  state.data_fingerprint = count_in(training.value("data_fingerprint", json(0U)));
  state.patience_start = count_in(training.value("patience_start", json(0U)));
  state.best_epoch = count_in(training.at("best_epoch"));
  training.at("best_loss").get_to(state.best_loss);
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
  json training{{"optimizer", names::of(names::optimizers, options.optimizer.index())},
                {"batch", options.batch},
                {"loss", names::of(names::losses, options.loss)},
                {"huber_delta", options.huber_delta},
                {"rate_decay", names::of(names::rate_decays, options.rate_decay)},
                {"shuffle", options.shuffle},
                {"seed", options.seed},
                {"steps", state.steps},
                {"epochs", state.epochs},
                {"planned_epochs", state.planned_epochs},
                {"last_loss", state.last_loss}};
  names::for_each_setting(options.optimizer, [&](const char* name, auto value) { training[name] = value; });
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
    TrainOptions options{names::optimizer(training.at("optimizer").get<std::string>()),
                         count_in(training.at("batch")),
                         choice<Loss>(names::losses, training, "loss"),
                         training.at("huber_delta").get<double>(),
                         choice<RateDecay>(names::rate_decays, training, "rate_decay"),
                         training.at("shuffle").get<bool>(),
                         count_in(training.at("seed"))};
    names::for_each_setting(options.optimizer, [&]<class T>(const char* name, T& value) {
      if constexpr (std::is_same_v<T, std::size_t>) {
        value = count_in(training.at(name));
      } else {
        training.at(name).get_to(value);
      }
    });
    Checkpoint point{std::move(network),
                     options,
                     {count_in(training.at("steps")), count_in(training.at("epochs")),
                      count_in(training.at("planned_epochs")), training.at("last_loss").get<double>(),
                      std::move(archive.arrays["moments"])}};
    if (archive.metadata["version"] != "1") read_progress(training, archive, point);
    // Up to version 3, a trainer accepted options that had no effect.
    reset_idle_options(point.options);
    return point;
  });
}

}  // namespace flatnet
