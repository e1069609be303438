#include "plan/lower.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "expr/activation.hpp"
#include "network/layers.hpp"
#include "plan/tape.hpp"

namespace flatnet {
namespace {

using expr::ActivationPrograms;

std::array<std::size_t, 3> reads(std::size_t a, std::size_t b = none, std::size_t c = none) {
  return {a, b, c};
}

Lines channel_lines(Shape shape) { return {shape.pixels(), shape.channels}; }

/// Turns layers into steps. Each method emits a forward step and leaves its backward rule on the tape.
class Lowering {
 public:
  Lowering(Plan& plan, const Schedule& schedule)
      : plan_(plan),
        network_(plan.network),
        schedule_(schedule),
        tape_(plan),
        values_(network_.layers.size()),
        activations_(network_.layers.size()) {}

  void run() {
    const Purpose purpose = plan_.goal.purpose;
    const std::size_t output = network_.layers.size() - 1;
    const bool scaled_loss = purpose == Purpose::training && has_output_scaling(network_);
    std::size_t last = scaled_loss ? output - 1 : output;
    for (std::size_t index = 1; index <= last; ++index) {
      if (has_activation(network_.layers[index].kind))
        activations_[index] = network_.layers[index].activation;
    }
    if (purpose == Purpose::training) last = leave_to_loss(last);
    if (schedule_.fuse && purpose != Purpose::layer_values) move_relus_into_pools();

    tape_.begin_stage(none, "load");
    values_[0].planar = tape_.emit({.kind = StepKind::load_inputs}, network_.layer_counts[0]);
    for (std::size_t index = 1; index <= last; ++index) lower_layer(index);

    tape_.begin_stage(none, purpose == Purpose::training ? "loss" : "store");
    if (purpose == Purpose::outputs) store(planar(output));
    if (purpose == Purpose::layer_values) store(all_layers());
    if (purpose == Purpose::training) loss(last, scaled_loss);
    if (purpose == Purpose::input_gradient || purpose == Purpose::weight_gradient) {
      const std::size_t y = planar(output);
      tape_.contribute(y, tape_.emit({.kind = StepKind::load_targets}, tape_.width(y)));
    }
    tape_.backward();
    if (purpose == Purpose::input_gradient) store(tape_.delta_of(values_[0].planar));
  }

 private:
  /// A layer's values, in the user's order and with the channels of each pixel together.
  struct Layouts {
    std::size_t planar = none;
    std::size_t interleaved = none;
  };

  /// The cross-entropies work on logits, which cannot overflow. Returns the layer that gives them.
  std::size_t leave_to_loss(std::size_t last) {
    if (plan_.goal.loss == Loss::binary_cross_entropy) activations_[last] = {};
    return plan_.goal.loss == Loss::cross_entropy ? network_.layers[last].sources[0] : last;
  }

  /// ReLU commutes with max, and has fewer values to work on afterwards.
  void move_relus_into_pools() {
    std::vector<std::size_t> readers(network_.layers.size());
    for (const Layer& layer : network_.layers) {
      for (const std::size_t source : layer.sources) ++readers[source];
    }
    for (std::size_t index = 1; index < network_.layers.size(); ++index) {
      const std::size_t source = network_.layers[index].sources[0];
      if (network_.layers[index].kind == LayerKind::max_pool && readers[source] == 1 &&
          expr::compile(activations_[source]).forward.is(expr::Op::relu)) {
        std::swap(activations_[index], activations_[source]);
      }
    }
  }

  void lower_layer(std::size_t index) {
    const Layer& layer = network_.layers[index];
    const std::size_t source = layer.sources[0];
    if (has_matrix(layer.kind)) {
      values_[index].interleaved = product(index);
    } else if (is_pool(layer.kind)) {
      values_[index].interleaved = pool(index);
    } else if (layer.kind == LayerKind::activation) {
      values_[index].interleaved = activate(index, none);
    } else if (layer.kind == LayerKind::dropout && plan_.goal.purpose != Purpose::training) {
      values_[index] = values_[source];
    } else {
      tape_.begin_stage(index, std::string(to_string(layer.kind)));
      if (layer.kind == LayerKind::flatten || layer.kind == LayerKind::reshape) {
        values_[index].planar = planar(source);
      } else if (layer.kind == LayerKind::rotate) {
        values_[index].planar = interleaved(source);
      } else {
        values_[index].interleaved = plain_layer(index);
      }
    }
  }

  std::size_t plain_layer(std::size_t index) {
    const Layer& layer = network_.layers[index];
    const Shape shape = network_.layer_shapes[index];
    const std::size_t first = network_.weight_index[index];
    std::vector<std::size_t> sources;
    sources.reserve(layer.sources.size());
    for (const std::size_t source : layer.sources) sources.push_back(interleaved(source));
    switch (layer.kind) {
      case LayerKind::add: return add(sources);
      case LayerKind::concat: return concat(sources, shape.pixels());
      case LayerKind::multiply: return multiply(sources);
      case LayerKind::softmax:
      case LayerKind::log_softmax: return softmax(sources[0], shape, layer);
      case LayerKind::dropout: return dropout(sources[0], shape, layer.rate);
      case LayerKind::scaling: return affine(sources[0], shape, first, first + shape.channels, none);
      case LayerKind::layer_norm:
        return affine(standardize(sources[0], layer.epsilon), shape, none, first, first + shape.channels);
      default: return affine(sources[0], shape, none, first, first + shape.channels);
    }
  }

  std::size_t product(std::size_t index) {
    const Layer& layer = network_.layers[index];
    const std::size_t source = layer.sources[0];
    const Geometry geometry = geometry_of(layer, network_.layer_shapes[source]);
    const bool clblast =
        plan_.path == Path::layered && geometry.is_dense() &&
        uses_clblast(plan_.device, schedule_.products, std::min(geometry.channels, geometry.filters));
    const bool fused = schedule_.fuse && !clblast;
    const ActivationPrograms programs = expr::compile(fused ? activations_[index] : Activation());
    const std::size_t weights = network_.weight_index[index];
    const std::size_t bias = layer.bias ? weights + geometry.fan_in() * geometry.filters : none;
    const Shape shape = geometry.output();

    std::string name = fmt::format("{}{}", to_string(layer.kind), clblast ? " (CLBlast)" : "");
    if (fused && layer.bias) name += " + bias";
    if (!programs.forward.is_identity()) name += " + " + expr::describe(activations_[index]);
    tape_.begin_stage(index, name);
    const std::size_t x = layer.kind == LayerKind::dense ? planar(source) : interleaved(source);
    const std::size_t sums = tape_.new_value(shape.size());
    const Step common{.geometry = geometry, .weights = weights, .clblast = clblast};
    Step forward = like(common, StepKind::product, reads(x));
    forward.out[1] = sums;
    forward.program = programs.forward;
    forward.bias = fused ? bias : none;
    std::size_t y = tape_.emit(forward, shape.size());
    tape_.on_backward(y, [=, this](std::size_t delta) {
      delta = through_activation(programs, delta, sums, y);
      add_to_gradient(like(common, StepKind::product_gradient, reads(x, delta)));
      if (forward.bias != none) add_channel_sums(shape, bias, delta, none);
      tape_.contribute(x, tape_.emit(like(common, StepKind::product_backward, reads(delta)), tape_.width(x)));
    });
    if (fused) return y;
    if (layer.bias) {
      tape_.begin_stage(index, "bias");
      y = affine(y, shape, none, none, bias);
    }
    return activate(index, y);
  }

  std::size_t pool(std::size_t index) {
    const Layer& layer = network_.layers[index];
    const bool max = layer.kind == LayerKind::max_pool;
    const ActivationPrograms programs = expr::compile(activations_[index]);
    tape_.begin_stage(
        index, fmt::format("{}{}", programs.forward.is_identity() ? "" : "relu + ", to_string(layer.kind)));
    const std::size_t x = interleaved(layer.sources[0]);
    const Step common{.geometry = geometry_of(layer, network_.layer_shapes[layer.sources[0]]),
                      .program = programs.forward,
                      .count_padding = layer.count_padding};
    Step forward = like(common, max ? StepKind::max_pool : StepKind::average_pool, reads(x));
    const std::size_t winners = max ? tape_.new_value(network_.layer_counts[index]) : none;
    forward.out[1] = winners;
    const std::size_t y = tape_.emit(forward, network_.layer_counts[index]);
    tape_.on_backward(y, [=, this](std::size_t delta) {
      const StepKind kind = max ? StepKind::max_pool_backward : StepKind::average_pool_backward;
      const Step backward = like(common, kind, reads(through_activation(programs, delta, none, y), winners));
      tape_.contribute(x, tape_.emit(backward, tape_.width(x)));
    });
    return y;
  }

  /// A layer's activation as a stage of its own, on `x` or else on the layer's source.
  std::size_t activate(std::size_t index, std::size_t x) {
    const ActivationPrograms programs = expr::compile(activations_[index]);
    if (!programs.forward.is_identity()) tape_.begin_stage(index, expr::describe(activations_[index]));
    if (x == none) x = interleaved(network_.layers[index].sources[0]);
    if (programs.forward.is_identity()) return x;
    const std::size_t y =
        tape_.emit({.kind = StepKind::map, .in = reads(x), .program = programs.forward}, tape_.width(x));
    tape_.on_backward(
        y, [=, this](std::size_t delta) { tape_.contribute(x, through_activation(programs, delta, x, y)); });
    return y;
  }

  std::size_t through_activation(const ActivationPrograms& programs, std::size_t delta, std::size_t x,
                                 std::size_t y) {
    if (programs.forward.is_identity()) return delta;
    const expr::Program& program = programs.backward;
    const auto in = reads(delta, program.reads_input(ActivationPrograms::x) ? x : none,
                          program.reads_input(ActivationPrograms::y) ? y : none);
    return tape_.emit({.kind = StepKind::map, .in = in, .program = program}, tape_.width(delta));
  }

  /// A step that subtracts is a scaling layer, and frozen.
  std::size_t affine(std::size_t x, Shape shape, std::size_t subtract, std::size_t factors,
                     std::size_t shifts) {
    const Step common{.lines = channel_lines(shape), .weights = factors};
    Step forward = like(common, StepKind::channel_affine, reads(x));
    forward.subtract = subtract;
    forward.bias = shifts;
    const std::size_t y = tape_.emit(forward, shape.size());
    tape_.on_backward(y, [=, this](std::size_t delta) {
      if (shifts != none) add_channel_sums(shape, shifts, delta, none);
      if (factors != none && subtract == none) add_channel_sums(shape, factors, delta, x);
      if (factors != none)
        delta = tape_.emit(like(common, StepKind::channel_affine, reads(delta)), shape.size());
      tape_.contribute(x, delta);
    });
    return y;
  }

  std::size_t add(const std::vector<std::size_t>& sources) {
    std::size_t y = sources[0];
    for (const std::size_t source : std::span(sources).subspan(1))
      y = tape_.combine(expr::Op::add, y, source);
    tape_.on_backward(y, [=, this](std::size_t delta) {
      for (const std::size_t source : sources) tape_.contribute(source, delta);
    });
    return y;
  }

  std::size_t multiply(const std::vector<std::size_t>& sources) {
    std::size_t y = sources[0];
    for (const std::size_t b : std::span(sources).subspan(1)) {
      const std::size_t a = y;
      y = tape_.combine(expr::Op::multiply, a, b);
      tape_.on_backward(y, [=, this](std::size_t delta) {
        tape_.contribute(a, tape_.combine(expr::Op::multiply, delta, b));
        tape_.contribute(b, tape_.combine(expr::Op::multiply, delta, a));
      });
    }
    return y;
  }

  /// Some of the columns of each row.
  std::size_t columns(std::size_t x, Range part) {
    return tape_.emit({.kind = StepKind::copy_columns,
                       .in = reads(x),
                       .from = {tape_.width(x), part.start},
                       .to = {part.count, 0}},
                      part.count);
  }

  std::size_t concat(const std::vector<std::size_t>& sources, std::size_t pixels) {
    std::size_t channels = 0;
    for (const std::size_t source : sources) channels += tape_.width(source) / pixels;
    const std::size_t y = tape_.new_value(channels * pixels);
    Runs whole{channels, 0};
    for (const std::size_t source : sources) {
      const Lines lines{pixels, tape_.width(source) / pixels};
      const Runs part{lines.length, 0};
      tape_.emit({.kind = StepKind::copy_columns,
                  .in = reads(source),
                  .out = {y, none},
                  .lines = lines,
                  .from = part,
                  .to = whole});
      tape_.on_backward(y, [=, this](std::size_t delta) {
        const Step backward{
            .kind = StepKind::copy_columns, .in = reads(delta), .lines = lines, .from = whole, .to = part};
        tape_.contribute(source, tape_.emit(backward, lines.size()));
      });
      whole.offset += lines.length;
    }
    return y;
  }

  std::size_t softmax(std::size_t x, Shape shape, const Layer& layer) {
    const bool log = layer.kind == LayerKind::log_softmax;
    Step common{.lines = channel_lines(shape)};
    if (layer.axis == Axis::height) common.lines = {1, shape.height, shape.width * shape.channels};
    if (layer.axis == Axis::width) common.lines = {shape.height, shape.width, shape.channels};
    const std::size_t y =
        tape_.emit(like(common, log ? StepKind::log_softmax : StepKind::softmax, reads(x)), shape.size());
    tape_.on_backward(y, [=, this](std::size_t delta) {
      const StepKind kind = log ? StepKind::log_softmax_backward : StepKind::softmax_backward;
      tape_.contribute(x, tape_.emit(like(common, kind, reads(delta, y)), shape.size()));
    });
    return y;
  }

  std::size_t standardize(std::size_t x, double epsilon) {
    const std::size_t factor = tape_.new_value(1);
    const std::size_t y =
        tape_.emit({.kind = StepKind::standardize, .in = reads(x), .out = {none, factor}, .number = epsilon},
                   tape_.width(x));
    tape_.on_backward(y, [=, this](std::size_t delta) {
      tape_.contribute(x, tape_.emit({.kind = StepKind::standardize_backward, .in = reads(delta, y, factor)},
                                     tape_.width(x)));
    });
    return y;
  }

  std::size_t dropout(std::size_t x, Shape shape, double rate) {
    const Step common{.lines = channel_lines(shape), .number = rate};
    const std::size_t y = tape_.emit(like(common, StepKind::dropout, reads(x)), shape.size());
    tape_.on_backward(y, [=, this](std::size_t delta) {
      tape_.contribute(x, tape_.emit(like(common, StepKind::dropout, reads(delta)), shape.size()));
    });
    return y;
  }

  std::size_t transpose(std::size_t x, std::size_t outer, std::size_t length) {
    if (outer == 1 || length == 1) return x;
    const std::size_t y =
        tape_.emit({.kind = StepKind::transpose, .in = reads(x), .lines = {outer, length}}, outer * length);
    tape_.on_backward(y, [=, this](std::size_t delta) {
      const Step backward{.kind = StepKind::transpose, .in = reads(delta), .lines = {length, outer}};
      tape_.contribute(x, tape_.emit(backward, outer * length));
    });
    return y;
  }

  std::size_t planar(std::size_t layer) {
    const Shape shape = network_.layer_shapes[layer];
    Layouts& value = values_[layer];
    if (value.planar == none) value.planar = transpose(value.interleaved, shape.pixels(), shape.channels);
    return value.planar;
  }

  std::size_t interleaved(std::size_t layer) {
    const Shape shape = network_.layer_shapes[layer];
    Layouts& value = values_[layer];
    if (value.interleaved == none)
      value.interleaved = transpose(value.planar, shape.channels, shape.pixels());
    return value.interleaved;
  }

  std::size_t all_layers() {
    std::vector<std::size_t> parts(values_.size());
    for (std::size_t layer = 0; layer < values_.size(); ++layer) parts[layer] = planar(layer);
    return concat(parts, 1);
  }

  void loss(std::size_t last, bool scaled) {
    const Shape shape = network_.layer_shapes[last];
    const std::size_t prediction = interleaved(last);
    const bool weighted = plan_.goal.weighted;
    const std::size_t loaded =
        tape_.emit({.kind = StepKind::load_targets}, shape.size() + (weighted ? 1 : 0));
    const std::size_t targets =
        transpose(weighted ? columns(loaded, {0, shape.size()}) : loaded, shape.channels, shape.pixels());
    Step step{.kind = StepKind::loss,
              .in = reads(prediction, targets),
              .lines = channel_lines(shape),
              .number = plan_.goal.huber_delta,
              .loss = plan_.goal.loss};
    if (scaled) {
      step.subtract = network_.weight_index[network_.layers.size() - 1];
      step.weights = step.subtract + shape.channels;
    }
    std::size_t delta = tape_.emit(step, shape.size());
    if (weighted) {
      const std::size_t weights = columns(loaded, {shape.size(), 1});
      delta = tape_.emit({.kind = StepKind::weigh_rows, .in = reads(delta, weights)}, shape.size());
    }
    tape_.contribute(prediction, delta);
  }

  void store(std::size_t value) {
    plan_.stored_width = tape_.width(value);
    tape_.emit({.kind = StepKind::store_outputs, .in = reads(value), .lines = {1, plan_.stored_width}});
  }

  void add_channel_sums(Shape shape, std::size_t weights, std::size_t delta, std::size_t x) {
    add_to_gradient({.kind = StepKind::channel_sums,
                     .in = reads(delta, x),
                     .lines = channel_lines(shape),
                     .weights = weights});
  }

  void add_to_gradient(Step step) {
    if (plan_.has_gradient()) tape_.emit(std::move(step));
  }

  static Step like(Step common, StepKind kind, std::array<std::size_t, 3> in) {
    common.kind = kind;
    common.in = in;
    return common;
  }

  Plan& plan_;
  const FlatNetwork& network_;
  const Schedule& schedule_;
  Tape tape_;
  std::vector<Layouts> values_;
  std::vector<Activation> activations_;
};

}  // namespace

void lower(Plan& plan, const Schedule& schedule) { Lowering(plan, schedule).run(); }

Loss resolve_loss(const FlatNetwork& network, Loss loss) {
  const Layer& last = network.layers.back();
  const bool softmax =
      is_softmax(last.kind) && last.axis == Axis::channels && network.layer_shapes.back().pixels() == 1;
  if (loss == Loss::automatic) loss = softmax ? Loss::cross_entropy : Loss::mean_squared;
  if (loss == Loss::cross_entropy && !softmax) {
    fail("cross-entropy needs a network that ends in a softmax of a flat row, not in a {} layer of shape {}",
         to_string(last.kind), to_string(network.layer_shapes.back()));
  }
  if (loss == Loss::cross_entropy && network.layer_counts.back() == 1) {
    fail("a softmax of 1 output is always 1: use 2 outputs, or a sigmoid with binary cross-entropy");
  }
  if (loss == Loss::binary_cross_entropy &&
      !(has_activation(last.kind) && expr::compile(last.activation).forward.is(expr::Op::sigmoid))) {
    fail("binary cross-entropy needs a network whose last layer has the sigmoid activation");
  }
  return loss;
}

}  // namespace flatnet
