#include "expr/parse.hpp"

#include <algorithm>
#include <charconv>
#include <numbers>
#include <optional>

#include "core/fail.hpp"
#include "core/limits.hpp"
#include "expr/built_ins.hpp"

namespace flatnet::expr {
namespace {

// Not <cctype>, whose answers depend on the locale.
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

struct Operator {
  std::string_view symbol;
  int precedence;
  Op op;
  bool swapped = false;
};

// A symbol comes before its own prefixes, so that "<=" is tried before "<".
constexpr std::array<Operator, 12> operators{{{"||", 1, Op::logical_or},
                                              {"&&", 2, Op::logical_and},
                                              {"==", 3, Op::equal},
                                              {"!=", 3, Op::not_equal},
                                              {"<=", 3, Op::less_equal},
                                              {">=", 3, Op::less_equal, true},
                                              {"<", 3, Op::less},
                                              {">", 3, Op::less, true},
                                              {"+", 4, Op::add},
                                              {"-", 4, Op::subtract},
                                              {"*", 5, Op::multiply},
                                              {"/", 5, Op::divide}}};
constexpr int comparison_precedence = 3;

std::optional<Op> primitive(std::string_view name) {
  for (std::size_t code = 0; code < op_count; ++code) {
    if (traits(static_cast<Op>(code)).function == name) return static_cast<Op>(code);
  }
  return std::nullopt;
}

class Parser {
 public:
  Parser(Graph& graph, std::string_view text, const Names& names, Scope* scope = nullptr)
      : graph_(graph), text_(text), names_(names), scope_(scope) {}

  Id whole() {
    const Id root = choice();
    if (!rest().empty()) reject(fmt::format("expected an operator, found {}", quote(rest())));
    return root;
  }

 private:
  Id choice() {
    descend();
    Id result = binary(1);
    if (accept("?")) {
      const Id yes = choice();
      expect(":");
      const Id no = choice();
      result = graph_.apply(Op::select, result, yes, no);
    }
    --depth_;
    return result;
  }

  Id binary(int lowest) {
    Id left = unary();
    for (bool compared = false;;) {
      const auto* const found = std::ranges::find_if(
          operators, [&](const Operator& each) { return rest().starts_with(each.symbol); });
      if (found == operators.end() || found->precedence < lowest) return left;
      if (found->precedence == comparison_precedence && compared)
        reject("comparisons do not chain: write a < b && b < c");
      compared = found->precedence == comparison_precedence;
      position_ += found->symbol.size();
      const Id right = binary(found->precedence + 1);
      left = found->swapped ? graph_.apply(found->op, right, left) : graph_.apply(found->op, left, right);
    }
  }

  Id unary() {
    descend();
    Id result = 0;
    if (accept("-")) {
      result = graph_.apply(Op::negate, unary());
    } else if (accept("+")) {
      result = unary();
    } else {
      result = atom();
      if (accept("^") || accept("**")) result = graph_.apply(Op::power, result, unary());
    }
    --depth_;
    return result;
  }

  Id atom() {
    if (accept("(")) {
      const Id inner = choice();
      expect(")");
      return inner;
    }
    const std::string_view ahead = rest();
    if (!ahead.empty() && (is_digit(ahead[0]) || ahead[0] == '.')) return number();
    const std::string_view name = word();
    if (name.empty()) reject("expected a number, a name or '('");
    if (accept("(")) return call(name);
    if (const auto found = names_.find(name); found != names_.end()) return found->second;
    const std::size_t start = text_.size() - ahead.size();
    if (const auto found =
            scope_ != nullptr ? in_scope(start, [&] { return scope_->find(name); }) : std::nullopt)
      return *found;
    if (name == "pi") return graph_.constant(std::numbers::pi);
    position_ = start;
    reject(fmt::format("unknown name {}{}", quote(name), scope_ != nullptr ? "; " + scope_->known() : ""));
  }

  Id number() {
    double value = 0;
    const auto [end, error] = std::from_chars(text_.data() + position_, text_.data() + text_.size(), value);
    if (error != std::errc()) reject("expected a number within float64's range");
    position_ = static_cast<std::size_t>(end - text_.data());
    return graph_.constant(value);
  }

  /// Calls `ask`, and reports any error of the scope at the position `start`.
  template <class Ask>
  std::invoke_result_t<Ask> in_scope(std::size_t start, const Ask& ask) {
    try {
      return ask();
    } catch (const Error& error) {
      position_ = start;
      reject(error.what());
    }
  }

  /// Parses the arguments of `d(value, x, y)`.
  Id derivative() {
    Id result = choice();
    expect(",");
    do {
      const std::string_view variable = word();
      if (variable.empty()) reject("expected the name of an input");
      result = in_scope(position_ - variable.size(), [&] { return scope_->differentiate(result, variable); });
    } while (accept(","));
    expect(")");
    return result;
  }

  /// Parses the argument of `mean(value)`.
  Id mean() {
    const std::size_t start = position_;
    const Id value = choice();
    expect(")");
    return in_scope(start, [&] { return scope_->mean(value); });
  }

  /// Parses the arguments of `at(value, x=place, y=place)`.
  Id elsewhere() {
    const std::size_t start = position_;
    const Id value = choice();
    expect(",");
    Names places;
    do {
      const std::string_view variable = keyword();
      if (variable.empty()) reject("expected the name of an input and '=', as in at(u, x=0)");
      if (!places.emplace(variable, choice()).second)
        reject(fmt::format("{} is given twice", quote(variable)));
    } while (accept(","));
    expect(")");
    return in_scope(start, [&] { return scope_->at(value, places); });
  }

  Id call(std::string_view name) {
    if (scope_ != nullptr && name == "d") return derivative();
    if (scope_ != nullptr && name == "mean") return mean();
    if (scope_ != nullptr && name == "at") return elsewhere();
    if (const auto op = primitive(name)) {
      std::array<Id, 2> arguments{};
      std::size_t count = 0;
      do {
        const Id argument = choice();
        if (count < arguments.size()) arguments[count] = argument;
        ++count;
      } while (accept(","));
      if (count != arity(*op))
        reject(fmt::format("{} takes {} argument(s), not {}", name, arity(*op), count));
      expect(")");
      return graph_.apply(*op, arguments[0], arguments[1]);
    }
    const BuiltIn* const built_in = find_function(name);
    if (built_in == nullptr) reject(fmt::format("unknown function {}", quote(name)));
    return Parser(graph_, built_in->formula, built_in_arguments(*built_in)).whole();
  }

  /// Parses `(value, 0.2)` or `(value, slope=0.2)`. In `(slope=0.2)`, the value is x.
  Names built_in_arguments(const BuiltIn& built_in) {
    Names given;
    std::size_t unnamed = 0;
    do {
      std::string_view key = keyword();
      if (key.empty()) {
        if (unnamed > built_in.parameters.size())
          reject(fmt::format("too many arguments for {}", built_in.name));
        key = unnamed == 0 ? "x" : built_in.parameters[unnamed - 1].name;
        ++unnamed;
      } else if (std::ranges::count(built_in.parameters, key, &BuiltIn::Parameter::name) == 0) {
        reject(fmt::format("{} has no parameter {}", built_in.name, quote(key)));
      }
      if (!given.emplace(key, choice()).second) reject(fmt::format("{} is given twice", quote(key)));
    } while (accept(","));
    expect(")");
    if (!given.contains("x")) {
      if (!names_.contains("x")) reject(fmt::format("{} needs a value to work on", built_in.name));
      given.emplace("x", names_.find("x")->second);
    }
    for (const auto& parameter : built_in.parameters)
      given.emplace(parameter.name, graph_.constant(parameter.value));
    return given;
  }

  std::string_view keyword() {
    const std::size_t start = position_;
    const std::string_view name = word();
    if (!name.empty() && !rest().starts_with("==") && accept("=")) return name;
    position_ = start;
    return {};
  }

  std::string_view word() {
    const std::string_view ahead = rest();
    std::size_t length = 0;
    while (length < ahead.size() && (is_letter(ahead[length]) || (length > 0 && is_digit(ahead[length]))))
      ++length;
    position_ += length;
    return ahead.substr(0, length);
  }

  /// Skips spaces, and returns the text that is still unread.
  std::string_view rest() {
    position_ = std::min(text_.find_first_not_of(" \t\r\n", position_), text_.size());
    return text_.substr(position_);
  }

  bool accept(std::string_view symbol) {
    if (!rest().starts_with(symbol)) return false;
    position_ += symbol.size();
    return true;
  }

  void expect(std::string_view symbol) {
    if (!accept(symbol)) reject(fmt::format("expected '{}'", symbol));
  }

  // Limits the recursion. Each bracket counts twice, since it passes through both `choice` and `unary`.
  void descend() {
    if (++depth_ > 2 * limits::formula_depth + 2)
      reject(fmt::format("nested more than {} deep", limits::formula_depth));
  }

  [[noreturn]] void reject(const std::string& cause) const {
    fail("formula {}, at character {}: {}", quote(text_), position_ + 1, cause);
  }

  Graph& graph_;
  std::string_view text_;
  const Names& names_;
  Scope* scope_;
  std::size_t position_ = 0;
  std::size_t depth_ = 0;
};

}  // namespace

Id parse(Graph& graph, std::string_view formula, const Names& names, Scope* scope) {
  if (formula.size() > limits::formula_length) {
    fail("formula {} has {} characters; the limit is {}", quote(formula), formula.size(),
         limits::formula_length);
  }
  return Parser(graph, formula, names, scope).whole();
}

bool is_formula(const Program& program, std::string_view formula) {
  Graph graph;
  const std::vector<Id> inputs = graph.inputs(std::max<std::size_t>(3, program.input_count()));
  return graph.call(program, inputs) ==
         std::vector{parse(graph, formula, {{"a", inputs[0]}, {"b", inputs[1]}, {"c", inputs[2]}})};
}

bool is_name(std::string_view text) {
  return !text.empty() && is_letter(text[0]) &&
         std::ranges::all_of(text, [](char c) { return is_letter(c) || is_digit(c); });
}

}  // namespace flatnet::expr
