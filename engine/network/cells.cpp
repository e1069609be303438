// The builder's recurrent cells and causal convolutions. Each is spelt out in ordinary layers around a
// `state` or a `delay`, so it needs no kernel and no derivative of its own.
#include <functional>
#include <numeric>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "flatnet/network.hpp"
#include "network/layers.hpp"

namespace flatnet {

/// Appends the layers of a cell, for each direction. Its calls take and return the numbers of layers.
class CellWriter {
 public:
  /// Appends one direction of a cell for the step's values `x`, and returns its output.
  using Cell = std::function<std::size_t(CellWriter& cell, std::size_t x)>;

  /// `state` is the number of values that one direction remembers. An error leaves the builder as it was.
  static NetworkBuilder& append(NetworkBuilder& builder, const char* name, std::size_t state,
                                const Recurrence& how, const Cell& cell) {
    NetworkBuilder changed = builder;
    try {
      CellWriter writer(changed, state, how);
      std::size_t output = cell(writer, builder.current_);
      if (how.bidirectional) {
        writer.reverse_ = true;
        output = writer.concat({output, cell(writer, builder.current_)});
      }
      if (output + 1 != changed.layers_.size()) writer.add({.kind = LayerKind::flatten, .sources = {output}});
    } catch (const Error& error) {
      fail("{}: {}", name, error.what());
    }
    return builder = std::move(changed);
  }

  std::size_t add(Layer layer) { return builder_.push(std::move(layer)).current_; }
  std::size_t concat(std::vector<std::size_t> sources) {
    for (std::size_t& source : sources) source = flat(source);
    return add({.kind = LayerKind::concat, .sources = std::move(sources)});
  }
  std::size_t dense(std::size_t source, std::size_t units, const Activation& activation) {
    return add({.kind = LayerKind::dense, .sources = {source}, .units = units, .activation = activation});
  }
  std::size_t formula(const char* text, std::vector<std::string> names, std::vector<std::size_t> sources) {
    return add({.kind = LayerKind::formula,
                .sources = std::move(sources),
                .formula = text,
                .names = std::move(names)});
  }
  std::size_t part(std::size_t source, Range places) {
    source = flat(source);
    if (places.count == builder_.shapes_[source].channels) return source;
    Layer layer{
        .kind = LayerKind::select, .sources = {source}, .places = std::vector<std::size_t>(places.count)};
    std::iota(layer.places.begin(), layer.places.end(), places.start);
    return add(std::move(layer));
  }

  /// Appends a state, which takes the next `width` values of the start.
  std::size_t state(std::size_t width) {
    std::size_t source = values_;
    if (start_ != none) {
      source = part(start_, {std::exchange(started_, started_ + width), width});
    } else if (builder_.shapes_[values_].steps == 0) {
      // A state starts at 0 if its source is a sequence, whose values it never reads.
      source = add({.kind = LayerKind::select,
                    .sources = {flat(values_)},
                    .places = std::vector<std::size_t>(steps_)});
      source = add({.kind = LayerKind::split_steps, .sources = {source}, .steps = steps_});
    }
    return add({.kind = LayerKind::state,
                .sources = {source},
                .shape = {width},
                .steps = steps_,
                .reverse = reverse_});
  }
  void remember(std::size_t state, std::size_t next) { builder_.layers_[state].next = next; }

  /// Appends another network's layers with their weights, reading `source`. Returns the last of them.
  std::size_t copy_in(const FlatNetwork& network, std::size_t source) {
    if (network.layer_shapes[0].pixels() > 1)
      source = add({.kind = LayerKind::reshape, .sources = {source}, .shape = network.layer_shapes[0]});
    std::vector<std::size_t> numbers{source};
    for (std::size_t index = 1; index < network.layers.size(); ++index) {
      Layer layer = network.layers[index];
      for (std::size_t& each : layer.sources) each = numbers[each];
      if (layer.tied != 0) layer.tied = numbers[layer.tied];
      numbers.push_back(add(std::move(layer)));
      builder_.given_weights_[numbers.back()].assign(
          network.weights.begin() + network.weight_index[index],
          network.weights.begin() + network.weight_index[index + 1]);
    }
    return numbers.back();
  }
  /// A roll-out without inputs starts at the current layer, unless another is named.
  void start_at_values() { start_ = start_ != none ? start_ : values_; }

 private:
  CellWriter(NetworkBuilder& builder, std::size_t state, const Recurrence& how)
      : builder_(builder), values_(builder.current_), steps_(how.steps), reverse_(how.reverse) {
    const std::size_t own_steps = builder.shape().steps;
    if (state == 0 || state > limits::layer_values) fail("its state cannot have {} values", state);
    if (how.reverse && how.bidirectional) fail("it cannot be both reversed and bidirectional");
    if (own_steps == 0 && steps_ == 0)
      fail("it needs a sequence or a number of steps, but reads the shape {}", to_string(builder.shape()));
    if (own_steps > 0 && steps_ != 0 && steps_ != own_steps)
      fail("it is to take {} steps, but its sequence has {}", steps_, own_steps);
    steps_ = std::max(steps_, own_steps);
    check_shape({.channels = 1, .steps = steps_});
    if (how.start.empty()) return;
    start_ = builder.named(how.start);
    const Shape start = builder.shapes_[start_];
    const std::size_t needed = state * (how.bidirectional ? 2 : 1);
    if (start.steps > 0 || start.size() != needed)
      fail("its state starts at {} values, but the layer {} is {}", needed, quote(how.start),
           to_string(start));
  }

  std::size_t flat(std::size_t source) {
    return builder_.shapes_[source].pixels() == 1 ? source
                                                  : add({.kind = LayerKind::flatten, .sources = {source}});
  }

  NetworkBuilder& builder_;
  std::size_t values_;
  std::size_t steps_;
  bool reverse_;
  std::size_t start_ = none;
  std::size_t started_ = 0;  ///< The values of the start that earlier states have taken.
};

NetworkBuilder& NetworkBuilder::lstm(std::size_t units, const Recurrence& how) {
  return CellWriter::append(
      *this, "lstm", saturating_product({2, units}), how, [&](CellWriter& cell, std::size_t x) {
        const std::size_t h = cell.state(units);
        const std::size_t c = cell.state(units);
        const std::size_t both = cell.concat({x, h});
        const std::size_t i = cell.dense(both, units, "sigmoid");
        const std::size_t f = cell.dense(both, units, "sigmoid");
        const std::size_t g = cell.dense(both, units, "tanh");
        const std::size_t o = cell.dense(both, units, "sigmoid");
        const std::size_t next_c = cell.formula("f * c + i * g", {"f", "c", "i", "g"}, {f, c, i, g});
        const std::size_t next_h = cell.formula("o * tanh(c)", {"o", "c"}, {o, next_c});
        cell.remember(c, next_c);
        cell.remember(h, next_h);
        return next_h;
      });
}

NetworkBuilder& NetworkBuilder::gru(std::size_t units, const Recurrence& how) {
  return CellWriter::append(*this, "gru", units, how, [&](CellWriter& cell, std::size_t x) {
    const std::size_t h = cell.state(units);
    const std::size_t both = cell.concat({x, h});
    const std::size_t r = cell.dense(both, units, "sigmoid");
    const std::size_t z = cell.dense(both, units, "sigmoid");
    const std::size_t of_x = cell.dense(x, units, {});
    const std::size_t of_h = cell.dense(h, units, {});
    const std::size_t n = cell.formula("tanh(a + r * b)", {"a", "r", "b"}, {of_x, r, of_h});
    const std::size_t next_h = cell.formula("n + z * (h - n)", {"n", "z", "h"}, {n, z, h});
    cell.remember(h, next_h);
    return next_h;
  });
}

NetworkBuilder& NetworkBuilder::rnn(std::size_t units, const Activation& activation, const Recurrence& how) {
  return CellWriter::append(*this, "rnn", units, how, [&](CellWriter& cell, std::size_t x) {
    const std::size_t h = cell.state(units);
    const std::size_t next_h = cell.dense(cell.concat({x, h}), units, activation);
    cell.remember(h, next_h);
    return next_h;
  });
}

NetworkBuilder& NetworkBuilder::scan(const Network& cell, std::size_t state, const Recurrence& how) {
  const bool rolls_out = cell.inputs() == state;
  return CellWriter::append(*this, "scan", state, how, [&](CellWriter& writer, std::size_t x) {
    const std::size_t values = shape().step().size();
    if (has_sequences(cell.flat())) fail("a cell cannot have a sequence of its own");
    if (!cell.unknowns().empty()) fail("a cell cannot have unknowns");
    if (rolls_out && shape().steps > 0)
      fail("the cell reads only its state, so it would ignore the sequence");
    if (!rolls_out && cell.inputs() != values + state)
      fail("the cell has {} inputs, but a step has {} values and the state {}", cell.inputs(), values, state);
    if (cell.outputs() < state)
      fail("the cell has {} outputs, but the state has {} values", cell.outputs(), state);
    if (rolls_out && how.start.empty() && (values != state || how.bidirectional))
      fail("the state of each direction has {} values, so it cannot start at the shape {}", state,
           to_string(shape()));
    if (rolls_out) writer.start_at_values();
    const std::size_t before = writer.state(state);
    const std::size_t results = writer.copy_in(cell.flat(), rolls_out ? before : writer.concat({x, before}));
    const std::size_t outputs = cell.outputs() - state;
    const std::size_t next = writer.part(results, {outputs, state});
    writer.remember(before, next);
    return outputs == 0 ? next : writer.part(results, {0, outputs});
  });
}

NetworkBuilder& NetworkBuilder::causal_convolution(std::size_t filters, std::size_t size,
                                                   const Activation& activation, std::size_t dilation,
                                                   Bias bias) {
  if (shape().steps == 0 || shape().pixels() > 1)
    fail("causal_convolution: it needs a sequence of flat steps, but reads the shape {}", to_string(shape()));
  if (size == 0 || dilation == 0) fail("causal_convolution: its size and its dilation must be at least 1");
  NetworkBuilder changed = *this;
  std::vector<std::size_t> taps{current_};
  while (taps.size() < size) taps.insert(taps.begin(), changed.delay(dilation).current_);
  if (size > 1) changed.push({.kind = LayerKind::concat, .sources = taps});
  return *this = std::move(changed.dense(filters, activation, bias));
}

NetworkBuilder& NetworkBuilder::delay(std::size_t steps) {
  return append({.kind = LayerKind::delay, .steps = steps});
}

NetworkBuilder& NetworkBuilder::last() { return append({.kind = LayerKind::last_step}); }

NetworkBuilder& NetworkBuilder::first() { return append({.kind = LayerKind::last_step, .reverse = true}); }

}  // namespace flatnet
