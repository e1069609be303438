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
      if (std::exchange(layer, step.layer) != step.layer && layer != none) {
        line("/* layer {}: {} */", layer, to_string(plan_.network.layers[layer].kind));
      }
      x_ = fmt::format("v{}", step.in[0]);
      y_ = fmt::format("v{}", step.out[0]);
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
    const std::size_t size = step.lines.size();
    switch (step.kind) {
      case StepKind::load_inputs: copy("inputs[i]", y_ + "[i]", size); break;
      case StepKind::store_outputs: copy(x_ + "[i]", "outputs[i]", size); break;
      case StepKind::map: formula(step, x_); break;
      case StepKind::product: product(step); break;
      case StepKind::channel_affine: affine(step); break;
      case StepKind::transpose:
      case StepKind::copy_columns: move(step); break;
      case StepKind::standardize: standardize(step); break;
      case StepKind::max_pool:
      case StepKind::average_pool: pool(step); break;
      case StepKind::softmax:
      case StepKind::log_softmax: softmax(step); break;
      default: fail("layer {} cannot be embedded", step.layer);
    }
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
      case Op::relu: return fmt::format("{0} < 0 ? 0 : {0}", a);
      case Op::power: return call("pow", a + ", " + b);
      case Op::min: return fmt::format("{0} < {1} || {0} != {0} ? {0} : {1}", a, b);
      case Op::max: return fmt::format("{0} > {1} || {0} != {0} ? {0} : {1}", a, b);
      case Op::logical_and: return fmt::format("{} != 0 && {} != 0", a, b);
      case Op::logical_or: return fmt::format("{} != 0 || {} != 0", a, b);
      default:
        return arity(op) == 1 ? call(expr::function_name(op), a)
                              : fmt::format("{} {} {}", a, expr::symbol(op), b);
    }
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

  void formula(const Step& step, const std::string& first) {
    const expr::Program& program = step.program;
    if (program.is_identity() && first == y_) return;
    loop("i", step.lines.size());
    temporaries_ = 0;
    std::vector<std::string> names(program.nodes.size());
    for (std::size_t id = 0; id < names.size(); ++id) {
      const expr::Node& node = program.nodes[id];
      if (node.op == Op::input)
        names[id] = node.index == 0 ? first + "[i]" : fmt::format("v{}[i]", step.in.at(node.index));
    }
    line("{}[i] = {};", y_, value_of(program, program.outputs[0], names));
    close();
  }

  void product(const Step& step) {
    const Geometry& g = step.geometry;
    const std::string unit = g.is_dense() ? "i" : fmt::format("i % {}", g.filters);
    copy(step.bias == none ? "0" : fmt::format("weights[{} + {}]", step.bias, unit), y_ + "[i]",
         step.lines.size());
    if (g.is_dense()) {
      loop("k", g.channels);
      loop("i", g.filters);
      line("{}[i] += {}[k] * weights[{} + k * {} + i];", y_, x_, step.weights, g.filters);
    } else {
      loop("pixel", g.output().pixels());
      loop_over_taps(g);
      loop("k", g.group_channels());
      loop("i", g.filters);
      line("{}[pixel * {} + i] += {}[(row * {} + column) * {} + i / {} * {} + k] *", y_, g.filters, x_,
           g.across.input, g.channels, g.group_filters(), g.group_channels());
      line("    weights[{} + (tap * {} + k) * {} + i];", step.weights, g.group_channels(), g.filters);
    }
    close(depth_ - 1);
    formula(step, y_);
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

  void pool(const Step& step) {
    const Geometry& g = step.geometry;
    const bool max = step.kind == StepKind::max_pool;
    loop("pixel", g.output().pixels());
    loop("i", g.channels);
    line("{} result = 0, taps = 0;", real_);
    loop_over_taps(g, !max && step.count_padding);
    line("const {} value = {}[(row * {} + column) * {} + i];", real_, x_, g.across.input, g.channels);
    line("{}",
         max ? "if (taps == 0 || value > result || value != value) result = value;" : "result += value;");
    if (max || !step.count_padding) line("++taps;");
    close();
    line("{}[pixel * {} + i] = result{};", y_, g.channels, max ? "" : " / taps");
    close(2);
    formula(step, y_);
  }

  void affine(const Step& step) {
    const std::string channel = step.lines.outer == 1 ? "i" : fmt::format("i % {}", step.lines.length);
    std::string value = x_ + "[i]";
    if (step.subtract != none) value = fmt::format("({} - weights[{} + {}])", value, step.subtract, channel);
    if (step.weights != none) value += fmt::format(" * weights[{} + {}]", step.weights, channel);
    if (step.bias != none) value += fmt::format(" + weights[{} + {}]", step.bias, channel);
    copy(value, y_ + "[i]", step.lines.size());
  }

  void move(const Step& step) {
    const auto [outer, length, inner] = step.lines;
    const auto place = [](const std::string& slot, Runs runs) {
      return fmt::format("{}[k * {} + {} + i]", slot, runs.stride, runs.offset);
    };
    loop("k", outer);
    if (step.kind == StepKind::transpose) {
      copy(fmt::format("{}[k * {} + i]", x_, length), fmt::format("{}[i * {} + k]", y_, outer), length);
    } else {
      copy(place(x_, step.from), place(y_, step.to), length);
    }
  }

  void softmax(const Step& step) {
    const auto [outer, length, inner] = step.lines;
    const auto at = [&](const std::string& slot, const char* index) {
      if (step.lines.size() == step.lines.length) return fmt::format("{}[{}]", slot, index);
      return fmt::format("{0}[(k / {1} * {2} + {3}) * {1} + k % {1}]", slot, step.lines.inner,
                         step.lines.length, index);
    };
    const std::string x = at(x_, "i");
    const std::string y = at(y_, "i");
    loop("k", outer * inner);
    line("{} peak = {}, total = 0;", real_, at(x_, "0"));
    copy(fmt::format("{0} > peak ? {0} : peak", x), "peak", length);
    loop("i", length);
    line("{} = {};", y, call("exp", x + " - peak"));
    line("total += {};", y);
    close();
    if (step.kind == StepKind::log_softmax) line("total = {};", call("log", "total"));
    copy(step.kind == StepKind::softmax ? y + " / total" : x + " - peak - total", y, length);
  }

  // Measured from the first value, a badly centred row loses no digits.
  void standardize(const Step& step) {
    const std::size_t length = step.lines.length;
    line("{{");
    ++depth_;
    line("{} sum = 0, squares = 0;", real_);
    copy(fmt::format("sum + ({0}[i] - {0}[0])", x_), "sum", length);
    copy(fmt::format("{0}[i] - {0}[0] - sum / {1}", x_, length), y_ + "[i]", length);
    copy(fmt::format("squares + {0}[i] * {0}[i]", y_), "squares", length);
    line("const {} spread = {};", real_,
         call("sqrt", fmt::format("squares / {} + {}", length, number(step.number))));
    copy(y_ + "[i] / spread", y_ + "[i]", length);
  }

  const Plan& plan_;
  std::string_view real_;
  std::string_view suffix_;  ///< Of C's functions of a float.
  std::string_view index_;   ///< A microcontroller's int may have only 16 bits.
  std::string x_;            ///< The slots that the step at hand reads first and writes.
  std::string y_;
  std::size_t depth_ = 1;
  std::size_t temporaries_ = 0;
  RowCode code_;
};

}  // namespace

RowCode row_code(const Plan& plan, Language language) { return Writer(plan, language).run(); }

}  // namespace flatnet::embed
