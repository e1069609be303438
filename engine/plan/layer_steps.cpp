#include "plan/layer_steps.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "network/layers.hpp"
#include "network/signs.hpp"

namespace flatnet {
namespace {

using expr::ActivationPrograms;

Step like(Step common, StepKind kind, std::array<std::size_t, 3> in) {
  common.kind = kind;
  common.in = in;
  return common;
}

expr::Program identity() {
  expr::Graph graph;
  return graph.program({graph.input(0)});
}

}  // namespace

LayerSteps::LayerSteps(const Plan& plan, const Schedule& schedule, Tape& tape)
    : plan_(plan),
      network_(plan.network),
      schedule_(schedule),
      tape_(tape),
      values_(network_.layers.size()),
      activations_(network_.layers.size()),
      input_signs_(activation_input_signs(network_)) {}

void LayerSteps::emit_up_to(std::size_t last, bool activate_last) {
  for (std::size_t index = 1; index < last + (activate_last ? 1 : 0); ++index) {
    if (has_activation(network_.layers[index].kind)) activations_[index] = network_.layers[index].activation;
  }
  if (schedule_.fuse && plan_.goal.purpose != Purpose::layer_values) move_relus_into_pools();
  tape_.begin_stage(none, "load");
  values_[0].planar = tape_.emit({.kind = StepKind::load_inputs}, network_.layer_counts[0]);
  for (std::size_t index = 1; index <= last; ++index) emit_layer(index);
}

bool LayerSteps::pass_tangents() const {
  return std::ranges::none_of(network_.layers, [](const Layer& layer) {
    return is_pool(layer.kind) || layer.kind == LayerKind::log_softmax;
  });
}

// ReLU commutes with max, and has fewer values to work on afterwards.
void LayerSteps::move_relus_into_pools() {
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

void LayerSteps::emit_layer(std::size_t index) {
  const Layer& layer = network_.layers[index];
  const std::size_t source = layer.sources[0];
  if (has_matrix(layer.kind)) {
    values_[index].interleaved = product(index);
  } else if (is_pool(layer.kind)) {
    values_[index].interleaved = pool(index);
  } else if (layer.kind == LayerKind::activation) {
    values_[index].interleaved = activate(index, none);
  } else if (layer.kind == LayerKind::dropout && plan_.goal.purpose != Purpose::training &&
             !plan_.goal.dropout) {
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

std::size_t LayerSteps::plain_layer(std::size_t index) {
  const Layer& layer = network_.layers[index];
  const Shape shape = network_.layer_shapes[index];
  const std::size_t first = network_.weight_index[index];
  std::vector<std::size_t> sources;
  sources.reserve(layer.sources.size());
  for (const std::size_t source : layer.sources) sources.push_back(interleaved(source));
  switch (layer.kind) {
    case LayerKind::add: return combine(expr::Op::add, sources);
    case LayerKind::multiply: return combine(expr::Op::multiply, sources);
    case LayerKind::concat: return concat(sources, shape.pixels());
    case LayerKind::softmax:
    case LayerKind::log_softmax: return softmax(sources[0], shape, layer);
    case LayerKind::dropout: return dropout(sources[0], shape, layer.rate);
    case LayerKind::scaling: return affine(sources[0], shape, first, first + shape.channels, none);
    case LayerKind::layer_norm:
      return affine(standardize(sources[0], layer.epsilon), shape, none, first, first + shape.channels);
    default: return affine(sources[0], shape, none, first, first + shape.channels);
  }
}

std::size_t LayerSteps::product(std::size_t index) {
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
  const Step common{.geometry = geometry, .program = identity(), .weights = weights, .clblast = clblast};
  Step forward = like(common, StepKind::product, reads(x));
  forward.out[1] = sums;
  forward.program = programs.forward;
  forward.bias = fused ? bias : none;
  std::size_t y = tape_.emit(forward, shape.size());
  const Times slope = slope_of(programs, sums, y);
  tape_.on_backward(y, [=, this](std::size_t delta) {
    delta = slope(delta);
    add_to_gradient(like(common, StepKind::product_gradient, reads(x, delta)));
    if (forward.bias != none) add_channel_sums(shape, bias, delta, none);
    tape_.contribute(x, tape_.emit(like(common, StepKind::product_backward, reads(delta)), tape_.width(x)));
  });
  tape_.on_forward(x, [=, this](std::size_t tangent) {
    tape_.contribute(y, slope(tape_.emit(like(common, StepKind::product, reads(tangent)), shape.size())));
  });
  if (fused) return y;
  if (layer.bias) {
    tape_.begin_stage(index, "bias");
    y = affine(y, shape, none, none, bias);
  }
  return activate(index, y);
}

std::size_t LayerSteps::pool(std::size_t index) {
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
  const Times slope = slope_of(programs, none, y);
  tape_.on_backward(y, [=, this](std::size_t delta) {
    const StepKind kind = max ? StepKind::max_pool_backward : StepKind::average_pool_backward;
    tape_.contribute(x, tape_.emit(like(common, kind, reads(slope(delta), winners)), tape_.width(x)));
  });
  return y;
}

// A layer's activation as a stage of its own, on `x` or else on the layer's source.
std::size_t LayerSteps::activate(std::size_t index, std::size_t x) {
  const ActivationPrograms programs = expr::compile(activations_[index], input_signs_[index]);
  if (!programs.forward.is_identity()) tape_.begin_stage(index, expr::describe(activations_[index]));
  if (x == none) x = interleaved(network_.layers[index].sources[0]);
  if (programs.forward.is_identity()) return x;
  const std::size_t y =
      tape_.emit({.kind = StepKind::map, .in = reads(x), .program = programs.forward}, tape_.width(x));
  tape_.on_both(x, y, slope_of(programs, x, y));
  return y;
}

LayerSteps::Times LayerSteps::slope_of(const ActivationPrograms& programs, std::size_t x, std::size_t y) {
  if (programs.forward.is_identity()) return [](std::size_t delta) { return delta; };
  const auto through = [=, this](const expr::Program& program, std::size_t delta) {
    const auto in = reads(delta, program.reads_input(ActivationPrograms::x) ? x : none,
                          program.reads_input(ActivationPrograms::y) ? y : none);
    return tape_.emit({.kind = StepKind::map, .in = in, .program = program}, tape_.width(y));
  };
  expr::Program program = programs.backward;
  if (plan_.goal.purpose != Purpose::jacobian || !program.reads_input(ActivationPrograms::x)) {
    return [=](std::size_t delta) { return through(program, delta); };
  }
  // A slope that starts again from x is dear, so all of a Jacobian's directions share it.
  for (expr::Node& node : program.nodes) {
    if (node.op == expr::Op::input && node.index == ActivationPrograms::delta) node = {.value = 1};
  }
  return [this, slopes = through(program, x)](std::size_t delta) {
    return tape_.combine(expr::Op::multiply, delta, slopes);
  };
}

// A step that subtracts is a scaling layer, and frozen.
std::size_t LayerSteps::affine(std::size_t x, Shape shape, std::size_t subtract, std::size_t factors,
                               std::size_t shifts) {
  const Step common{.lines = channel_lines(shape), .weights = factors};
  Step forward = like(common, StepKind::channel_affine, reads(x));
  forward.subtract = subtract;
  forward.bias = shifts;
  const std::size_t y = tape_.emit(forward, shape.size());
  tape_.on_both(x, y, [=, this](std::size_t delta) {
    if (shifts != none) add_channel_sums(shape, shifts, delta, none);
    if (factors != none && subtract == none) add_channel_sums(shape, factors, delta, x);
    return factors == none ? delta
                           : tape_.emit(like(common, StepKind::channel_affine, reads(delta)), shape.size());
  });
  return y;
}

std::size_t LayerSteps::combine(expr::Op op, const std::vector<std::size_t>& sources) {
  std::size_t y = sources[0];
  for (const std::size_t b : std::span(sources).subspan(1)) {
    const std::size_t a = y;
    y = tape_.combine(op, a, b);
    for (const std::array<std::size_t, 2> pair : {std::array{a, b}, std::array{b, a}}) {
      tape_.on_both(pair[0], y, [=, this](std::size_t delta) {
        return op == expr::Op::add ? delta : tape_.combine(op, delta, pair[1]);
      });
    }
  }
  return y;
}

std::size_t LayerSteps::side_by_side(const std::vector<std::size_t>& sources, std::size_t pixels) {
  Runs whole;
  for (const std::size_t source : sources) whole.stride += tape_.width(source) / pixels;
  const std::size_t y = tape_.new_value(whole.stride * pixels);
  for (const std::size_t source : sources) {
    const Lines lines{pixels, tape_.width(source) / pixels};
    tape_.emit({.kind = StepKind::copy_columns,
                .in = reads(source),
                .out = {y, none},
                .lines = lines,
                .from = {lines.length, 0},
                .to = whole});
    whole.offset += lines.length;
  }
  return y;
}

std::size_t LayerSteps::concat(const std::vector<std::size_t>& sources, std::size_t pixels) {
  const std::size_t y = side_by_side(sources, pixels);
  tape_.on_backward(y, [=, this](std::size_t delta) {
    Runs whole{tape_.width(y) / pixels, 0};
    for (const std::size_t source : sources) {
      const Lines lines{pixels, tape_.width(source) / pixels};
      const Step part{.kind = StepKind::copy_columns,
                      .in = reads(delta),
                      .lines = lines,
                      .from = whole,
                      .to = {lines.length, 0}};
      tape_.contribute(source, tape_.emit(part, lines.size()));
      whole.offset += lines.length;
    }
  });
  tape_.on_forward(sources[0], [=, this](std::size_t /*tangent*/) {
    std::vector<std::size_t> tangents = sources;
    for (std::size_t& value : tangents) value = tape_.delta_of(value);
    tape_.contribute(y, side_by_side(tangents, pixels));
  });
  return y;
}

std::size_t LayerSteps::softmax(std::size_t x, Shape shape, const Layer& layer) {
  const bool log = layer.kind == LayerKind::log_softmax;
  Step common{.lines = channel_lines(shape)};
  if (layer.axis == Axis::height) common.lines = {1, shape.height, shape.width * shape.channels};
  if (layer.axis == Axis::width) common.lines = {shape.height, shape.width, shape.channels};
  const std::size_t y =
      tape_.emit(like(common, log ? StepKind::log_softmax : StepKind::softmax, reads(x)), shape.size());
  const StepKind backward = log ? StepKind::log_softmax_backward : StepKind::softmax_backward;
  // Only the softmax's derivative is symmetric; `pass_tangents` keeps the other from being run forward.
  tape_.on_both(x, y, [=, this](std::size_t delta) {
    return tape_.emit(like(common, backward, reads(delta, y)), shape.size());
  });
  return y;
}

std::size_t LayerSteps::standardize(std::size_t x, double epsilon) {
  const std::size_t factor = tape_.new_value(1);
  const std::size_t y =
      tape_.emit({.kind = StepKind::standardize, .in = reads(x), .out = {none, factor}, .number = epsilon},
                 tape_.width(x));
  tape_.on_both(x, y, [=, this](std::size_t delta) {
    return tape_.emit({.kind = StepKind::standardize_backward, .in = reads(delta, y, factor)},
                      tape_.width(x));
  });
  return y;
}

std::size_t LayerSteps::dropout(std::size_t x, Shape shape, double rate) {
  const Times drop = [=, this](std::size_t values) {
    return tape_.emit(
        {.kind = StepKind::dropout, .in = reads(values), .lines = channel_lines(shape), .number = rate},
        shape.size());
  };
  const std::size_t y = drop(x);
  tape_.on_both(x, y, drop);
  return y;
}

std::size_t LayerSteps::transpose(std::size_t x, std::size_t outer, std::size_t length) {
  if (outer == 1 || length == 1) return x;
  const auto turn = [this](std::size_t values, Lines lines) {
    return tape_.emit({.kind = StepKind::transpose, .in = reads(values), .lines = lines}, lines.size());
  };
  const std::size_t y = turn(x, {outer, length});
  tape_.on_backward(y, [=, this](std::size_t delta) { tape_.contribute(x, turn(delta, {length, outer})); });
  tape_.on_forward(x,
                   [=, this](std::size_t tangent) { tape_.contribute(y, turn(tangent, {outer, length})); });
  return y;
}

std::size_t LayerSteps::planar(std::size_t layer) {
  const Shape shape = network_.layer_shapes[layer];
  Layouts& value = values_[layer];
  if (value.planar == none) value.planar = transpose(value.interleaved, shape.pixels(), shape.channels);
  return value.planar;
}

std::size_t LayerSteps::interleaved(std::size_t layer) {
  const Shape shape = network_.layer_shapes[layer];
  Layouts& value = values_[layer];
  if (value.interleaved == none) value.interleaved = transpose(value.planar, shape.channels, shape.pixels());
  return value.interleaved;
}

std::size_t LayerSteps::all_values() {
  std::vector<std::size_t> parts(values_.size());
  for (std::size_t layer = 0; layer < values_.size(); ++layer) parts[layer] = planar(layer);
  return side_by_side(parts, 1);
}

void LayerSteps::add_channel_sums(Shape shape, std::size_t weights, std::size_t delta, std::size_t x) {
  add_to_gradient({.kind = StepKind::channel_sums,
                   .in = reads(delta, x),
                   .lines = channel_lines(shape),
                   .weights = weights});
}

void LayerSteps::add_to_gradient(Step step) {
  if (plan_.has_gradient()) tape_.emit(std::move(step));
}

}  // namespace flatnet
