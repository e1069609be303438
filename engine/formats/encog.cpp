#include "formats/encog.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "core/fail.hpp"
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
  std::vector<std::size_t> value_index;
  std::vector<std::size_t> weight_index;
  std::vector<double> values;
  std::vector<double> weights;
};

void refuse_recurrent(const EncogText& text, std::size_t layers) {
  const std::string_view flag = text.word("hasContext");
  bool recurrent = flag.starts_with('t') || flag.starts_with('T');
  for (const char* key : {"layerContextCount", "contextTargetSize"})
    recurrent = recurrent || std::ranges::max(text.counts(key, layers)) > 0;
  if (recurrent) {
    fail("it is a recurrent ({}) network with context neurons, and flatnet runs feed-forward ones",
         text.counts("contextTargetSize", layers)[0] > 0 ? "Jordan" : "Elman");
  }
}

Layout read_layout(const EncogText& text) {
  const std::size_t layers = text.activations().size();
  if (layers < 2)
    fail("it is damaged or cut short: it has {} activation(s), and needs one for each layer", layers);
  refuse_recurrent(text, layers);
  Layout layout{text.counts("layerCounts", layers), text.counts("layerFeedCounts", layers), {}, {0}, {}, {}};
  std::size_t values = 0;
  for (std::size_t layer = 0; layer < layers; ++layer) {
    const std::size_t feed = layout.feeds[layer];
    if (feed == 0 || layout.totals[layer] - feed > 1) {
      fail("it is damaged: layerCounts has {} for a layer whose layerFeedCounts is {}", layout.totals[layer],
           feed);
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
  return layout;
}

/// Appends a neuron of constant value to the current layer, so that its weights stay the file's and train
/// alike.
void add_bias_neuron(NetworkBuilder& builder, double value, const std::string& name) {
  const std::size_t width = builder.shape().size();
  builder.name(name).reshape({1, 1, width}).global_max_pool();
  builder.activation({"x < x ? x : bias", {{"bias", value}}}).name(name + " bias");
  builder.from(name).concat(name + " bias");
}

/// Whether Encog's softmax equals the usual one for all inputs within `bound`: no sum can reach its cap on an
/// exponential, and some sum always keeps the total above its floor.
bool softmax_is_plain(std::span<const double> matrix, std::size_t units, double bound) {
  std::vector<double> reach(units);
  for (std::size_t i = 0; i < matrix.size(); ++i) reach[i % units] += std::abs(matrix[i]) * bound;
  return bound != unbounded && std::ranges::max(reach) < 46 && std::ranges::min(reach) < 29;
}

/// Encog caps each exponential at 1e20, and gives equal shares if their total is below 1e-13.
void add_bounded_softmax(NetworkBuilder& builder, const std::string& name) {
  const std::size_t units = builder.shape().size();
  builder.activation("min(x, log(1e20))").name(name).activation("exp(x)").reshape({1, 1, units});
  builder.global_average_pool().activation({"units * x >= 1e-13", {{"units", static_cast<double>(units)}}});
  builder.max_pool({.size = {1, units}, .stride = 1, .padding = {.left = units - 1, .right = units - 1}});
  builder.flatten().multiply(name).softmax();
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

}  // namespace

Network import_encog(std::string_view bytes) {
  const EncogText text(bytes);
  const Layout layout = read_layout(text);
  NetworkBuilder builder = Network::input(layout.feeds.back());
  std::vector<double> weights;
  std::vector<std::string> reasons;
  double bound = unbounded;
  for (std::size_t layer = layout.feeds.size() - 1; layer-- > 0;) {
    const std::size_t units = layout.feeds[layer];
    const std::size_t sources = layout.totals[layer + 1];
    const std::size_t first = weights.size();
    for (std::size_t source = 0; source < sources; ++source) {
      for (std::size_t unit = 0; unit < units; ++unit)
        weights.push_back(layout.weights[layout.weight_index[layer] + unit * sources + source]);
    }
    reasons.push_back(reason_to_freeze(text, layer, std::span(weights).subspan(first)));
    const bool biased = sources > layout.feeds[layer + 1];
    // Encog takes a bias neuron's value from the saved outputs, and not from biasActivation.
    const double bias = biased ? layout.values[layout.value_index[layer + 1] + sources - 1] : 0;
    if (biased && bias != 1) add_bias_neuron(builder, bias, fmt::format("sources {}", layer));

    const Function function = read_function(text.activations()[layer], text.program_version());
    const bool bounded =
        function.name == "SoftMax" &&
        !softmax_is_plain(std::span(weights).subspan(first), units, std::max(bound, std::abs(bias)));
    builder.dense(units, bounded ? Activation() : function.activation, bias == 1 ? Bias::yes : Bias::no);
    if (bounded) add_bounded_softmax(builder, fmt::format("sums {}", layer));
    bound = function.bound;
  }
  Network network = builder.build({.precision = DType::f64});
  network.set_weights(std::move(weights));
  require_finite_weights(network.flat());
  std::vector<std::size_t> frozen;
  Origin origin;
  for (std::size_t index = 0, matrix = 0; index < network.flat().layers.size(); ++index) {
    if (network.flat().layers[index].kind != LayerKind::dense || reasons[matrix++].empty()) continue;
    frozen.push_back(index);
    origin.notes.push_back(fmt::format("layer {} is frozen, since {}", index, reasons[matrix - 1]));
  }
  network.set_frozen(frozen);
  network.set_origin(std::move(origin));
  return network;
}

}  // namespace flatnet
