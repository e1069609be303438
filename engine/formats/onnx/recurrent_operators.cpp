// LSTM, GRU and RNN. Each becomes the layers that `network/cells.cpp` gives the builder's cell, with a dense
// layer for each gate over the step's values and h. Loops do not nest, so inside a loop or a stream's step
// the cell is repeated with tied weights.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/fail.hpp"
#include "formats/onnx/call.hpp"
#include "formats/onnx/pytorch.hpp"

namespace flatnet::onnx {
namespace {

/// The operators' inputs.
enum CellInput : std::uint8_t {
  cell_x,
  cell_w,
  cell_r,
  cell_b,
  cell_lengths,
  cell_h,
  cell_c,
  cell_peepholes
};

/// Returns the formula of each activation, for both directions, with {0} for its operand.
std::vector<std::string> cell_activations(const Call& call, std::size_t directions) {
  struct Known {
    const char* formula;
    std::vector<double> defaults{};  ///< Those of alpha and beta, as far as it has them. NaN stands for none.
  };
  const std::map<std::string, Known> known{
      {"affine", {"({1}) * ({0}) + ({2})", {1, 0}}},
      {"elu", {"elu({0}, {1})", {1}}},
      {"hardsigmoid", {"min(max(({1}) * ({0}) + ({2}), 0), 1)", {0.2F, 0.5}}},
      {"leakyrelu", {"leaky_relu({0}, {1})", {0.01F}}},
      {"relu", {"relu({0})"}},
      {"scaledtanh", {"({1}) * tanh(({2}) * ({0}))", {NAN, NAN}}},
      {"sigmoid", {"sigmoid({0})"}},
      {"softplus", {"softplus({0})"}},
      {"softsign", {"(({0}) / (1 + abs({0})))"}},
      {"tanh", {"tanh({0})"}},
      {"thresholdedrelu", {"(({0}) > ({1}) ? ({0}) : 0)", {1}}}};
  using Words = std::vector<std::string>;
  const std::string& op = call.node.op;
  Words names = op == "LSTM"  ? Words{"Sigmoid", "Tanh", "Tanh"}
                : op == "GRU" ? Words{"Sigmoid", "Tanh"}
                              : Words{"Tanh"};
  const std::size_t needed = names.size() * directions;
  while (names.size() < needed) names.push_back(names[names.size() - needed / 2]);
  if (const Constant* given = call.attribute("activations")) names = given->texts;
  // RNN's default lists both directions, and files for one direction repeat it.
  if (op == "RNN" && names.size() == 2) names.resize(needed);
  if (names.size() != needed) fail("it has {} activations, and needs {}", names.size(), needed);
  std::array<std::size_t, 2> taken{};
  Words formulas;
  for (const std::string& name : names) {
    const auto found = known.find(lower_case(name));
    if (found == known.end()) fail("its activation {} is unknown", quote(name));
    std::array<double, 2> values{};
    for (std::size_t i = 0; i < found->second.defaults.size(); ++i) {
      const Constant* const given = call.attribute(i == 0 ? "activation_alpha" : "activation_beta");
      values[i] = given != nullptr && taken[i] < given->values.size() ? given->values[taken[i]++]
                                                                      : found->second.defaults[i];
      if (!std::isfinite(values[i])) fail("its activation {} needs an alpha and a beta", quote(name));
    }
    formulas.push_back("(" + fmt::format(fmt::runtime(found->second.formula), "{0}", values[0], values[1]) +
                       ")");
  }
  return formulas;
}

/// Imports one node. The value of a step is [values, batch], where the batch is one row's part of the file's.
class RecurrentNode {
 public:
  explicit RecurrentNode(Call& call)
      : call_(call),
        builder_(call.builder),
        op_(call.node.op),
        gates_(op_ == "LSTM"  ? 4
               : op_ == "GRU" ? 3
                              : 1),
        batch_axis_(call.integer("layout", 0) != 0 ? 0 : 1),
        clip_(call.real("clip", HUGE_VAL)) {}

  Value run() {
    const std::string direction = call_.text("direction", "forward");
    if (!is_among(direction, {"forward", "reverse", "bidirectional"}))
      fail("its direction {} is unknown", quote(direction));
    directions_ = direction == "bidirectional" ? 2 : 1;
    const Rows x = read_inputs();
    std::vector<Rows> sequences;
    std::array<std::vector<Rows>, 2> ends;
    for (direction_ = 0; direction_ < directions_; ++direction_) {
      const bool reverse = direction_ == 1 || direction == "reverse";
      States states;
      const Rows y = is_unrolled_ ? unroll(x, reverse, states) : loop(x, reverse, states);
      sequences.push_back(builder_.reshape(y, {steps_, 1, units_, batch_}));
      for (std::size_t i = 0; i < states.size(); ++i) {
        // ONNX Runtime ends an empty sequence with states of 0, whatever they started at.
        if (lengths_ && !is_zero(state_inputs()[i]))
          states[i] = builder_.combine("a > 0 ? b : 0", {*lengths_, states[i]});
        ends[i].push_back(builder_.reshape(states[i], {1, units_, batch_}));
      }
    }
    for (const std::vector<Rows>& parts : ends) {
      if (!parts.empty())
        call_.more_outputs.emplace_back(
            transpose(builder_.concat(parts, 0), batch_axis_ == 1 ? Dims{0, 2, 1} : Dims{2, 0, 1}));
    }
    call_.later_rows_axis = batch_axis_;
    call_.rows_axis = 2 * batch_axis_;
    return transpose(builder_.concat(sequences, 1), batch_axis_ == 1 ? Dims{0, 1, 3, 2} : Dims{3, 0, 1, 2});
  }

 private:
  using States = std::vector<Rows>;  ///< h, and for an LSTM also c.
  enum class Reads : std::uint8_t { both, values, state };

  /// Checks the inputs, and returns X as [steps, values, batch].
  Rows read_inputs() {
    if (call_.dims(cell_x).size() != 3)
      fail("its input {} is not of three axes", dims_text(call_.dims(cell_x)));
    Rows x = transpose(rows_along(cell_x, batch_axis_), batch_axis_ == 1 ? Dims{0, 2, 1} : Dims{1, 2, 0});
    steps_ = x.dims[0];
    values_ = x.dims[1];
    batch_ = x.dims[2];
    const Dims& r = call_.weights(cell_r).dims;
    units_ = r.empty() ? 0 : r.back();
    const auto check = [&](CellInput input, const Dims& dims) {
      if (call_.has(input) && call_.weights(input).dims != dims)
        fail("its weights {} should be {}", dims_text(call_.dims(input)), dims_text(dims));
    };
    if (units_ == 0 ||
        !std::cmp_equal(call_.integer("hidden_size", static_cast<std::int64_t>(units_)), units_))
      fail("its hidden_size does not fit its weights {}", dims_text(r));
    if (!(clip_ > 0)) fail("its clip is {}, and must be above 0", clip_);
    if (call_.node.inputs.size() > (op_ == "LSTM" ? 8U : 6U)) fail("it has too many inputs");
    check(cell_w, {directions_, gates_ * units_, values_});
    check(cell_r, {directions_, gates_ * units_, units_});
    check(cell_b, {directions_, 2 * gates_ * units_});
    check(cell_peepholes, {directions_, 3 * units_});
    activations_ = cell_activations(call_, directions_);
    is_unrolled_ = steps_ == 1 || builder_.is_in_loop();
    has_bias_ = call_.has(cell_b) && !(call_.is_fixed(cell_b) && is_zero(cell_b));
    for (const CellInput input : {cell_w, cell_r, cell_b}) find_module_tensors(input);
    for (const CellInput input : {cell_h, cell_c, cell_peepholes}) {
      const Provenance* const own = provenance(input);
      if (own == nullptr) continue;
      call_.context.file_parameters.read.insert(own->tensors.begin(), own->tensors.end());
      call_.context.file_parameters.kept.insert(own->tensors.begin(), own->tensors.end());
    }
    read_lengths();
    return is_unrolled_ ? x : builder_.materialize(builder_.as_sequence(x, 0));
  }

  Rows rows_along(CellInput input, std::size_t axis) {
    call_.rows_axis = call_.one_row() ? 0 : axis;
    if (call_.has_rows(input) && call_.rows_axis_of(input) != call_.rows_axis) mixes_rows();
    return call_.as_rows(input);
  }

  [[nodiscard]] bool is_all(CellInput input, double value) const {
    const Constant* const known = call_.constant_or_null(input);
    return known != nullptr &&
           std::ranges::count(known->by_rows, true) + std::ranges::count(known->plus_row, true) == 0 &&
           is_uniform(known->values) && known->values[0] == value;
  }
  [[nodiscard]] bool is_zero(CellInput input) const { return !call_.has(input) || is_all(input, 0); }
  [[nodiscard]] Provenance* provenance(CellInput input) const {
    auto& all = call_.context.provenances;
    return call_.has(input) && all.contains(call_.node.inputs[input]) ? &all.at(call_.node.inputs[input])
                                                                      : nullptr;
  }

  /// Makes a mask of [steps, 1, batch] that is 1 within each sequence's length, unless all are whole.
  void read_lengths() {
    if (!call_.has(cell_lengths)) return;
    if (is_all(cell_lengths, static_cast<double>(steps_))) return void(call_.rows_axis_of(cell_lengths));
    const Rows lengths = rows_along(cell_lengths, 0);
    if (lengths.dims != Dims{batch_}) fail("its lengths {} do not fit its input", dims_text(lengths.dims));
    lengths_ = lengths;
    mask_ = builder_.combine("a < b", {places_along(call_, {steps_, 1, 1}, 0), lengths});
    if (!is_unrolled_) mask_ = builder_.as_sequence(*mask_, 0);
  }

  /// Returns this direction's first h or c, or nothing if that is 0.
  std::optional<Rows> start(CellInput input) {
    if (!call_.has(input)) return std::nullopt;
    const Dims dims = call_.dims(input);
    if (dims.size() != 3 || dims[1 - batch_axis_] != directions_ || dims[2] != units_)
      fail("its first state {} does not fit its weights", dims_text(dims));
    call_.rows_axis_of(input);
    if (is_zero(input)) return std::nullopt;
    const Rows all = rows_along(input, batch_axis_);
    if (all.dims[batch_axis_] != batch_) fail("its first state {} does not fit its input", dims_text(dims));
    return transpose(builder_.reshape(builder_.joined(builder_.take(all, 1 - batch_axis_, {direction_})),
                                      {batch_, units_}),
                     {1, 0});
  }

  [[nodiscard]] std::vector<CellInput> state_inputs() const {
    return op_ == "LSTM" ? std::vector{cell_h, cell_c} : std::vector{cell_h};
  }
  Rows as_step(const Rows& x) { return builder_.reshape(x, {x.dims[1], x.dims[2]}); }

  /// These two return h at each step, as [steps, units, batch], and leave the last states in `states`.
  Rows loop(const Rows& x, bool reverse, States& states) {
    const Rows values = as_step(x.step());
    States before;
    for (const CellInput input : state_inputs()) {
      const std::optional<Rows> first = start(input);
      if (first && call_.is_constant(input) && directions_ == 1) {
        const auto [state, value] = builder_.state_from_constant(*first, values, reverse);
        before.push_back(state);
        states.push_back(value);
        continue;
      }
      before.push_back(first ? builder_.state_from(*first, steps_, reverse)
                             : builder_.zero_state(values, {units_, batch_}, reverse));
      states.push_back(before.back());
    }
    const Rows y = step(values, mask_ ? std::optional(as_step(mask_->step())) : std::nullopt, states);
    for (std::size_t i = 0; i < states.size(); ++i) {
      builder_.remember(before[i], states[i]);
      states[i] = builder_.at_end(states[i], reverse);
    }
    return builder_.reshape(y, {1, units_, batch_}).at_steps_of(x);
  }

  Rows unroll(const Rows& x, bool reverse, States& states) {
    for (const CellInput input : state_inputs()) {
      const std::optional<Rows> first = start(input);
      states.push_back(first ? *first : builder_.constant_rows({units_, batch_}, {0}));
    }
    std::vector<Rows> ys;
    for (std::size_t done = 0; done < steps_; ++done) {
      const auto at = [&](const Rows& all) {
        return as_step(builder_.joined(builder_.take(all, 0, {reverse ? steps_ - 1 - done : done})));
      };
      const Rows y = step(at(x), mask_ ? std::optional(at(*mask_)) : std::nullopt, states);
      ys.push_back(builder_.reshape(y, {1, units_, batch_}));
    }
    if (reverse) std::ranges::reverse(ys);
    return builder_.concat(ys, 0);
  }

  /// Advances the states, and returns the step's output. Past a sequence's length they stay, and it is 0.
  Rows step(const Rows& x, const std::optional<Rows>& mask, States& states) {
    const States before = states;
    const Rows both = builder_.concat({x, before[0]}, 0);
    states = op_ == "LSTM"  ? lstm(both, before[1])
             : op_ == "GRU" ? States{gru(x, before[0], both)}
                            : States{builder_.materialize(builder_.map(gate(both, 0), activated(0, "x")))};
    if (!mask) return states[0];
    for (std::size_t i = 0; i < states.size(); ++i)
      states[i] = builder_.combine("a ? b : c", {*mask, states[i], before[i]});
    return builder_.combine("a ? b : 0", {*mask, states[0]});
  }

  /// Returns the formula of one of this direction's activations. Only the sums of gates are clipped.
  [[nodiscard]] std::string activated(std::size_t which, std::string operand, bool clips = true) const {
    if (clips && std::isfinite(clip_)) operand = fmt::format("min(max({0}, -{1}), {1})", operand, clip_);
    const std::string& formula = activations_[direction_ * (activations_.size() / directions_) + which];
    const std::string text = fmt::format(fmt::runtime(formula), operand);
    return text.substr(1, text.size() - 2);
  }

  // ONNX orders an LSTM's gates as input, output, forget and candidate.
  States lstm(const Rows& both, const Rows& c) {
    const auto sigmoid_gate = [&](std::size_t which, const Rows& cell) {
      const Rows sum = gate(both, which);
      if (is_zero(cell_peepholes)) return builder_.map(sum, activated(0, "x"));
      const auto own =
          std::span(call_.weights(cell_peepholes).values).subspan((direction_ * 3 + which) * units_, units_);
      const Rows peephole = builder_.constants(cell, {units_, 1}, {own.begin(), own.end()});
      return builder_.combine(activated(0, "a + b * c"), {sum, peephole, cell});
    };
    const Rows i = sigmoid_gate(0, c);
    const Rows f = call_.integer("input_forget", 0) != 0 ? builder_.map(i, "1 - x") : sigmoid_gate(2, c);
    const Rows g = builder_.map(gate(both, 3), activated(1, "x"));
    // With a peephole, the output gate sees the new c, and so must come after it.
    const std::optional<Rows> early =
        is_zero(cell_peepholes) ? std::optional(sigmoid_gate(1, c)) : std::nullopt;
    const Rows next_c = builder_.combine("a * b + c * d", {f, c, i, g});
    const Rows o = early ? *early : sigmoid_gate(1, next_c);
    return {builder_.combine("a * (" + activated(2, "b", false) + ")", {o, next_c}), next_c};
  }

  // ONNX orders a GRU's gates as update, reset and candidate.
  Rows gru(const Rows& x, const Rows& h, const Rows& both) {
    const Rows r = builder_.map(gate(both, 1), activated(0, "x"));
    const Rows z = builder_.map(gate(both, 0), activated(0, "x"));
    const Rows n = call_.integer("linear_before_reset", 0) != 0
                       ? builder_.combine(activated(1, "a + b * c"),
                                          {gate(x, 2, Reads::values), r, gate(h, 2, Reads::state)})
                       : builder_.map(gate(builder_.concat({x, builder_.combine("a * b", {r, h})}, 0), 2),
                                      activated(1, "x"));
    return builder_.combine("a + b * (c - a)", {n, z, h});
  }

  /// Adds the dense layer of a gate, which `reads` the step's values, h or both, and returns its sums.
  Rows gate(const Rows& source, std::size_t which, Reads reads = Reads::both) {
    // Two uses of one tensor may reach it by different nodes, so the tensor's own name is what ties them.
    const std::string tensor = block_of(cell_r, 0, which, {}).name;
    WeightRole role{.fixed = call_.is_fixed(cell_w) || call_.is_fixed(cell_r),
                    .gate = fmt::format("{}/{}/{}/{}", tensor.empty() ? call_.node.inputs[cell_r] : tensor,
                                        direction_, which, static_cast<int>(reads))};
    std::vector<double> matrix;
    std::vector<double> biases(has_bias_ ? units_ : 0);
    std::vector<TensorBlock>& blocks = role.origin.blocks;
    std::vector<std::pair<std::size_t, std::size_t>> bias_parts;
    for (std::size_t half = reads == Reads::state ? 1 : 0; half < (reads == Reads::values ? 1U : 2U);
         ++half) {
      const CellInput input = half == 0 ? cell_w : cell_r;
      const std::size_t columns = half == 0 ? values_ : units_;
      const std::size_t first = (direction_ * gates_ + which) * units_ * columns;
      blocks.push_back(
          block_of(input, 0, which, {.start = first, .columns = columns, .row = matrix.size() / units_}));
      const std::vector<double>& all = call_.weights(input).values;
      for (std::size_t i = 0; i < columns * units_; ++i)
        matrix.push_back(all[first + i % units_ * columns + i / units_]);
      if (has_bias_) bias_parts.emplace_back(half, ((direction_ * 2 + half) * gates_ + which) * units_);
    }
    for (const auto& [half, first] : bias_parts) {
      const std::vector<double>& all = call_.weights(cell_b).values;
      for (std::size_t unit = 0; unit < units_; ++unit) biases[unit] += all[first + unit];
    }
    for (const auto& [half, first] : bias_parts) {
      blocks.push_back(block_of(cell_b, half, which, {.start = first, .row = matrix.size() / units_}));
      const std::vector<double>& all = call_.weights(cell_b).values;
      for (std::size_t unit = 0; unit < units_ && bias_parts.size() == 2; ++unit)
        blocks.back().offsets.push_back(all[first + unit] - biases[unit] / 2);
    }
    if (std::ranges::count(blocks, "", &TensorBlock::name) > 0) blocks.clear();
    return builder_.product(source, 0, std::move(matrix), std::move(role), biases);
  }

  /// Returns where PyTorch has one of ONNX's gates.
  [[nodiscard]] std::size_t pytorch_gate(std::size_t which) const {
    return op_ == "LSTM"  ? std::array{0U, 3U, 1U, 2U}[which]
           : op_ == "GRU" ? std::array{1U, 0U, 2U}[which]
                          : 0U;
  }

  /// Names a block of an input after PyTorch's tensor, if that is known, and otherwise after the file's.
  [[nodiscard]] TensorBlock block_of(CellInput input, std::size_t half, std::size_t which,
                                     TensorBlock block) const {
    if (const std::vector<std::string>& names = module_tensors_[input]; !names.empty()) {
      block.name = names[direction_ * (names.size() / directions_) + half];
      block.dims = input == cell_b ? Dims{gates_ * units_} : Dims{gates_ * units_, block.columns};
      block.start = pytorch_gate(which) * units_ * block.columns;
    } else if (const TensorOrigin& origin = call_.weights(input).origin;
               origin.axes.empty() && origin.whole == 0) {
      block.name = origin.name;
      block.dims = origin.dims;
    }
    return block;
  }

  /// Finds the tensors of a PyTorch module that an exporter has stacked and reordered into W, R or B.
  void find_module_tensors(CellInput input) {
    Provenance* const own = provenance(input);
    if (own == nullptr) return;
    const std::vector<std::string> kinds =
        input == cell_b ? std::vector<std::string>{"bias_ih", "bias_hh"}
                        : std::vector<std::string>{input == cell_w ? "weight_ih" : "weight_hh"};
    std::vector<std::string> names;
    for (std::size_t direction = 0; direction < directions_; ++direction) {
      for (const std::string& kind : kinds) {
        const auto found = std::ranges::find_if(own->tensors, [&](const std::string& name) {
          return name.substr(name.rfind('.') + 1).starts_with(kind) &&
                 name.ends_with("_reverse") == (direction == 1);
        });
        if (found != own->tensors.end() && holds_tensor(input, names.size(), kinds.size(), *found)) {
          names.push_back(*found);
        } else if (call_.node.inputs[input].starts_with("onnx::" + op_) &&
                   !module_layer_name(call_.node, kind).empty()) {
          names.push_back(module_layer_name(call_.node, kind) + (direction == 1 ? "_reverse" : ""));
        } else {
          return;
        }
      }
    }
    if (own->tensors.size() > names.size()) return;
    module_tensors_[input] = std::move(names);
    // Slices of one tensor that are joined again look like copies, but here each value is known to occur
    // once.
    own->constrained = false;
  }

  /// Whether a part of an input is a module's tensor with its gates reordered. If the exporter has left the
  /// tensor out of the file, its notes must say that it only moved the values.
  [[nodiscard]] bool holds_tensor(CellInput input, std::size_t part, std::size_t halves,
                                  const std::string& name) const {
    const auto found = call_.context.values.find(name);
    if (found == call_.context.values.end()) return !provenance(input)->constrained;
    const Constant* const tensor = constant_in(found->second);
    const std::vector<double>& all = call_.weights(input).values;
    const std::size_t size = all.size() / directions_ / halves / gates_;
    if (tensor == nullptr || tensor->values.size() != size * gates_) return false;
    for (std::size_t which = 0; which < gates_; ++which) {
      if (!std::ranges::equal(std::span(all).subspan((part * gates_ + which) * size, size),
                              std::span(tensor->values).subspan(pytorch_gate(which) * size, size)))
        return false;
    }
    return true;
  }

  Call& call_;
  LayerBuilder& builder_;
  const std::string& op_;
  std::size_t gates_;
  std::size_t batch_axis_;  ///< That of X and of the states.
  double clip_;
  std::size_t directions_ = 1;
  std::size_t direction_ = 0;  ///< The one whose layers are being added.
  std::size_t steps_ = 0;
  std::size_t values_ = 0;
  std::size_t batch_ = 0;
  std::size_t units_ = 0;
  bool is_unrolled_ = false;
  bool has_bias_ = false;
  std::vector<std::string> activations_;
  std::optional<Rows> lengths_;
  std::optional<Rows> mask_;
  std::array<std::vector<std::string>, cell_b + 1> module_tensors_;
};

/// tf2onnx reverses whole sequences with this operator.
Value reverse_sequence(Call& call) {
  call.follow_rows();
  call.rows_axis_of(1);
  const Rows x = call.rows(0);
  const std::size_t axis = index_in(call.integer("time_axis", 0), x.rank());
  const Constant* const lengths = call.constant_or_null(1);
  if (lengths == nullptr || !is_uniform(lengths->values) || lengths->counts_rows(0) ||
      !std::cmp_equal(lengths->integer(0), x.dims[axis]))
    fail("its lengths must be constants that cover all the steps");
  if (!call.one_row()) call.keep_rows_apart(x, axis);
  Dims places = in_order(call.budget.spend(x.dims[axis]));
  std::ranges::reverse(places);
  return call.builder.take(x, axis, places);
}

}  // namespace

void add_recurrent_operators(Operators& operators) {
  for (const char* op : {"GRU", "LSTM", "RNN"})
    operators[op] = [](Call& call) { return RecurrentNode(call).run(); };
  operators["ReverseSequence"] = reverse_sequence;
}

}  // namespace flatnet::onnx
