// `Network`: its setters and their checks, the names of its inputs and outputs, and its summary.
#include "flatnet/network.hpp"

#include <fmt/ranges.h>

#include <set>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/pages.hpp"
#include "expr/activation.hpp"
#include "network/endings.hpp"
#include "network/features.hpp"
#include "network/layers.hpp"
#include "network/origin.hpp"
#include "network/precision.hpp"
#include "network/row_formulas.hpp"

namespace flatnet {
namespace {

std::string details(const FlatNetwork& network, const Layer& layer) {
  std::string text;
  const auto note = [&](const std::string& part) { text += (text.empty() ? "" : ", ") + part; };
  if (has_window(layer.kind)) {
    const Geometry geometry = geometry_of(layer, network.layer_shapes[layer.sources[0]]);
    const Slide& down = geometry.down;
    const Slide& across = geometry.across;
    note(fmt::format("window {}x{}", down.taps, across.taps));
    if (down.stride * across.stride > 1) note(fmt::format("stride {}x{}", down.stride, across.stride));
    if (down.dilation * across.dilation > 1)
      note(fmt::format("dilation {}x{}", down.dilation, across.dilation));
    if (down.before + down.after + across.before + across.after > 0) {
      note(fmt::format("padding {}+{} x {}+{}", down.before, down.after, across.before, across.after));
    }
    if (geometry.groups > 1) note(fmt::format("{} groups", geometry.groups));
  }
  if (layer.kind == LayerKind::transposed_convolution && layer.output_padding != Pair(0))
    note(fmt::format("output padding {}x{}", layer.output_padding.height, layer.output_padding.width));
  if (layer.kind == LayerKind::upsample)
    note(fmt::format("{}, by {}x{}", names::of(names::interpolations, layer.interpolation),
                     layer.factor.height, layer.factor.width));
  if (has_matrix(layer.kind) && !layer.bias) note("no bias");
  if (has_activation(layer.kind)) note(expr::describe(layer.activation));
  if (layer.kind == LayerKind::dropout) note(fmt::format("rate {}", layer.rate));
  if (layer.kind == LayerKind::formula)
    note(fmt::format("{} of {}", expr::describe(layer.formula), fmt::join(layer.names, ",")));
  if (layer.kind == LayerKind::reduce) note(std::string(names::of(names::reductions, layer.reduce)));
  if (type_of(layer.kind).has(Attribute::axis) && layer.axis != Axis::channels)
    note(fmt::format("along the {}", names::of(names::axes, layer.axis)));
  if (is_norm(layer.kind) && layer.norm_axis)
    note(fmt::format("along the {}", names::of(names::axes, *layer.norm_axis)));
  if (const HashGrid& grid = layer.grid; layer.kind == LayerKind::hash_grid) {
    note(fmt::format("{} levels from {} by {}, up to {}x{}{}", grid.levels, grid.base, grid.growth,
                     grid.table, grid.features, grid.smooth ? ", smooth" : ""));
  }
  if (layer.kind == LayerKind::embedding) note(fmt::format("{}x{}", layer.entries, layer.features));
  if (encoding_features(layer) > 0 && !layer.places.empty())
    note(fmt::format("of {} value(s)", layer.places.size()));
  if (layer.kind == LayerKind::state)
    note(fmt::format("layer {} one step {}", layer.next, layer.reverse ? "later" : "earlier"));
  if (layer.kind == LayerKind::delay) note(fmt::format("{} step(s)", layer.steps));
  if (layer.kind == LayerKind::last_step && layer.reverse) note("the first");
  if (layer.kind == LayerKind::attention)
    note(fmt::format("{} head(s){}", layer.groups, layer.causal ? ", causal" : ""));
  if (layer.positive) note("positive");
  if (layer.tied != 0) note(fmt::format("the weights of layer {}", layer.tied));
  if (!is_trained(layer)) note("frozen");
  return text;
}

/// Returns a name for each value of a row, from names that may be those of one step.
std::vector<std::string> for_each_step(const std::vector<std::string>& names, Shape shape) {
  if (names.empty() || names.size() == shape.size()) return names;
  std::vector<std::string> all;
  for (std::size_t step = 0; step < shape.steps; ++step) {
    for (const std::string& name : names) all.push_back(name_at_step(name, step));
  }
  return all;
}

}  // namespace

NetworkBuilder Network::input(std::size_t width) { return NetworkBuilder({width}); }

NetworkBuilder Network::sequence(std::size_t steps, std::size_t values) {
  if (steps == 0) fail("a sequence needs at least 1 step");
  return NetworkBuilder({.channels = values, .steps = steps});
}

NetworkBuilder Network::input(Shape shape) { return NetworkBuilder(shape); }

Network::Network(Shape input, std::vector<Layer> layers, std::vector<double> weights, DType precision)
    : flat_(flatten(input, std::move(layers), DType::f64)) {
  set_weights(std::move(weights));
  set_precision(precision);
}

void Network::set_weights(std::vector<double> weights) {
  if (weights.size() != flat_.weight_index.back()) {
    fail("the network has {} weights, but {} were given", flat_.weight_index.back(), weights.size());
  }
  check_positive_weights(flat_, weights);
  round_weights(weights, flat_.precision);
  flat_.weights = std::move(weights);
}

Network Network::without_weights() const {
  Network outline;
  outline.flat_ = flatnet::without_weights(flat_);
  outline.labels_ = labels_;
  outline.unknowns_ = unknowns_;
  outline.input_range_ = input_range_;
  outline.origin_ = origin_;
  return outline;
}

void Network::discard_weights(Range part) {
  release_pages(std::span(flat_.weights).subspan(part.start, part.count));
}

void Network::set_precision(DType precision) {
  if (precision == DType::i64) fail("a network's precision is float32 or float64, not int64");
  check_unknowns_fit(unknowns_, precision);
  round_weights(flat_.weights, precision);
  flat_.precision = precision;
}

void Network::set_labels(Labels labels) {
  const auto check = [](const auto& names, std::size_t needed, const char* what) {
    if (!names.empty() && names.size() != needed)
      fail("the network needs {} {}, not {}", needed, what, names.size());
  };
  const auto check_values = [&](const std::vector<std::string>& names, Shape shape, const char* what) {
    if (shape.steps <= 1 || names.empty() || names.size() == shape.size())
      return check(names, shape.size(), what);
    if (names.size() != shape.step().size())
      fail("the network needs {} {} for the values of a step, or {} for a whole window, not {}",
           shape.step().size(), what, shape.size(), names.size());
    if (std::set(names.begin(), names.end()).size() < names.size())
      fail("the {} of a step must differ from each other", what);
  };
  check_values(labels.inputs, flat_.layer_shapes.front(), "input names");
  check_values(labels.targets, labels.classes.empty() ? flat_.layer_shapes.back() : Shape{1}, "target names");
  if (!labels.inputs.empty() && labels.inputs.size() != inputs() &&
      !(labels.categories.empty() && labels.readings.empty()))
    fail("categories and readings need a name for each input, not the names of a step");
  check(labels.classes, std::max<std::size_t>(2, flat_.layer_shapes.back().step().size()), "class names");
  check(labels.categories, inputs(), "categories");
  if (!labels.categories.empty() && labels.inputs.empty()) fail("categories need the names of their inputs");
  check(labels.readings, inputs(), "readings");
  if (!labels.readings.empty()) check_readings(labels);
  labels_ = std::move(labels);
}

void Network::set_frozen(const std::vector<std::size_t>& layers) {
  for (const std::size_t layer : layers) check_layer_number(flat_, layer);
  for (std::size_t index = 0; index < flat_.layers.size(); ++index)
    flat_.layers[index].frozen = weights_of(flat_, index).count > 0 && std::ranges::count(layers, index) > 0;
}

void Network::set_unknowns(Unknowns unknowns) {
  check_unknowns(unknowns);
  check_unknowns_fit(unknowns, flat_.precision);
  unknowns_ = std::move(unknowns);
}

std::vector<std::string> Network::input_names() const {
  std::vector<std::string> all = for_each_step(labels_.inputs, flat_.layer_shapes.front());
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!labels_.categories.empty() && !labels_.categories[i].empty()) {
      all[i] += "=" + labels_.categories[i];
    } else if (!labels_.readings.empty() && !holds_number(labels_.readings[i].kind)) {
      all[i] += fmt::format(":{}", names::of(names::readings, labels_.readings[i].kind));
    }
  }
  while (all.size() < inputs()) all.push_back(fmt::format("input_{}", all.size() + 1));
  return all;
}

std::vector<std::string> Network::output_names() const {
  std::vector<std::string> all;
  if (labels_.classes.empty()) {
    all = labels_.targets.empty() ? imported_output_names(*this)
                                  : for_each_step(labels_.targets, flat_.layer_shapes.back());
  } else {
    const Ending ending = ending_of(*this);
    std::string prefix = ending == Ending::log_softmax ? "log_p_" : "score_";
    if (ending == Ending::softmax || ending == Ending::sigmoid) prefix = "p_";
    const Shape shape = flat_.layer_shapes.back();
    for (std::size_t step = 1; all.size() < outputs(); ++step) {
      for (const std::string& label : std::span(labels_.classes).last(shape.step().size()))
        all.push_back(prefix + label + (shape.steps > 1 ? fmt::format("_step_{}", step) : ""));
    }
  }
  while (all.size() < outputs()) all.push_back(fmt::format("output_{}", all.size() + 1));
  return all;
}

std::string Network::summary() const {
  std::string text;
  const std::size_t shape_width = has_sequences(flat_) ? 17 : 10;
  std::size_t kind_width = 12;
  for (const Layer& layer : flat_.layers) kind_width = std::max(kind_width, to_string(layer.kind).size());
  const auto line = [&](const auto& index, std::string_view kind, const std::string& reads,
                        const std::string& shape, const auto& weights, const std::string& notes) {
    text += fmt::format("{:>5}  {:<{}}  {:<7}  {:<{}}  {:>9}{}\n", index, kind, kind_width, reads, shape,
                        shape_width, weights, notes.empty() ? "" : "  " + notes);
  };
  line("layer", "kind", "reads", "shape", "weights", "");
  for (std::size_t index = 0; index < flat_.layers.size(); ++index) {
    const Layer& layer = flat_.layers[index];
    line(index, to_string(layer.kind), fmt::format("{}", fmt::join(layer.sources, ",")),
         to_string(flat_.layer_shapes[index]), weights_of(flat_, index).count, details(flat_, layer));
  }
  for (const std::string& note : origin_.notes) text += fmt::format("note: {}\n", printable(note));
  for (const auto& [name, value] : unknowns_) text += fmt::format("{} = {}\n", name, value);
  return text + fmt::format("{} weights in {}\n", flat_.weight_index.back(), to_string(flat_.precision));
}

}  // namespace flatnet
