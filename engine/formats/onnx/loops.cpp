// Scan, and Loop with a count that is known at import. Both become a loop of the network, with a state for
// each carried value. The counters and conditions, which depend only on constants, are worked out here for
// every step beforehand. A body that cannot be a loop, as inside another loop, is unrolled.
#include <algorithm>
#include <tuple>

#include "core/fail.hpp"
#include "formats/onnx/whole_numbers.hpp"

namespace flatnet::onnx {
namespace {

/// A value with what the context records of it, so that it can be given another name.
struct Binding {
  Value value;
  ElementType type{};
  RowsPlace rows{};
  std::optional<Provenance> provenance{};
  std::optional<Exactness> exactness{};  ///< If it is not known, it follows from the value or the type.

  [[nodiscard]] bool is_known() const {
    return constant_in(value) != nullptr && !constant_in(value)->per_row;
  }
  [[nodiscard]] Binding holding(Value other) const { return {std::move(other), type, rows}; }
};

Binding constant_binding(Constant constant) {
  const ElementType type{constant.type, constant.code};
  return {share(std::move(constant)), type};
}

class LoopNode {
 public:
  LoopNode(Context& context, const Node& node, const Operators& operators)
      : context_(context),
        builder_(context.builder),
        call_{context, node},
        node_(node),
        body_(*node.body),
        operators_(operators),
        is_scan_(node.op == "Scan") {}

  void run() {
    read_signature();
    find_known_values();
    work_out_known_values();
    std::vector<Binding> results;
    if (steps_ > 1 && !builder_.is_in_loop()) results = try_as_loop();
    if (results.empty()) results = unrolled();
    for (std::size_t i = 0; i < node_.outputs.size(); ++i) {
      if (node_.outputs[i].empty()) continue;
      if (context_.values.contains(node_.outputs[i]))
        fail("it gives {}, which exists already", quote(node_.outputs[i]));
      bind(node_.outputs[i], results[i + (is_scan_ ? 0 : 2)]);
      context_.producers[node_.outputs[i]] = &node_;
    }
  }

 private:
  struct Carried {
    std::string input;
    std::string output;  ///< Empty for a Loop's count of iterations.
    Binding start;
  };
  /// A tensor of which the body reads one place at each step, or to which it adds one.
  struct Scanned {
    std::string name{};
    std::int64_t axis = 0;
    bool backwards = false;
    Binding whole{};
  };
  using Bindings = std::map<std::string, Binding>;

  static const Constant* constant_named(const Bindings& known, const std::string& name) {
    return known.contains(name) ? constant_in(known.at(name).value) : nullptr;
  }

  [[nodiscard]] Binding binding_of(const std::string& name) const {
    const Node reader{"Identity", {name}};
    const Call call{context_, reader};
    Binding result{call.is_constant(0) ? call.value(0) : call.rows(0), call.type_of_input(0),
                   context_.rows_place_of(name)};
    if (context_.provenances.contains(name)) result.provenance = context_.provenances.at(name);
    result.exactness = context_.exactness.at(name);
    // These are names of single steps, whose values are gone when the step is over.
    result.exactness->nan_sources.clear();
    return result;
  }

  void bind(const std::string& name, const Binding& binding) {
    const Constant* const known = constant_in(binding.value);
    context_.values[name] = binding.value;
    context_.element_types[name] = binding.type;
    context_.set_rows_place(name, binding.rows);
    context_.exactness[name] = binding.exactness  ? *binding.exactness
                               : known != nullptr ? exactness_of(*known, builder_.precision())
                                                  : exactness_of_input(binding.type);
    context_.provenances.erase(name);
    if (binding.provenance) context_.provenances[name] = *binding.provenance;
  }

  /// Returns a value as a computed tensor, which a constant can be if it is the same for each row.
  Rows rows_of(const Binding& binding) {
    const Node reader{"Identity", {node_.op + " constant"}};
    Call call{
        .context = context_, .node = reader, .rows_axis = binding.rows.axis, .checked = {{0, binding.value}}};
    return call.as_rows(0);
  }

  void import_again(const Node& node) {
    context_.budget.spend(16);
    for (const std::string& name : node.outputs) {
      context_.values.erase(name);
      context_.provenances.erase(name);
      context_.rows_places.erase(name);
    }
    import_or_decline(context_, node, operators_);
  }

  void read_signature() {
    const std::size_t own = body_.own_inputs;
    if (is_scan_ && node_.opset < 9) fail("flatnet has Scan from operator set 9 on");
    const std::size_t scanned = is_scan_ ? static_cast<std::size_t>(call_.integer("num_scan_inputs", 0)) : 0;
    const std::size_t unnamed = is_scan_ ? 0 : 1;
    if (scanned > own || (is_scan_ ? scanned == 0 : own < 2) || body_.inputs.size() != own ||
        body_.outputs.size() + unnamed < own - scanned ||
        node_.outputs.size() + unnamed > body_.outputs.size())
      fail("its body does not fit its inputs and outputs");
    if (!is_scan_) carried_.push_back({body_.inputs[0], "", constant_binding(scalar(0, Type::integer))});
    for (std::size_t i = unnamed; i < own - scanned; ++i) {
      const bool is_left_out = !is_scan_ && i == 1 && !call_.has(1);
      carried_.push_back(
          {body_.inputs[i], body_.outputs[i - unnamed],
           is_left_out ? constant_binding(scalar(1, Type::boolean)) : binding_of(node_.inputs[i])});
    }
    const auto read = [&](const std::string& side, std::size_t index, const std::string& name) {
      const auto entry = [&](const Integers& all) { return index < all.size() ? all[index] : 0; };
      return Scanned{name, entry(call_.integers("scan_" + side + "_axes")),
                     entry(call_.integers("scan_" + side + "_directions")) != 0};
    };
    for (std::size_t i = own - scanned; i < own; ++i) {
      Scanned& input = inputs_.emplace_back(read("input", inputs_.size(), body_.inputs[i]));
      input.whole = binding_of(node_.inputs[i]);
      const Dims dims = call_.dims(i);
      const std::size_t steps = dims[index_in(input.axis, dims.size())];
      if (inputs_.size() > 1 && steps != steps_) fail("it scans inputs of {} and {} steps", steps_, steps);
      steps_ = context_.budget.spend(steps);
    }
    for (std::size_t i = own - scanned - unnamed; i < body_.outputs.size(); ++i)
      outputs_.push_back(read("output", outputs_.size(), body_.outputs[i]));
    // The body's nodes are imported several times, so none of them may take a constant for itself.
    for (const Node& node : body_.nodes) {
      for (const std::string& name : node.inputs) ++context_.readers[name];
    }
  }

  /// Finds the values that depend only on constants and on the number of the step.
  void find_known_values() {
    std::set<std::string> outside{""};
    for (const std::string& name : std::span(node_.inputs).subspan(body_.own_inputs)) {
      const auto found = context_.values.find(name);
      if (found != context_.values.end() && Binding{found->second}.is_known()) outside.insert(name);
    }
    std::set<std::string> carried;
    for (const Carried& each : carried_) {
      if (each.start.is_known()) carried.insert(each.input);
    }
    for (std::size_t before = none; before != carried.size();) {
      before = carried.size();
      context_.budget.spend(body_.nodes.size() + outside.size() + carried_.size());
      known_ = outside;
      known_.insert(carried.begin(), carried.end());
      for (const Node& node : body_.nodes) {
        if (is_known(node)) known_.insert(node.outputs.begin(), node.outputs.end());
      }
      for (const Carried& each : carried_) {
        if (!known_.contains(each.output)) carried.erase(each.input);
      }
    }
  }

  [[nodiscard]] bool is_known(const Node& node) const {
    return std::ranges::all_of(node.inputs, [&](const std::string& name) { return known_.contains(name); });
  }

  [[nodiscard]] Binding next_of(const Carried& each, std::size_t step) const {
    return each.output.empty() ? constant_binding(scalar(static_cast<double>(step + 1), Type::integer))
                               : binding_of(each.output);
  }

  /// Runs the known nodes for every step, and so also finds a Loop's number of steps.
  void work_out_known_values() {
    // Without a first condition, a Loop ignores the one that its body gives.
    const bool has_condition = !is_scan_ && call_.has(1);
    if ((has_condition && !known_.contains(carried_[1].input)) ||
        (!is_scan_ && (call_.has(0) ? call_.has_rows(0) : !has_condition)))
      fail(
          "its count of steps is not known at import; `constants` can fix an input that it "
          "depends on");
    const double most = is_scan_ ? static_cast<double>(steps_) : call_.real(0, "", HUGE_VAL);
    for (const Carried& each : carried_) ends_.push_back(each.start);
    const auto goes_on = [&] {
      const Constant* const condition = constant_in(ends_[1].value);
      if (condition == nullptr || condition->values.size() != 1) fail("its condition is not one known value");
      return condition->values[0] != 0;
    };
    for (steps_ = 0; static_cast<double>(steps_) < most && (!has_condition || goes_on()); ++steps_) {
      Bindings& known = known_at_.emplace_back();
      for (std::size_t i = 0; i < carried_.size(); ++i) {
        if (known_.contains(carried_[i].input)) bind(carried_[i].input, known[carried_[i].input] = ends_[i]);
      }
      for (const Node& node : body_.nodes) {
        if (!is_known(node)) continue;
        import_again(node);
        for (const std::string& name : node.outputs) {
          const auto found = context_.values.find(name);
          if (found != context_.values.end() && !std::holds_alternative<Failure>(found->second))
            known[name] = binding_of(name);
        }
      }
      for (std::size_t i = 0; i < carried_.size(); ++i) {
        if (known_.contains(carried_[i].input)) ends_[i] = next_of(carried_[i], steps_);
      }
      context_.budget.spend(16 + carried_.size() + 64 * known.size());
    }
    if (steps_ == 0 && !outputs_.empty()) fail("it takes no steps, so its results have no values");
  }

  /// Returns the axis of a scanned tensor, which must not be that of its rows.
  [[nodiscard]] std::size_t axis_of(const Scanned& input) const {
    const Constant* const known = constant_in(input.whole.value);
    const std::size_t axis = index_in(
        input.axis, (known != nullptr ? known->dims : std::get<Rows>(input.whole.value).dims).size());
    if (!input.whole.is_known() && !call_.one_row() && axis == input.whole.rows.axis) mixes_rows();
    return axis;
  }

  /// Drops an axis of length 1 from a part of a scanned tensor.
  Binding without_axis(const Scanned& input, const Value& part, std::size_t axis) {
    const Constant* const known = constant_in(part);
    Dims dims = known != nullptr ? known->dims : std::get<Rows>(part).dims;
    dims.erase(dims.begin() + static_cast<std::ptrdiff_t>(axis));
    Binding result = input.whole.holding(known != nullptr ? Value(share(reshaped(*known, dims)))
                                                          : builder_.reshape(std::get<Rows>(part), dims));
    result.rows.axis -= axis < result.rows.axis ? 1 : 0;
    return result;
  }

  /// Adds the axis of a scanned output to one step's value, and returns that axis.
  std::size_t add_axis(const Scanned& output, Binding& step) {
    const Constant* const known = constant_in(step.value);
    Dims dims = known != nullptr ? known->dims : std::get<Rows>(step.value).dims;
    const std::size_t axis = index_in(output.axis, dims.size() + 1);
    dims.insert(dims.begin() + static_cast<std::ptrdiff_t>(axis), 1);
    step = step.holding(step.is_known() ? Value(share(reshaped(*known, dims)))
                                        : builder_.reshape(rows_of(step), dims));
    if (!step.is_known() && axis <= step.rows.axis) ++step.rows.axis;
    return axis;
  }

  [[nodiscard]] Dims places(bool backwards) const {
    Dims all = in_order(steps_);
    if (backwards) std::ranges::reverse(all);
    return all;
  }

  Binding stacked(const Scanned& output, std::vector<Binding> steps) {
    if (output.backwards) std::ranges::reverse(steps);
    const bool are_known = std::ranges::all_of(steps, &Binding::is_known);
    std::size_t axis = 0;
    std::vector<const Constant*> constants;
    std::vector<Rows> parts;
    for (Binding& step : steps) {
      if (!are_known) step.value = rows_of(step);
      axis = add_axis(output, step);
      are_known ? constants.push_back(constant_in(step.value)) : parts.push_back(std::get<Rows>(step.value));
      if ((are_known ? constants.back()->dims != constants[0]->dims : parts.back().dims != parts[0].dims) ||
          step.rows != steps[0].rows)
        fail("its output {} changes its shape from step to step", quote(output.name));
    }
    return steps[0].holding(are_known ? Value(share(concat(constants, axis, context_.budget)))
                                      : builder_.concat(parts, axis));
  }

  /// Returns the last carried values and then the scanned outputs, as `as_loop` does.
  std::vector<Binding> unrolled() {
    std::vector<Binding> values;
    values.reserve(carried_.size() + outputs_.size());
    for (const Carried& each : carried_) values.push_back(each.start);
    std::vector<std::vector<Binding>> outputs(outputs_.size());
    for (std::size_t step = 0; step < steps_; ++step) {
      for (std::size_t i = 0; i < carried_.size(); ++i) bind(carried_[i].input, values[i]);
      for (const Scanned& input : inputs_) {
        const std::size_t axis = axis_of(input);
        const Dims place{input.backwards ? steps_ - 1 - step : step};
        const Constant* const known = constant_in(input.whole.value);
        if (known != nullptr) {
          bind(input.name, without_axis(input, share(take(*known, axis, place, context_.budget)), axis));
        } else {
          bind(input.name,
               without_axis(input, builder_.take(std::get<Rows>(input.whole.value), axis, place), axis));
        }
      }
      for (const Node& node : body_.nodes) import_again(node);
      for (std::size_t i = 0; i < carried_.size(); ++i) values[i] = next_of(carried_[i], step);
      for (std::size_t i = 0; i < outputs_.size(); ++i) outputs[i].push_back(binding_of(outputs_[i].name));
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i)
      values.push_back(stacked(outputs_[i], std::move(outputs[i])));
    return values;
  }

  /// Returns nothing if the body cannot be a loop. Unrolling it then works, or finds the fault to report.
  std::vector<Binding> try_as_loop() {
    // Inside the loop, a sequence from outside is one tensor that is the same at each step.
    std::map<std::string, Value> sequences;
    for (const std::string& name : std::span(node_.inputs).subspan(body_.own_inputs)) {
      const auto found = context_.values.find(name);
      if (found != context_.values.end() && constant_in(found->second) == nullptr)
        sequences[name] = found->second;
    }
    std::vector<Binding> results;
    try {
      results = as_loop(sequences);
    } catch (const Error&) {
      results.clear();
    }
    builder_.set_loop(none);
    for (const auto& [name, value] : sequences) context_.values[name] = value;
    return results;
  }

  /// Makes the `order`ed places of a tensor the steps of the loop, and binds the value of one step.
  void bind_steps(const Scanned& input, const Dims& order) {
    const std::size_t axis = axis_of(input);
    const Constant* const known = constant_in(input.whole.value);
    Rows whole;
    if (input.whole.is_known()) {
      // The constant gets no rows, so the nodes that read it must be free to broadcast it.
      if (!call_.one_row() || input.whole.provenance) fail("it scans a constant");
      known->require_known();
      require_exact(builder_, *known);
      whole = builder_.constant_rows(known->dims, known->values);
    } else {
      whole = rows_of(input.whole);
    }
    const Rows step = builder_.as_sequence(builder_.take(whole, axis, order), axis).step();
    some_step_ = step;
    bind(input.name, without_axis(input, step, axis));
  }

  /// Binds what the body reads at each step: the scanned inputs, each Gather of a tensor from outside at a
  /// known place, and the other known values. Returns the nodes that are left to import.
  std::vector<const Node*> bind_step_values(const std::map<std::string, Value>& outside, bool reverse) {
    for (const Scanned& input : inputs_) bind_steps(input, places(input.backwards != reverse));
    std::vector<const Node*> nodes;
    std::set<std::string> read;
    for (const Node& node : body_.nodes) {
      if (is_known(node)) continue;
      const bool gathers = node.op == "Gather" && node.inputs.size() == 2 &&
                           outside.contains(node.inputs[0]) && known_at_[0].contains(node.inputs[1]) &&
                           node.outputs.size() == 1 && !reverse;
      if (!gathers) {
        nodes.push_back(&node);
        read.insert(node.inputs.begin(), node.inputs.end());
        continue;
      }
      const Call gather{context_, node};
      const Scanned input{node.outputs[0], gather.integer("axis", 0), false, binding_of(node.inputs[0])};
      Dims order;
      for (const Bindings& known : known_at_) {
        const Constant* const index = constant_named(known, node.inputs[1]);
        if (index == nullptr || index->values.size() != 1 || index->dims.size() > 1)
          fail("it gathers several places");
        order.push_back(index_in(index->integers()[0], gather.dims(0)[axis_of(input)], "index"));
      }
      bind_steps(input, order);
      if (constant_in(known_at_[0].at(node.inputs[1]).value)->dims.empty()) continue;
      Binding step = binding_of(input.name);
      add_axis({.axis = static_cast<std::int64_t>(axis_of(input))}, step);
      bind(input.name, step);
    }
    for (const auto& [name, first] : known_at_[0]) {
      const Constant* const value = constant_in(first.value);
      const auto is_same = [&, &wanted = name](const Bindings& known) {
        const Constant* const own = constant_named(known, wanted);
        return own != nullptr && value != nullptr && own->values == value->values &&
               own->dims == value->dims && own->by_rows == value->by_rows;
      };
      if (!read.contains(name) || std::ranges::all_of(known_at_, is_same)) continue;
      bind_steps({name, 0, false, stacked({name}, known_steps(name))}, places(reverse));
    }
    return nodes;
  }

  [[nodiscard]] std::vector<Binding> known_steps(const std::string& name) const {
    std::vector<Binding> steps;
    steps.reserve(steps_);
    for (const Bindings& known : known_at_)
      steps.push_back(known.contains(name) ? known.at(name) : binding_of(name));
    return steps;
  }

  /// Returns a result of the body, which must be computed anew at each step.
  Binding result_of_step(const std::string& name) {
    Binding result = binding_of(name);
    const Rows x = builder_.materialize(rows_of(result));
    if (builder_[x.layer].steps != steps_ || result.type.type == Type::integer)
      fail("it is no loop of reals");
    return result.holding(x);
  }

  std::vector<Binding> as_loop(const std::map<std::string, Value>& outside) {
    const bool reverse = is_scan_ && inputs_[0].backwards;
    const std::vector<const Node*> nodes = bind_step_values(outside, reverse);
    for (const auto& [name, value] : outside)
      context_.values[name] = builder_.joined(std::get<Rows>(binding_of(name).value));
    std::map<std::size_t, Rows> states;
    for (std::size_t i = 0; i < carried_.size(); ++i) {
      const Binding& start = carried_[i].start;
      if (known_.contains(carried_[i].input)) continue;
      const Rows first = rows_of(start);
      const Constant* const known = constant_in(start.value);
      const bool is_zero =
          some_step_ && known != nullptr && is_uniform(known->values) && known->values[0] == 0;
      Rows before;
      if (some_step_ && known != nullptr && !is_zero) {
        std::tie(states[i], before) = builder_.state_from_constant(first, *some_step_, reverse);
      } else {
        before = states[i] = is_zero ? builder_.zero_state(*some_step_, first.dims, reverse)
                                     : builder_.state_from(first, steps_, reverse);
      }
      bind(carried_[i].input, start.holding(before));
    }
    if (!some_step_ && states.empty()) fail("it computes nothing at its steps");
    builder_.set_loop(some_step_ ? some_step_->layer : states.begin()->second.layer);
    for (const Node* node : nodes) import_again(*node);
    std::vector<Binding> results = ends_;
    for (const auto& [i, state] : states) {
      const Binding next = result_of_step(carried_[i].output);
      const Rows& x = std::get<Rows>(next.value);
      if (x.dims != state.dims || next.rows != carried_[i].start.rows)
        fail("a carried value changes its shape");
      builder_.remember(state, x);
      results[i] = next.holding(builder_.at_end(x, reverse));
    }
    for (const Scanned& output : outputs_) {
      if (known_.contains(output.name)) {
        results.push_back(stacked(output, known_steps(output.name)));
        continue;
      }
      Binding step = result_of_step(output.name);
      const std::size_t axis = add_axis(output, step);
      Rows whole = std::get<Rows>(step.value);
      whole.dims[whole.time = axis] = steps_;
      results.push_back(step.holding(builder_.take(whole, axis, places(output.backwards != reverse))));
    }
    return results;
  }

  Context& context_;
  LayerBuilder& builder_;
  Call call_;
  const Node& node_;
  const Body& body_;
  const Operators& operators_;
  bool is_scan_;
  std::size_t steps_ = 0;
  std::vector<Carried> carried_;  ///< A Loop's first two are its count and its condition.
  std::vector<Scanned> inputs_;
  std::vector<Scanned> outputs_;
  std::set<std::string> known_;
  std::vector<Bindings> known_at_;  ///< The body's known values at each step.
  std::vector<Binding> ends_;       ///< The last values of those carried ones that are known.
  std::optional<Rows> some_step_;   ///< Any value that the loop reads at each step.
};

}  // namespace

void import_loop(Context& context, const Node& node, const Operators& operators) {
  LoopNode(context, node, operators).run();
}

}  // namespace flatnet::onnx
