#include "formats/encog.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <span>

#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "formats/encog_text.hpp"
#include "network/layers.hpp"

namespace flatnet {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();

/// An activation as Encog computes it, quirks included.
struct Function {
  std::string_view name;
  Activation activation;
  double bound = 1;  ///< No result has a larger magnitude.
  std::vector<std::pair<std::string, double>> parameters{};
};

std::vector<Function> functions() {
  return {
      {"Linear", "linear", unbounded},
      {"Sigmoid", "sigmoid"},
      {"TANH", "tanh"},
      {"ReLU", "max(x, t)", unbounded, {{"t", 0}, {"low", 0}}},
      {"Elliott", "elliott", 1, {{"slope", 1}}},
      {"ElliottSymmetric", "elliott_symmetric", 1, {{"slope", 1}}},
      {"LOG", "x < 0 ? -log1p(-x) : log1p(x)", unbounded},
      {"SIN", "sine(frequency=2)"},
      {"Gaussian", "exp(-6.25 * x^2)"},
      {"SteepenedSigmoid", "sigmoid(4.9 * x)"},
      {"BipolarSteepenedSigmoid", "tanh(2.45 * x)"},
      {"ClippedLinear", "min(max(x, -1), 1)"},
      {"Ramp",
       "x < t_low ? low : x > t_high ? high : x * ((t_high - t_low) / (high - low))",
       unbounded,
       {{"t_high", 1}, {"t_low", 0}, {"high", 1}, {"low", 0}}},
      {"Step", "x >= center ? high : low", unbounded, {{"center", 0}, {"low", 0}, {"high", 1}}},
      {"BiPolar", "x > 0 ? 1 : -1"},
      {"SoftMax", "softmax"},
  };
}

Function read_function(const EncogText::Fields& fields, std::string_view version) {
  std::string_view name = fields[0];
  if (name.size() < 2 || !name.starts_with('"') || !name.ends_with('"'))
    fail("it is damaged or cut short: {} is no activation", quote(name));
  name = name.substr(1, name.size() - 2);
  name.remove_prefix(name.rfind('.') + 1);
  if (name == "ActivationCompetitive")
    fail("it has a competitive layer (ActivationCompetitive), which flatnet does not have");
  const std::vector<Function> known = functions();
  const auto found = std::ranges::find(
      known, name, [](const Function& each) { return "Activation" + std::string(each.name); });
  if (found == known.end()) fail("flatnet does not have the activation {}", quote(name));
  Function function = *found;
  if ((function.name == "SIN" || function.name == "Gaussian") && version < "3.2")
    fail("{} changed in Encog 3.2, and this file is from {}", name, quote(version));
  if (fields.size() - 1 > function.parameters.size())
    fail("{} takes only {} parameter(s)", name, function.parameters.size());
  for (std::size_t i = 0; i < function.parameters.size(); ++i) {
    const auto& [parameter, fallback] = function.parameters[i];
    function.activation.parameters[parameter] =
        i + 1 < fields.size() ? encog_number(fields[i + 1], name) : fallback;
  }
  if (function.name == "ReLU" && function.activation.parameters["t"] == 0) function.activation = "relu";
  return function;
}

/// The file's arrays, output layer first, checked against each other.
struct Layout {
  std::vector<std::size_t> totals;
  std::vector<std::size_t> feeds;
  std::vector<std::size_t> contexts;
  std::vector<std::size_t> target_offsets;
  std::vector<std::size_t> target_sizes;
  std::vector<std::size_t> value_index{};
  std::vector<std::size_t> weight_index{0};
  std::vector<double> values{};  ///< Of all the neurons. A layer has its own, any bias, and then its context.
  std::vector<double> weights{};

  [[nodiscard]] bool has_bias(std::size_t layer) const {
    return totals[layer] > feeds[layer] + contexts[layer];
  }
  [[nodiscard]] double bias(std::size_t layer) const {
    // Encog takes a bias neuron's value from the saved outputs, and not from biasActivation.
    return has_bias(layer) ? values[value_index[layer] + feeds[layer]] : 0;
  }
  [[nodiscard]] std::size_t first_context(std::size_t layer) const {
    return value_index[layer] + totals[layer] - contexts[layer];
  }
  [[nodiscard]] std::size_t layer_of(std::size_t neuron) const {
    return static_cast<std::size_t>(std::ranges::upper_bound(value_index, neuron) - value_index.begin()) - 1;
  }

  struct Copy {
    std::size_t from;
    std::size_t to;
    std::size_t size;
  };
  /// Returns the copy into context neurons that is meant to remember this layer. Encog starts it one layer
  /// nearer the output, so an Elman network remembers its outputs and only its first hidden neurons.
  [[nodiscard]] Copy copy(std::size_t layer) const {
    return {value_index[layer == 0 ? 0 : layer - 1], target_offsets[layer], target_sizes[layer]};
  }
};

/// Checks that each copy into context neurons stays among one layer's, and reads neurons that exist.
void check_copies(const Layout& layout) {
  const std::size_t layers = layout.feeds.size();
  for (std::size_t entry = 0; entry < layers; ++entry) {
    const auto [from, to, size] = layout.copy(entry);
    if (size == 0) continue;
    const std::size_t target = layout.layer_of(to);
    if (to < layout.first_context(target) || to + size > layout.value_index[target] + layout.totals[target] ||
        from + size > layout.values.size() || (from < to + size && to < from + size)) {
      fail(
          "it is damaged: entry {} of its contextTargetOffset and contextTargetSize does not fit its context "
          "neurons",
          entry);
    }
  }
}

Layout read_layout(const EncogText& text) {
  const std::size_t layers = text.activations().size();
  if (layers < 2)
    fail("it is damaged or cut short: it has {} activation(s), and needs one for each layer", layers);
  Layout layout{text.counts("layerCounts", layers), text.counts("layerFeedCounts", layers),
                text.counts("layerContextCount", layers), text.counts("contextTargetOffset", layers),
                text.counts("contextTargetSize", layers)};
  std::size_t values = 0;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    const std::size_t feed = layout.feeds[layer];
    if (feed == 0 || layout.totals[layer] - feed - layout.contexts[layer] > 1) {
      fail(
          "it is damaged: layerCounts has {} for a layer whose layerFeedCounts is {} and layerContextCount "
          "{}",
          layout.totals[layer], feed, layout.contexts[layer]);
    }
    layout.value_index.push_back(values);
    values += layout.totals[layer];
    if (layer + 1 < layers)
      layout.weight_index.push_back(layout.weight_index.back() + feed * layout.totals[layer + 1]);
  }
  const auto check = [&](const char* key, const std::vector<std::size_t>& wanted) {
    if (text.counts(key, wanted.size()) != wanted) fail("it is damaged: its {} does not fit its layers", key);
  };
  check("layerIndex", layout.value_index);
  check("weightIndex", layout.weight_index);
  check("inputCount", {layout.feeds.back()});
  check("outputCount", {layout.feeds.front()});
  layout.values = text.reals("output", values);
  layout.weights = text.reals("weights", layout.weight_index.back());
  check_copies(layout);
  return layout;
}

/// Whether Encog's softmax equals the usual one for all inputs within `bound`: no sum can reach its cap on an
/// exponential, and some sum always keeps the total above its floor.
bool softmax_is_plain(std::span<const double> matrix, std::size_t units, double bound) {
  std::vector<double> reach(units);
  for (std::size_t i = 0; i < matrix.size(); ++i) reach[i % units] += std::abs(matrix[i]) * bound;
  return bound != unbounded && std::ranges::max(reach) < 46 && std::ranges::min(reach) < 29;
}

/// Returns why training must not change this matrix, or "". Encog counts its matrices from the output back.
std::string reason_to_freeze(const EncogText& text, std::size_t matrix, std::span<const double> weights) {
  if (matrix < text.counts("beginTraining", 1)[0] || matrix >= text.counts("endTraining", 1)[0])
    return "the file leaves it out of training";
  const double limit = text.reals("connectionLimit", 1)[0];
  const bool has_disabled =
      std::ranges::any_of(weights, [&](double weight) { return std::abs(weight) < limit; });
  return has_disabled ? "training would bring back its disabled connections" : "";
}

/// Follows Encog through one row, and appends the layers that compute the same. Context neurons become
/// states, and the network is then a sequence of one step.
class EncogImporter {
 public:
  explicit EncogImporter(const EncogText& text) : text_(text), layout_(read_layout(text)) {
    shapes_ = {{.channels = layout_.feeds.back(), .steps = std::ranges::max(layout_.contexts) > 0 ? 1U : 0U}};
    check_shape(shapes_[0]);
  }

  Network run() {
    for (std::size_t layer = layout_.feeds.size() - 1; layer-- > 0;) {
      add_layer(layer);
      copy_to_context(layer + 1);
    }
    copy_to_context(0);
    // Closing one state may open another, whose context neurons only feed those of the first.
    std::size_t closed = 0;
    while (closed < states_.size()) close_state(states_[closed++]);
    if (!states_.empty()) {
      add({.kind = LayerKind::flatten, .sources = {feeds_[0]}});
      origin_.notes.emplace_back(
          "the context neurons remember earlier rows only in a stream, and not in training");
    }
    Network network(shapes_[0], std::move(layers_), std::move(weights_), DType::f64);
    require_finite_weights(network.flat());
    network.set_origin(std::move(origin_));
    return network;
  }

 private:
  /// The layer that holds a neuron's value, and the place in it.
  struct Source {
    std::size_t layer;
    std::size_t place;
  };
  struct State {
    std::size_t layer;
    std::size_t encog_layer;
  };

  std::size_t add(Layer layer) {
    shapes_.push_back(infer_shape(layer, shapes_));
    layers_.push_back(std::move(layer));
    return layers_.size() - 1;
  }
  std::size_t activate(std::size_t source, Activation activation) {
    return add({.kind = LayerKind::activation, .sources = {source}, .activation = std::move(activation)});
  }
  std::size_t join(std::vector<std::size_t> sources) {
    return sources.size() == 1 ? sources[0] : add({.kind = LayerKind::concat, .sources = std::move(sources)});
  }
  /// Pools all of a flat layer into one value.
  std::size_t pool_all(LayerKind kind, std::size_t source) {
    const std::size_t width = shapes_[source].channels;
    const std::size_t line = add({.kind = LayerKind::reshape, .sources = {source}, .shape = {1, 1, width}});
    return add({.kind = kind, .sources = {line}, .window = {.size = {1, width}}});
  }

  /// Appends the layers that compute one of Encog's from the one before, whose number is 1 higher.
  void add_layer(std::size_t layer) {
    const std::size_t before = layer + 1;
    const std::size_t units = layout_.feeds[layer];
    const double bias = layout_.bias(before);
    // A bias neuron of another value than 1 becomes an input, so that its weights stay the file's and train
    // alike.
    std::vector<std::size_t> parts{feeds_[before]};
    if (layout_.has_bias(before) && bias != 1) parts.push_back(bias_neuron(before));
    if (layout_.contexts[before] > 0) parts.push_back(present_context(before));

    const std::size_t sources = layout_.totals[before];
    std::vector<std::size_t> order(sources);
    std::iota(order.begin(), order.end(), 0);
    // A dense layer's biases come last, and Encog's come before the context.
    if (const auto own = order.begin() + static_cast<std::ptrdiff_t>(layout_.feeds[before]); bias == 1)
      std::rotate(own, own + 1, order.end());
    const std::size_t first = weights_.size();
    for (const std::size_t source : order) {
      for (std::size_t unit = 0; unit < units; ++unit)
        weights_.push_back(layout_.weights[layout_.weight_index[layer] + unit * sources + source]);
    }
    const std::span<const double> matrix = std::span(weights_).subspan(first);

    const Function function = read_function(text_.activations()[layer], text_.program_version());
    const bool is_softmax = function.name == "SoftMax";
    const std::string reason = reason_to_freeze(text_, layer, matrix);
    std::size_t result = add({.kind = LayerKind::dense,
                              .sources = {join(std::move(parts))},
                              .units = units,
                              .bias = bias == 1,
                              .activation = is_softmax ? Activation() : function.activation,
                              .frozen = !reason.empty()});
    if (!reason.empty()) origin_.notes.push_back(fmt::format("layer {} is frozen, since {}", result, reason));
    if (is_softmax) {
      const double bound = layout_.contexts[before] > 0 ? unbounded : std::max(bound_, std::abs(bias));
      if (!softmax_is_plain(matrix, units, bound)) result = bound_softmax_sums(result);
      result = add({.kind = LayerKind::softmax, .sources = {result}});
    }
    feeds_[layer] = result;
    bound_ = function.bound;
  }

  /// Encog caps each exponential at 1e20, and gives equal shares if their total is below 1e-13.
  std::size_t bound_softmax_sums(std::size_t sums) {
    const std::size_t units = shapes_[sums].channels;
    const std::size_t capped = activate(sums, "min(x, log(1e20))");
    const std::size_t mean = pool_all(LayerKind::average_pool, activate(capped, "exp(x)"));
    const std::size_t is_enough =
        activate(mean, {"units * x >= 1e-13", {{"units", static_cast<double>(units)}}});
    const Window to_all{.size = {1, units}, .stride = 1, .padding = {.left = units - 1, .right = units - 1}};
    const std::size_t spread = add({.kind = LayerKind::max_pool, .sources = {is_enough}, .window = to_all});
    return add({.kind = LayerKind::multiply,
                .sources = {add({.kind = LayerKind::flatten, .sources = {spread}}), capped}});
  }

  // The next two append their layers when these are first needed, since every layer must lead somewhere.

  std::size_t bias_neuron(std::size_t layer) {
    if (biases_[layer] == none)
      biases_[layer] = activate(pool_all(LayerKind::max_pool, feeds_[layer]),
                                {"x < x ? x : bias", {{"bias", layout_.bias(layer)}}});
    return biases_[layer];
  }

  /// Returns a layer's context as the row before has left it.
  std::size_t earlier_context(std::size_t layer) {
    if (contexts_[layer] != none) return contexts_[layer];
    const std::size_t state =
        add({.kind = LayerKind::state, .sources = {0}, .shape = {layout_.contexts[layer]}});
    states_.push_back({state, layer});
    return contexts_[layer] = plus_saved_context(state, layer, 1);
  }

  /// A stream's state starts at 0, and Encog's context at the values in the file. So the state holds the
  /// difference from those, and this adds them with the given sign.
  std::size_t plus_saved_context(std::size_t source, std::size_t layer, double sign) {
    const auto saved =
        std::span(layout_.values).subspan(layout_.first_context(layer), layout_.contexts[layer]);
    if (std::ranges::all_of(saved, [](double value) { return value == 0; })) return source;
    for (const double value : saved) weights_.push_back(-sign * value);
    weights_.resize(weights_.size() + saved.size(), 1);
    return add({.kind = LayerKind::scaling, .sources = {source}});
  }

  /// Returns the neuron whose value this one has now: itself, unless a copy has overwritten it in this row.
  [[nodiscard]] std::size_t original_of(std::size_t neuron) const {
    const auto found = copied_.find(neuron);
    return found == copied_.end() ? neuron : found->second;
  }

  void copy_to_context(std::size_t entry) {
    const auto [from, to, size] = layout_.copy(entry);
    for (std::size_t i = 0; i < size; ++i) copied_[to + i] = original_of(from + i);
  }

  Source source_of(std::size_t neuron) {
    const std::size_t layer = layout_.layer_of(neuron);
    const std::size_t place = neuron - layout_.value_index[layer];
    if (place < layout_.feeds[layer]) return {feeds_[layer], place};
    if (neuron < layout_.first_context(layer)) return {bias_neuron(layer), 0};
    return {earlier_context(layer), neuron - layout_.first_context(layer)};
  }

  /// Appends a layer that collects the values which a layer's context neurons have now.
  std::size_t collect_context(std::size_t layer) {
    std::vector<std::size_t> parts;
    std::map<std::size_t, std::size_t> starts;
    std::vector<std::size_t> places;
    for (std::size_t i = 0, width = 0; i < layout_.contexts[layer]; ++i) {
      const Source source = source_of(original_of(layout_.first_context(layer) + i));
      if (starts.emplace(source.layer, width).second) {
        parts.push_back(source.layer);
        width += shapes_[source.layer].channels;
      }
      places.push_back(starts[source.layer] + source.place);
    }
    return add({.kind = LayerKind::select, .sources = {join(std::move(parts))}, .places = std::move(places)});
  }

  std::size_t present_context(std::size_t layer) {
    const auto copied = copied_.lower_bound(layout_.first_context(layer));
    const bool has_changed = copied != copied_.end() && layout_.layer_of(copied->first) == layer;
    return has_changed ? collect_context(layer) : earlier_context(layer);
  }

  void close_state(State state) {
    const std::size_t next = plus_saved_context(collect_context(state.encog_layer), state.encog_layer, -1);
    layers_[state.layer].next = next;
  }

  const EncogText& text_;
  Layout layout_;
  std::vector<Layer> layers_{Layer()};
  std::vector<Shape> shapes_;
  std::vector<double> weights_;
  Origin origin_;
  double bound_ = unbounded;  ///< Of the magnitudes in the latest of Encog's layers.

  // For each of Encog's layers, the layer that holds its ordinary neurons, its bias, and its earlier context.
  std::vector<std::size_t> feeds_ = std::vector<std::size_t>(layout_.feeds.size());
  std::vector<std::size_t> biases_ = std::vector(layout_.feeds.size(), none);
  std::vector<std::size_t> contexts_ = std::vector(layout_.feeds.size(), none);
  std::vector<State> states_;
  std::map<std::size_t, std::size_t> copied_;  ///< The original of each neuron that this row has overwritten.
};

}  // namespace

Network import_encog(std::string_view bytes) {
  const DefaultVectorFloats floats;
  const EncogText text(bytes);
  return EncogImporter(text).run();
}

}  // namespace flatnet
