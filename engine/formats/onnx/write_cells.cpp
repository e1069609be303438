// Recognises the recurrences that ONNX has operators for, LSTM, GRU and RNN, and exports them as those.
#include <algorithm>

#include "expr/activation.hpp"
#include "formats/onnx/writer.hpp"

namespace flatnet::onnx {
namespace {

/// Follows a recurrence back from a state's next value, and compares it with the layers of network/cells.cpp.
class CellMatcher {
 public:
  using Layers = std::vector<std::size_t>;

  CellMatcher(const FlatNetwork& network, std::span<const std::size_t> recurrence, std::size_t h)
      : layers_(network.layers), members_(recurrence), h_(h), next_h_(layers_[h].next) {}

  std::optional<KnownCell> find() {
    if (members_.size() == 9) return lstm();
    if (members_.size() == 7) return gru();
    return members_.size() == 3 ? rnn() : std::nullopt;
  }

 private:
  std::optional<KnownCell> lstm() {
    const Layers last = operands(next_h_, "o * tanh(c)", {"o", "c"});
    const Layers mix = last.empty() ? last : operands(last[1], "f * c + i * g", {"f", "c", "i", "g"});
    if (mix.empty()) return {};
    const auto [f, c, i, g, o] = std::array{mix[0], mix[1], mix[2], mix[3], last[0]};
    if (layers_[c].kind != LayerKind::state || layers_[c].next != last[1] || !is_gate(i, "sigmoid") ||
        !is_gate(f, "sigmoid") || !is_gate(g, "tanh") || !is_gate(o, "sigmoid") ||
        !are_all_members({h_, c, both_, i, f, g, o, last[1], next_h_}))
      return {};
    return KnownCell{"LSTM", inputs(), {h_, c}, {i, o, f, g}};
  }

  std::optional<KnownCell> gru() {
    const Layers mix = operands(next_h_, "n + z * (h - n)", {"n", "z", "h"});
    const Layers parts = mix.empty() ? mix : operands(mix[0], "tanh(a + r * b)", {"a", "r", "b"});
    if (parts.empty()) return {};
    const auto [z, of_x, r, of_h] = std::array{mix[1], parts[0], parts[1], parts[2]};
    if (mix[2] != h_ || !is_gate(z, "sigmoid") || !is_gate(r, "sigmoid") || !is_dense(of_x, "linear") ||
        !is_dense(of_h, "linear") || layers_[of_h].sources[0] != h_ || !reads_inputs(of_x) ||
        !are_all_members({h_, both_, r, z, of_h, mix[0], next_h_}))
      return {};
    return KnownCell{"GRU", inputs(), {h_}, {z, r, of_x, of_h}, {{"linear_before_reset", integer(1)}}};
  }

  std::optional<KnownCell> rnn() {
    for (const auto& [own, theirs] : {std::pair{"tanh", "Tanh"}, {"relu", "Relu"}, {"sigmoid", "Sigmoid"}}) {
      if (is_gate(next_h_, own) && are_all_members({h_, both_, next_h_}))
        return KnownCell{"RNN", inputs(), {h_}, {next_h_}, {{"activations", reshaped(text(theirs), {1})}}};
    }
    return {};
  }

  /// Returns a layer's sources if it is this formula of them, and otherwise nothing.
  [[nodiscard]] Layers operands(std::size_t index, const char* formula, const Names& names) const {
    const Layer& layer = layers_[index];
    if (layer.kind != LayerKind::formula || layer.sources.size() != names.size()) return {};
    return expr::compile(layer.formula, layer.names) == expr::compile(formula, names) ? layer.sources
                                                                                      : Layers();
  }

  /// A formula would broadcast a layer of one unit, so the number of units is checked too.
  [[nodiscard]] bool is_dense(std::size_t index, const char* activation) const {
    const Layer& layer = layers_[index];
    return layer.kind == LayerKind::dense && layer.units == layers_[h_].shape.channels &&
           expr::compile(layer.activation) == expr::compile(activation);
  }

  /// Whether a layer is dense and reads [the step's values, h], from the same layer as the other gates.
  bool is_gate(std::size_t index, const char* activation) {
    if (!is_dense(index, activation)) return false;
    if (both_ == none) both_ = layers_[index].sources[0];
    const Layer& both = layers_[both_];
    return layers_[index].sources[0] == both_ && both.kind == LayerKind::concat &&
           both.sources.back() == h_ &&
           std::ranges::find_first_of(both.sources, members_) + 1 == both.sources.end();
  }

  [[nodiscard]] Layers inputs() const {
    return {layers_[both_].sources.begin(), layers_[both_].sources.end() - 1};
  }

  /// The gates read a step that is an image through a layer that flattens it.
  [[nodiscard]] bool reads_inputs(std::size_t index) const {
    const Layers x = inputs();
    const Layers& own = layers_[index].sources;
    return own == x ||
           (x.size() == 1 && layers_[x[0]].kind == LayerKind::flatten && layers_[x[0]].sources == own);
  }

  [[nodiscard]] bool are_all_members(const Layers& found) const {
    return std::ranges::is_permutation(found, members_);
  }

  std::span<const Layer> layers_;
  std::span<const std::size_t> members_;
  std::size_t h_;
  std::size_t next_h_;
  std::size_t both_ = none;  ///< The layer that joins the step's values and h.
};

}  // namespace

std::optional<KnownCell> find_known_cell(const FlatNetwork& network,
                                         std::span<const std::size_t> recurrence) {
  for (const std::size_t h : recurrence) {
    if (network.layers[h].kind != LayerKind::state) continue;
    std::optional<KnownCell> cell = CellMatcher(network, recurrence, h).find();
    if (!cell) continue;
    const auto is_frozen = [&](std::size_t gate) { return has_frozen_weights(network, gate); };
    const auto is_narrower = [&](std::size_t state) {
      return network.layer_counts[state] != network.layer_counts[h];
    };
    // The gates share their tensors, which cannot be marked as partly frozen.
    const bool is_alike =
        std::ranges::all_of(cell->gates, is_frozen) || std::ranges::none_of(cell->gates, is_frozen);
    if (is_alike && std::ranges::none_of(cell->states, is_narrower)) return cell;
  }
  return {};
}

Names write_known_cell(Writer& writer, const FlatNetwork& network, const KnownCell& cell, const Name& x,
                       const Names& starts) {
  const std::size_t units = network.layer_counts[cell.states[0]];
  const bool is_gru = cell.op == "GRU";
  const std::size_t gates = cell.gates.size() - (is_gru ? 1 : 0);
  std::size_t values = 0;
  for (const std::size_t input : cell.inputs) values += network.layer_counts[input];

  // ONNX has a matrix and biases for the step's values, and others for h. A matrix has a row for each unit.
  std::vector<double> for_x;
  std::vector<double> for_h;
  std::vector<double> biases(2 * gates * units);
  for (std::size_t k = 0; k < cell.gates.size(); ++k) {
    const std::span<const double> weights = weights_used_by(network, cell.gates[k]);
    const std::size_t rows_of_x = is_gru && k == 3 ? 0 : values;
    const std::size_t rows = rows_of_x + (is_gru && k == 2 ? 0 : units);
    for (std::size_t unit = 0; unit < units; ++unit) {
      for (std::size_t row = 0; row < rows; ++row)
        (row < rows_of_x ? for_x : for_h).push_back(weights[row * units + unit]);
    }
    const std::size_t part = rows_of_x > 0 ? k : 2 * gates - 1;
    std::ranges::copy(weights.subspan(rows * units), &biases[part * units]);
  }

  // ONNX Runtime takes only [steps, rows, values]. The states and the results have an axis for the direction.
  Names operands{writer.transpose(x, {1, 0, 2}), writer.reals({1, gates * units, values}, std::move(for_x)),
                 writer.reals({1, gates * units, units}, std::move(for_h))};
  if (std::ranges::any_of(cell.gates, [&](std::size_t gate) { return network.layers[gate].bias; }))
    operands.push_back(writer.reals({1, 2 * gates * units}, std::move(biases)));
  operands.resize(5);
  for (const Name& start : starts) operands.push_back(start.empty() ? start : writer.unsqueeze(start, 0));
  while (operands.back().empty()) operands.pop_back();
  Attributes attributes = cell.attributes;
  attributes["hidden_size"] = integer(units);
  if (network.layers[cell.states[0]].reverse) attributes["direction"] = text("reverse");
  Names results = writer.results(cell.op, std::move(operands), std::move(attributes), 1 + starts.size());
  results[0] = writer.transpose(writer.squeeze(results[0], 1), {1, 0, 2});
  for (Name& end : std::span(results).subspan(1)) end = writer.squeeze(end, 0);
  return results;
}

}  // namespace flatnet::onnx
