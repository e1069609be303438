#include "embed/row_code.hpp"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "core/fail.hpp"
#include "expr/literal.hpp"
#include "network/layers.hpp"

namespace flatnet::embed {
namespace {

using expr::Op;

std::string negated(const std::string& value) { return fmt::format("-{}", value); }

class Writer {
 public:
  Writer(const Plan& plan, Language language)
      : plan_(plan),
        real_(plan.type() == DType::f32 ? "float" : "double"),
        suffix_(language == Language::c && plan.type() == DType::f32 ? "f" : ""),
        index_(language == Language::c ? "long" : "int") {}

  RowCode run() {
    for (std::size_t slot = 0; slot < plan_.slots.size(); ++slot)
      line("{} v{}[{}];", real_, slot, plan_.slots[slot].width);
    std::size_t layer = none;
    for (const Step& step : plan_.steps) {
      const std::size_t own = plan_.stages[step.place.stage].layer;
      if (std::exchange(layer, own) != own && layer != none)
        line("/* layer {}: {} */", layer, to_string(plan_.network.layers[layer].kind));
      x_ = step.in.empty() ? "" : fmt::format("v{}", step.in[0].slot);
      y_ = step.out.empty() ? "" : fmt::format("v{}", step.out.back().slot);
      write(step);
    }
    return std::move(code_);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    code_.text.append(2 * depth_, ' ');
    code_.text += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  /// Opens a loop, which lasts until the step's end or `close`.
  void loop(std::string_view index, std::size_t count) {
    line("for ({0} {1} = 0; {1} < {2}; ++{1}) {{", index_, index, count);
    ++depth_;
  }

  void close(std::size_t loops = 1) {
    for (; loops > 0; --loops) {
      --depth_;
      line("}}");
    }
  }

  std::string call(std::string_view function, const std::string& arguments) {
    code_.uses_math = true;
    return fmt::format("{}{}({})", function, suffix_, arguments);
  }

  std::string number(double value) {
    code_.uses_math |= !std::isfinite(plan_.type() == DType::f32 ? static_cast<float>(value) : value);
    const std::string digits = expr::literal(value, plan_.type());
    return std::signbit(value) ? fmt::format("({})", digits) : digits;
  }

  void write(const Step& step) {
    const auto only_in_training = [] { fail("a step of training cannot be embedded"); };
    std::visit(
        Overloaded{
            [&](const ir::Load&) { copy("inputs[i]", y_ + "[i]", step.out[0].width); },
            [&](const ir::Store&) { copy(x_ + "[i]", "outputs[i]", step.in[0].width); },
            [&](const FusedMap& each) { map(step, each, x_); },
            [&](const FusedProduct& each) { product(step, each); },
            [&](const FusedPool& each) { pool(each); },
            [&](const ir::Transpose& each) {
              loop("k", each.outer);
              copy(fmt::format("{}[k * {} + i]", x_, each.length),
                   fmt::format("{}[i * {} + k]", y_, each.outer), each.length);
            },
            [&](const ir::Piece& each) {
              loop("k", each.runs);
              copy(fmt::format("{}[k * {} + {} + i]", x_, each.from.stride, each.from.offset),
                   fmt::format("{}[k * {} + {} + i]", y_, each.to.stride, each.to.offset), each.length);
            },
            [&](const ir::Gather& each) { select(each); }, [&](const ir::Constant& each) { constant(each); },
            [&](const ir::Corners& each) { corners(step, each); },
            [&](const ir::Lookup& each) { look_up(step, each); },
            [&](const ScatterOperand&) { only_in_training(); }, [&](const ir::Mask&) { only_in_training(); },
            [&](const ir::Accumulate&) { only_in_training(); },
            // An embedded network has no other side.
            [](const Transfer&) {}},
        step.operation);
    close(depth_ - 1);
  }

  void copy(const std::string& from, const std::string& to, std::size_t count) {
    loop("i", count);
    line("{} = {};", to, from);
    close();
  }

  std::string operation(Op op, const std::string& a, const std::string& b) {
    switch (op) {
      case Op::negate: return negated(a);
      case Op::abs: return fmt::format("{0} < 0 ? -{0} : {0}", a);
      case Op::sign: return fmt::format("{0} > 0 ? 1 : {0} < 0 ? -1 : {0}", a);
      case Op::sigmoid: {
        const std::string small = declare(call("exp", negated(call("fabs", a))));
        return fmt::format("({0} < 0 ? {1} : 1) / (1 + {1})", a, small);
      }
      case Op::softplus:
        return fmt::format("({0} < 0 ? 0 : {0}) + {1}", a,
                           call("log1p", call("exp", negated(call("fabs", a)))));
      // Past -1000 both are 0, where an infinite factor would give NaN.
      case Op::gelu:
        return fmt::format("{0} < -1000 ? 0 : {0} * ({1} / 2)", a,
                           call("erfc", fmt::format("{} * {}", a, number(-std::sqrt(0.5)))));
      case Op::silu: return fmt::format("{0} < -1000 ? 0 : {0} * ({1})", a, operation(Op::sigmoid, a, b));
      case Op::gelu_slope:
      case Op::silu_slope: fail("a derivative cannot be embedded");
      case Op::relu: return fmt::format("{0} < 0 ? 0 : {0}", a);
      case Op::power: return call("pow", a + ", " + b);
      case Op::min: return fmt::format("{0} < {1} || {0} != {0} ? {0} : {1}", a, b);
      case Op::max: return fmt::format("{0} > {1} || {0} != {0} ? {0} : {1}", a, b);
      case Op::logical_and:
      case Op::logical_or: return fmt::format("{} != 0 {} {} != 0", a, traits(op).symbol, b);
      case Op::gate: return fmt::format("{} > 0 ? {} : 0", a, b);
      case Op::floor:
      case Op::sqrt:
      case Op::exp:
      case Op::expm1:
      case Op::log:
      case Op::log1p:
      case Op::sin:
      case Op::cos:
      case Op::atan:
      case Op::sinh:
      case Op::cosh:
      case Op::tanh:
      case Op::erf: return call(traits(op).function, a);
      case Op::add:
      case Op::subtract:
      case Op::multiply:
      case Op::divide:
      case Op::less:
      case Op::less_equal:
      case Op::equal:
      case Op::not_equal: return fmt::format("{} {} {}", a, traits(op).symbol, b);
      case Op::constant:
      case Op::input:
      case Op::scalar:
      case Op::select: break;
    }
    return a;
  }

  std::string declare(const std::string& value) {
    line("const {} t{} = {};", real_, temporaries_, value);
    return fmt::format("t{}", temporaries_++);
  }

  /// The name of a node's value, which it works out unless `names` has it. A choice computes only the side
  /// that it takes, since the other may overflow, and the program may trap that.
  std::string value_of(const expr::Program& program, expr::Id id, std::vector<std::string>& names) {
    if (!names[id].empty()) return names[id];
    const expr::Node& node = program.nodes[id];
    if (node.op == Op::constant) return number(node.value);
    const std::string a = value_of(program, node.operands[0], names);
    if (node.op != Op::select) {
      const std::string b = arity(node.op) == 2 ? value_of(program, node.operands[1], names) : "";
      return names[id] = declare(operation(node.op, a, b));
    }
    names[id] = fmt::format("t{}", temporaries_++);
    line("{} {};", real_, names[id]);
    for (const std::size_t side : {1, 2}) {
      side == 1 ? line("if ({} != 0) {{", a) : line("}} else {{");
      ++depth_;
      std::vector<std::string> within = names;
      line("{} = {};", names[id], value_of(program, node.operands[side], within));
      --depth_;
    }
    line("}}");
    return names[id];
  }

  /// `first` stands for the step's first slot.
  void map(const Step& step, const FusedMap& fused, const std::string& first) {
    const auto [outer, length, inner] = fused.lines;
    std::string cell = "i";
    if (length > 1) {
      loop("k", outer * inner);
      if (outer * inner > 1) cell = fmt::format("(k / {0} * {1} + i) * {0} + k % {0}", inner, length);
    }
    for (std::size_t k = 0; k < fused.reductions.size(); ++k) {
      if (fused.reductions[k]) line("{} total{} = 0;", real_, k);
    }
    loop("i", length > 1 ? length : outer);
    std::vector<std::string> inputs;
    for (const bool broadcast : fused.broadcast) {
      const std::string slot = inputs.empty() ? first : fmt::format("v{}", step.in[inputs.size()].slot);
      inputs.push_back(fmt::format("{}[{}]", slot, broadcast ? "k" : cell));
    }
    for (const auto [start, channels] : fused.parameters)
      inputs.push_back(
          fmt::format("weights[{} + {}]", start,
                      channels == fused.lines.size() ? cell : fmt::format("({}) % {}", cell, channels)));
    const std::vector<std::string> values = results_of(fused.program, inputs);
    for (std::size_t k = 0; k < values.size(); ++k) {
      if (k < fused.reductions.size() && fused.reductions[k]) {
        fold(fused.reductions[k].value_or(ir::Reduction::Kind::sum), fmt::format("total{}", k), values[k]);
      } else {
        line("v{}[{}] = {};", step.out[k].slot, cell, values[k]);
      }
    }
    close();
    for (std::size_t k = 0; k < fused.reductions.size(); ++k) {
      if (fused.reductions[k]) line("v{0}[k] = total{1};", step.out[k].slot, k);
    }
  }

  void fold(ir::Reduction::Kind kind, const std::string& total, const std::string& value) {
    switch (kind) {
      case ir::Reduction::Kind::sum: return line("{} += {};", total, value);
      case ir::Reduction::Kind::max:
        return line("if (i == 0 || {1} > {0} || {1} != {1}) {0} = {1};", total, value);
    }
  }

  /// All are worked out before any is stored, since a result may take an input's slot.
  std::vector<std::string> results_of(const expr::Program& program, const std::vector<std::string>& inputs) {
    temporaries_ = 0;
    std::vector<std::string> names(program.nodes.size());
    for (std::size_t id = 0; id < names.size(); ++id) {
      if (program.nodes[id].op == Op::input) names[id] = inputs[program.nodes[id].index];
    }
    // Each side of a choice writes out what it needs. A choice that several nodes need comes first, or nested
    // ones would double the text at every level.
    std::vector<std::size_t> readers(names.size());
    std::vector<bool> chooses(names.size());
    for (std::size_t id = 0; id < names.size(); ++id) {
      const expr::Node& node = program.nodes[id];
      chooses[id] = node.op == Op::select;
      for (const expr::Id operand : std::span(node.operands).first(arity(node.op))) {
        ++readers[operand];
        chooses[id] = chooses[id] || chooses[operand];
      }
    }
    for (expr::Id id = 0; id < names.size(); ++id) {
      if (chooses[id] && readers[id] > 1) value_of(program, id, names);
    }
    std::vector<std::string> values;
    for (const expr::Id output : program.outputs) {
      const std::string value = value_of(program, output, names);
      values.push_back(program.nodes[output].op == Op::input ? declare(value) : value);
    }
    return values;
  }

  void product(const Step& step, const FusedProduct& fused) {
    const Geometry& g = fused.contract.geometry;
    const std::size_t size = g.output().size();
    const std::string unit = g.is_dense() ? "i" : fmt::format("i % {}", g.filters);
    copy(fused.bias == none ? "0" : fmt::format("weights[{} + {}]", fused.bias, unit), y_ + "[i]", size);
    if (g.is_dense()) {
      loop("k", g.channels);
      loop("i", g.filters);
      line("{}[i] += {}[k] * weights[{} + k * {} + i];", y_, x_, fused.contract.weights, g.filters);
    } else {
      loop("pixel", g.output().pixels());
      loop_over_taps(g);
      loop("k", g.group_channels());
      loop("i", g.filters);
      line("{}[pixel * {} + i] += {}[(row * {} + column) * {} + i / {} * {} + k] *", y_, g.filters, x_,
           g.across.input, g.channels, g.group_filters(), g.group_channels());
      line("    weights[{} + (tap * {} + k) * {} + i];", fused.contract.weights, g.group_channels(),
           g.filters);
    }
    close(depth_ - 1);
    if (fused.epilogue.is_identity() && step.out.size() == 1 && fused.epilogue.reads_input(0)) return;
    map(step, {fused.epilogue, {size}, std::vector<bool>(step.in.size())}, y_);
  }

  /// Opens a loop over the taps of `pixel` that land on the input, at `row` and `column`.
  void loop_over_taps(const Geometry& g, bool count_padding = false) {
    loop("tap", g.taps());
    line("const long row = pixel / {} * {} + tap / {} * {} - {};", g.across.output, g.down.stride,
         g.across.taps, g.down.dilation, g.down.before);
    line("const long column = pixel % {} * {} + tap % {} * {} - {};", g.across.output, g.across.stride,
         g.across.taps, g.across.dilation, g.across.before);
    if (count_padding)
      line("if (row < {} && column < {}) ++taps;", g.down.input + g.down.after,
           g.across.input + g.across.after);
    line("if (row < 0 || row >= {} || column < 0 || column >= {}) continue;", g.down.input, g.across.input);
  }

  void pool(const FusedPool& fused) {
    const Geometry& g = fused.pool.geometry;
    const bool max = fused.pool.role == ir::Pool::Role::max;
    loop("pixel", g.output().pixels());
    loop("i", g.channels);
    line("{} result = 0, taps = 0;", real_);
    loop_over_taps(g, !max && fused.pool.count_padding);
    line("const {} value = {}[(row * {} + column) * {} + i];", real_, x_, g.across.input, g.channels);
    line("{}",
         max ? "if (taps == 0 || value > result || value != value) result = value;" : "result += value;");
    if (max || !fused.pool.count_padding) line("++taps;");
    close();
    if (fused.rectifies) line("if (result < 0) result = 0;");
    line("{}[pixel * {} + i] = result{};", y_, g.channels, max ? "" : " / taps");
  }

  /// Without derivatives, each place has one source.
  void select(const ir::Gather& gather) {
    const auto [outer, length, inner] = gather.from;
    line("{{");
    ++depth_;
    line("const {} places[] = {{{}}};", index_, fmt::join(gather.sources, ", "));
    loop("k", outer * gather.length());
    copy(fmt::format("{0}[(k / {1} * {2} + places[k % {1}]) * {3} + i]", x_, gather.length(), length, inner),
         fmt::format("{}[k * {} + i]", y_, inner), inner);
  }

  void constant(const ir::Constant& constant) {
    for (std::size_t i = 0; i < constant.values.size(); ++i)
      line("{}[{}] = {};", y_, i, number(constant.values[i]));
  }

  /// An unsigned long has at least the 32 bits that count, and a mask drops any others.
  void corners(const Step& step, const ir::Corners& grid) {
    const std::size_t axes = step.in.size();
    const std::string farthest = number(ir::Corners::farthest_cell);
    for (std::size_t level = 0; level < grid.levels.size(); ++level) {
      const ir::Corners::Level& own = grid.levels[level];
      loop("k", std::size_t{1} << axes);
      line("unsigned {} index = 0;", index_);
      for (std::size_t axis = 0; axis < axes; ++axis) {
        const std::string cell = fmt::format("v{}[{}]", step.in[axis].slot, level);
        line(
            "index {0}= (unsigned {1})(({1})({2} > -{3} ? {2} < {3} ? {2} : {3} : -{3}) + (k >> {4} & 1)) * "
            "{5}U;",
            own.hashed ? '^' : '+', index_, cell, farthest, axis, own.strides.at(axis));
      }
      line("{}[k * {} + {}] = ({})((index & 0xffffffffU) % {}U);", y_, grid.levels.size(), level, real_,
           own.entries);
      close();
    }
  }

  void look_up(const Step& step, const ir::Lookup& table) {
    copy("0", y_ + "[i]", step.out[0].width);
    line("{{");
    ++depth_;
    std::string starts;
    for (const Range part : table.parts) starts += fmt::format("{}, ", part.start);
    line("const {} starts[] = {{{}{}}};", index_, starts, table.entries());
    loop("k", table.terms * table.bags);
    line("const {} bag = k % {}, part = {};", index_, table.bags, table.parts.size() > 1 ? "bag" : "0");
    line("const int inside = {0}[k] >= 0 && {0}[k] < ({1})(starts[part + 1] - starts[part]);", x_, real_);
    line("const {0} entry = starts[part] + (inside ? ({0}){1}[k] : 0);", index_, x_);
    loop("i", table.features);
    line("{0}[bag * {1} + i] += (inside ? v{2}[k] : {3}) * weights[{4} + entry * {1} + i];", y_,
         table.features, step.in[1].slot, number(std::nan("")), table.weights);
  }

  const Plan& plan_;
  std::string_view real_;
  std::string_view suffix_;  ///< Of C's functions of a float.
  std::string_view index_;   ///< A microcontroller's int may have only 16 bits.
  std::string x_;            ///< The slots that the step at hand reads first and writes last.
  std::string y_;
  std::size_t depth_ = 1;
  std::size_t temporaries_ = 0;
  RowCode code_;
};

}  // namespace

RowCode row_code(const Plan& plan, Language language) { return Writer(plan, language).run(); }

}  // namespace flatnet::embed
