// `NetworkBuilder`, which checks each layer as it is appended, and draws the starting weights at the end.
#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "expr/activation.hpp"
#include "expr/parse.hpp"
#include "flatnet/network.hpp"
#include "network/layers.hpp"
#include "network/starts.hpp"

namespace flatnet {
namespace {

bool names_softmax(const Activation& activation) {
  if (activation.text != "softmax") return false;
  if (!activation.parameters.empty())
    fail("activation 'softmax' cannot have a parameter {}", quote(activation.parameters.begin()->first));
  return true;
}

/// A flat step has nothing to pool, so a global pool of such a sequence goes over its steps.
bool pools_steps(Shape shape) { return shape.steps > 0 && shape.pixels() == 1; }

void check_norm_axis(Shape shape, std::optional<Axis> axis) {
  if (axis && side_of(shape, *axis) == 1)
    fail(
        "a norm's axis has a length of 1 in {}, so the norm would erase the values; for each step of a "
        "sequence, leave the axis out",
        to_string(shape));
}

}  // namespace

NetworkBuilder::NetworkBuilder(Shape input) : layers_(1), shapes_{input}, names_{{"input", 0}} {
  try {
    check_shape(input);
  } catch (const Error& error) {
    fail("layer 0 (input): {}", error.what());
  }
}

NetworkBuilder& NetworkBuilder::append(Layer layer) {
  layer.sources.insert(layer.sources.begin(), current_);
  return push(std::move(layer));
}

NetworkBuilder& NetworkBuilder::push(Layer layer) {
  shapes_.push_back(infer_shape(layer, shapes_));
  current_ = layers_.size();
  layers_.push_back(std::move(layer));
  return *this;
}

NetworkBuilder& NetworkBuilder::append_activated(Layer layer, const Activation& activation) {
  if (names_softmax(activation)) return append(std::move(layer)).softmax();
  layer.activation = activation;
  return append(std::move(layer));
}

NetworkBuilder& NetworkBuilder::dense(std::size_t units, const Activation& activation, Bias bias) {
  return append_activated({.kind = LayerKind::dense, .units = units, .bias = bias == Bias::yes}, activation);
}

NetworkBuilder& NetworkBuilder::convolution(std::size_t filters, const Window& window,
                                            const Activation& activation, std::size_t groups, Bias bias) {
  return append_activated({.kind = LayerKind::convolution,
                           .units = filters,
                           .bias = bias == Bias::yes,
                           .window = window,
                           .groups = groups},
                          activation);
}

NetworkBuilder& NetworkBuilder::transposed_convolution(std::size_t filters, const Window& window,
                                                       const Activation& activation, std::size_t groups,
                                                       Bias bias, Pair output_padding) {
  return append_activated({.kind = LayerKind::transposed_convolution,
                           .units = filters,
                           .bias = bias == Bias::yes,
                           .window = window,
                           .groups = groups,
                           .output_padding = output_padding},
                          activation);
}

NetworkBuilder& NetworkBuilder::upsample(Pair factor, Interpolation how) {
  return append({.kind = LayerKind::upsample, .factor = factor, .interpolation = how});
}

NetworkBuilder& NetworkBuilder::activation(const Activation& activation) {
  if (names_softmax(activation)) return softmax();
  return append({.kind = LayerKind::activation, .activation = activation});
}

NetworkBuilder& NetworkBuilder::softmax(Axis axis) {
  return append({.kind = LayerKind::softmax, .axis = axis});
}

NetworkBuilder& NetworkBuilder::log_softmax(Axis axis) {
  return append({.kind = LayerKind::log_softmax, .axis = axis});
}

NetworkBuilder& NetworkBuilder::max_pool(const Window& window) {
  return append({.kind = LayerKind::max_pool, .window = window});
}

NetworkBuilder& NetworkBuilder::average_pool(const Window& window, CountPadding count) {
  return append(
      {.kind = LayerKind::average_pool, .window = window, .count_padding = count == CountPadding::yes});
}

NetworkBuilder& NetworkBuilder::global_max_pool() {
  if (pools_steps(shape())) return reduce(Reduce::max);
  return max_pool({.size = {shape().height, shape().width}});
}

NetworkBuilder& NetworkBuilder::global_average_pool() {
  if (pools_steps(shape())) return reduce(Reduce::mean);
  return average_pool({.size = {shape().height, shape().width}});
}

NetworkBuilder& NetworkBuilder::flatten() {
  if (shape().steps > 0) append({.kind = LayerKind::join_steps});
  return append({.kind = LayerKind::flatten});
}

NetworkBuilder& NetworkBuilder::reshape(Shape shape) {
  check_shape(shape);
  if (shapes_[current_].steps > 0) append({.kind = LayerKind::join_steps});
  if (shape.steps > 0) append({.kind = LayerKind::split_steps, .steps = shape.steps});
  return append({.kind = LayerKind::reshape, .shape = shape.step()});
}

NetworkBuilder& NetworkBuilder::rotate() { return append({.kind = LayerKind::rotate}); }

NetworkBuilder& NetworkBuilder::dropout(double rate) {
  return append({.kind = LayerKind::dropout, .rate = rate});
}

NetworkBuilder& NetworkBuilder::layer_norm(double epsilon, std::optional<Axis> axis) {
  check_norm_axis(shape(), axis);
  return append({.kind = LayerKind::layer_norm, .epsilon = epsilon, .norm_axis = axis});
}

NetworkBuilder& NetworkBuilder::rms_norm(double epsilon, std::optional<Axis> axis) {
  check_norm_axis(shape(), axis);
  return append({.kind = LayerKind::rms_norm, .epsilon = epsilon, .norm_axis = axis});
}

NetworkBuilder& NetworkBuilder::scale_shift() { return append({.kind = LayerKind::scale_shift}); }

NetworkBuilder& NetworkBuilder::scaling(const Scaling& scaling) {
  for (const auto* values : {&scaling.subtract, &scaling.multiply}) {
    if (values->size() != shape().channels) {
      fail("layer {} (scaling): {} values were given for {} channels", layers_.size(), values->size(),
           shape().channels);
    }
    if (!std::ranges::all_of(*values, [](double value) { return std::isfinite(value); })) {
      fail("layer {} (scaling): its values must be finite", layers_.size());
    }
  }
  append({.kind = LayerKind::scaling});
  std::ranges::copy(scaling.multiply, std::back_inserter(given_weights_[current_] = scaling.subtract));
  return *this;
}

NetworkBuilder& NetworkBuilder::select(const std::vector<std::size_t>& places, Axis axis) {
  return append({.kind = LayerKind::select, .axis = axis, .places = places});
}

NetworkBuilder& NetworkBuilder::reduce(Reduce how, std::optional<Axis> axis) {
  const Shape whole = shape();
  const bool over_steps = whole.steps > 0 && !axis;
  if (over_steps) append({.kind = LayerKind::join_steps});
  append({.kind = LayerKind::reduce, .axis = axis.value_or(Axis::channels), .reduce = how});
  return over_steps ? reshape(whole.step()) : *this;
}

NetworkBuilder& NetworkBuilder::hash_grid(const HashGrid& grid, const std::vector<std::size_t>& places) {
  return append({.kind = LayerKind::hash_grid, .places = places, .grid = grid});
}

NetworkBuilder& NetworkBuilder::embedding(std::size_t entries, std::size_t features,
                                          const std::vector<std::size_t>& places) {
  return append({.kind = LayerKind::embedding, .places = places, .entries = entries, .features = features});
}

NetworkBuilder& NetworkBuilder::frequencies(std::size_t count, const std::vector<std::size_t>& places) {
  return append({.kind = LayerKind::frequencies, .places = places, .features = count});
}

NetworkBuilder& NetworkBuilder::fourier(std::size_t count, double scale,
                                        const std::vector<std::size_t>& places) {
  return append({.kind = LayerKind::fourier, .places = places, .features = count, .scale = scale});
}

NetworkBuilder& NetworkBuilder::formula(const Activation& formula) {
  const DefaultVectorFloats floats;
  std::map<std::string, std::size_t> layers = names_;
  layers.emplace("x", current_);
  std::vector<std::string> names;
  for (const auto& [name, index] : layers) {
    if (expr::is_name(name)) names.push_back(name);
  }
  Layer layer{.kind = LayerKind::formula, .formula = formula};
  try {
    for (const std::size_t read : expr::compile(formula, names).drop_unread_inputs()) {
      layer.names.push_back(names[read]);
      layer.sources.push_back(layers[names[read]]);
    }
    if (layer.sources.empty()) fail("formula {} does not depend on any layer", quote(formula.text));
  } catch (const Error& error) {
    fail("layer {} (formula): {}", layers_.size(), error.what());
  }
  return push(std::move(layer));
}

std::size_t NetworkBuilder::latest_matrix(const char* operation) const {
  std::size_t layer = current_;
  while (layer > 0 && !has_matrix(layers_[layer].kind)) --layer;
  if (layer == 0) fail("{}: there is no dense or convolution layer yet", operation);
  if (layers_[layer].tied != 0)
    fail("{}: layer {} uses the weights of layer {}", operation, layer, layers_[layer].tied);
  return layer;
}

NetworkBuilder& NetworkBuilder::start(Start how) {
  const std::size_t layer = latest_matrix("start");
  starts_[layer] = how;
  given_weights_.erase(layer);
  return *this;
}

NetworkBuilder& NetworkBuilder::positive() {
  const std::size_t layer = latest_matrix("positive");
  for (Layer& user : layers_) user.positive |= user.tied == layer;
  layers_[layer].positive = true;
  return *this;
}

NetworkBuilder& NetworkBuilder::tie(const std::string& name) {
  const auto has_weights = [&](std::size_t layer) {
    return type_of(layers_[layer].kind).weight_count(layers_[layer], shapes_[layers_[layer].sources[0]]) > 0;
  };
  // A softmax or an activation layer may stand between the call and the layer that it means.
  const auto with_weights = [&](std::size_t layer) {
    while (layer > 0 && !has_weights(layer) && layers_[layer].sources.size() == 1)
      layer = layers_[layer].sources[0];
    if (layer == 0 || !has_weights(layer)) fail("tie: both layers must have weights");
    return layer;
  };
  const std::size_t user = with_weights(current_);
  std::size_t owner = with_weights(named(name));
  if (layers_[owner].tied != 0) owner = layers_[owner].tied;
  Layer tied = layers_[user];
  tied.positive |= layers_[owner].positive;
  if (owner >= user || !can_share_weights(layers_[owner], tied, shapes_))
    fail(
        "tie: layer {} cannot use the weights of {}, which must be an earlier layer of the same kind and "
        "size",
        user, quote(name));
  if (starts_.contains(user)) fail("tie: layer {} has a start of its own, which would have no effect", user);
  tied.tied = owner;
  layers_[user] = std::move(tied);
  given_weights_.erase(user);
  return *this;
}

std::size_t NetworkBuilder::named(const std::string& name) const {
  const auto found = names_.find(name);
  if (found == names_.end()) fail("no earlier layer is named {}", quote(name));
  return found->second;
}

NetworkBuilder& NetworkBuilder::name(const std::string& name) {
  if (!names_.emplace(name, current_).second) fail("layer {} is named {} already", named(name), quote(name));
  return *this;
}

NetworkBuilder& NetworkBuilder::from(const std::string& name) {
  current_ = named(name);
  return *this;
}

NetworkBuilder& NetworkBuilder::add(const std::string& name) {
  return append({.kind = LayerKind::add, .sources = {named(name)}});
}

NetworkBuilder& NetworkBuilder::multiply(const std::string& name) {
  return append({.kind = LayerKind::multiply, .sources = {named(name)}});
}

NetworkBuilder& NetworkBuilder::concat(const std::string& name) {
  return append({.kind = LayerKind::concat, .sources = {named(name)}});
}

Network NetworkBuilder::build(const BuildOptions& options) const {
  const DefaultVectorFloats floats;
  if (current_ + 1 != layers_.size())
    fail("layer {} ({}) leads nowhere: `from` went back to layer {}, and no layer followed",
         layers_.size() - 1, to_string(layers_.back().kind), current_);
  if (std::ranges::count(layers_, current_, &Layer::next) > 0 && current_ > 0)
    return NetworkBuilder(*this).append({.kind = LayerKind::reshape, .shape = shape().step()}).build(options);
  const FlatNetwork flat = flatnet::flatten(shapes_[0], layers_, options.precision);
  std::vector<Start> starts(layers_.size(), options.start);
  for (const auto& [layer, start] : starts_) starts[layer] = start;
  std::vector<double> weights = initial_weights(flat, options.seed, starts);
  for (const auto& [layer, given] : given_weights_)
    std::ranges::copy(given, weights.begin() + flat.weight_index[layer]);
  Network network(shapes_[0], layers_, std::move(weights), options.precision);
  network.set_labels(labels_);
  network.set_input_range(input_range_);
  return network;
}

NetworkBuilder Network::up_to(std::size_t layer) const {
  check_layer_number(flat_, layer);
  NetworkBuilder builder(flat_.layer_shapes[0]);
  for (std::size_t index = 1; index <= layer; ++index) {
    if (flat_.layers[index].next > layer)
      fail("layer {} lies within a recurrence, which ends at layer {}", layer, flat_.layers[index].next);
    builder.push(flat_.layers[index]);
    builder.given_weights_[index].assign(flat_.weights.begin() + flat_.weight_index[index],
                                         flat_.weights.begin() + flat_.weight_index[index + 1]);
  }
  builder.labels_ = {.inputs = labels_.inputs,
                     .categories = labels_.categories,
                     .columns = labels_.columns,
                     .readings = labels_.readings};
  builder.input_range_ = input_range_;
  return builder;
}

}  // namespace flatnet
