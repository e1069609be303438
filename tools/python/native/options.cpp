#include "options.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "internal.hpp"

namespace flatnet::python {
namespace {

namespace nb = nanobind;

[[noreturn]] void reject(nb::handle options, const char* name, std::string_view needed) {
  fail("the option {} is {}; it must be {}", name, printable(nb::repr(options.attr(name)).c_str()), needed);
}

template <class T>
void read(nb::handle options, const char* name, T& value) {
  // Python takes True for 1, and bytes for a list of numbers.
  const nb::object given = options.attr(name);
  const bool misleads =
      nb::isinstance<nb::bytes>(given) || (PyBool_Check(given.ptr()) && !std::is_same_v<T, bool>);
  if (!misleads && nb::try_cast(given, value)) return;
  if constexpr (std::is_same_v<T, bool>) reject(options, name, "True or False");
  if constexpr (std::is_integral_v<T>) reject(options, name, "a whole number from 0 up");
  if constexpr (std::is_floating_point_v<T>) reject(options, name, "a number");
  reject(options, name, std::is_same_v<T, std::string> ? "text" : "a list of numbers");
}

template <class T>
void read(nb::handle options, const char* name, std::optional<T>& value) {
  if (!options.attr(name).is_none()) read(options, name, value.emplace());
}

/// Reads a choice by its name. `known` is in the order of the enumeration.
template <class Choice, std::size_t count>
void read(nb::handle options, const char* name, Choice& value,
          const std::array<std::string_view, count>& known) {
  std::string text;
  const auto found = nb::try_cast(options.attr(name), text) ? std::ranges::find(known, text) : known.end();
  if (found == known.end()) reject(options, name, fmt::format("one of {}", fmt::join(known, ", ")));
  value = static_cast<Choice>(found - known.begin());
}

}  // namespace

Schedule schedule_of(nb::handle schedule) {
  using std::string_view;
  Schedule result;
  read(schedule, "path", result.path, std::to_array<string_view>({"auto", "fused", "layered", "table"}));
  read(schedule, "style", result.style, std::to_array<string_view>({"auto", "cpu", "gpu"}));
  read(schedule, "products", result.products, std::to_array<string_view>({"auto", "generated", "clblast"}));
  read(schedule, "lanes", result.lanes, std::to_array<string_view>({"auto", "units", "rows"}));
  read(schedule, "launch_rows", result.launch_rows);
  read(schedule, "tile_rows", result.tile_rows);
  read(schedule, "group_size", result.group_size);
  read(schedule, "slab_depth", result.slab_depth);
  read(schedule, "held_values", result.held_values);
  read(schedule, "fuse", result.fuse);
  read(schedule, "host_layers", result.host_layers);
  return result;
}

TrainOptions train_options_of(nb::handle options) {
  TrainOptions result;
  const nb::object optimizer = options.attr("optimizer");
  result.optimizer = names::optimizer(nb::cast<std::string>(optimizer.attr("_name")));
  names::for_each_setting(result.optimizer,
                          [&](const char* name, auto& value) { read(optimizer, name, value); });
  result.batch = full_batch;
  if (!options.attr("batch").is_none()) read(options, "batch", result.batch);
  read(options, "loss", result.loss, names::losses);
  read(options, "loss_formula", result.loss_formula);
  read(options, "huber_delta", result.huber_delta);
  read(options, "rate_decay", result.rate_decay, names::rate_decays);
  read(options, "shuffle", result.shuffle);
  read(options, "seed", result.seed);
  read(options, "clip_norm", result.clip_norm);
  read(options, "class_weights", result.class_weights);
  read(options, "validation_share", result.validation_share);
  read(options, "patience", result.patience);
  read(options, "warmup_steps", result.warmup_steps);
  read(options, "decay_epochs", result.decay_epochs);
  read(options, "decay_factor", result.decay_factor);
  const nb::object unknowns = options.attr("unknowns");
  if (!nb::hasattr(unknowns, "items") || !nb::try_cast(nb::list(unknowns.attr("items")()), result.unknowns))
    reject(options, "unknowns", "a dict of names and numbers");
  result.schedule = schedule_of(options.attr("schedule"));
  return result;
}

TableSettings table_settings_of(nb::handle settings) {
  TableSettings result;
  TrainOptions& training = result.training;
  // Reads a setting unless it is None, which keeps the engine's default. Returns whether it did.
  const auto given = [&](const char* name, auto& value) {
    if (settings.attr(name).is_none()) return false;
    read(settings, name, value);
    return true;
  };
  std::string optimizer;
  std::string loss = "auto";
  std::string rate_decay;
  for (const auto& [name, text] : {std::pair{"target", &result.target},
                                   {"ignore", &result.ignore},
                                   {"categorical", &result.categorical},
                                   {"numeric", &result.numeric},
                                   {"log_scale", &result.log_scale},
                                   {"row_weights", &result.row_weights},
                                   {"split_by", &result.split_by},
                                   {"task", &result.task},
                                   {"layers", &result.layers},
                                   {"input_shape", &result.input_shape},
                                   {"start", &result.start},
                                   {"optimizer", &optimizer},
                                   {"loss", &loss},
                                   {"loss_formula", &training.loss_formula},
                                   {"class_weights", &result.class_weights},
                                   {"rate_decay", &rate_decay}})
    given(name, *text);
  result.given.optimizer_kind = !optimizer.empty();
  if (result.given.optimizer_kind) training.optimizer = names::optimizer(optimizer);
  result.given.rate_decay = !rate_decay.empty();
  if (result.given.rate_decay)
    training.rate_decay = names::find<RateDecay>(names::rate_decays, rate_decay, "rate decay");
  training.loss = names::find<Loss>(names::losses, loss, "loss");
  given("strict", result.strict);
  given("no_scaling", result.no_scaling);
  given("seed", training.seed);
  given("epochs", result.epochs);
  result.given.huber_delta = given("huber_delta", training.huber_delta);
  result.given.step_decay = given("decay_epochs", training.decay_epochs);
  result.given.step_decay |= given("decay_factor", training.decay_factor);
  given("warmup", training.warmup_steps);
  given("clip", training.clip_norm);
  // `validation` is a table, a file or a share. The Python settings keep a table alive.
  const nb::object validation = settings.attr("validation");
  if (nb::isinstance<Table>(validation)) {
    result.validation_table = nb::cast<const Table*>(validation);
  } else if (nb::isinstance<nb::str>(validation)) {
    given("validation", result.validation);
  } else {
    result.given.validation_share = given("validation", training.validation_share);
  }
  given("patience", training.patience);
  given("header", result.format.header);
  given("encoding", result.format.encoding);
  given("date_format", result.format.date_format);
  if (settings.attr("batch").equal(nb::str("full"))) training.batch = full_batch;
  result.given.batch = training.batch == full_batch || given("batch", training.batch);
  if (!settings.attr("precision").is_none())
    read(settings, "precision", result.precision.emplace(), std::to_array<std::string_view>({"f32", "f64"}));
  for (const auto& [name, key] : {std::pair{"rate", "rate"},
                                  {"momentum", "momentum"},
                                  {"weight_decay", "decay"},
                                  {"tolerance", "tolerance"}}) {
    if (!settings.attr(name).is_none()) read(settings, name, result.optimizer_settings[key]);
  }
  for (const auto& [name, mark] :
       {std::pair{"delimiter", &result.format.delimiter}, {"decimal", &result.format.decimal}}) {
    std::string text;
    if (!given(name, text)) continue;
    if (text.size() != 1) reject(settings, name, "one character");
    *mark = text.front();
  }
  return result;
}

}  // namespace flatnet::python
