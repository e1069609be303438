// Parses the text of a formula into an expression graph.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "expr/graph.hpp"

namespace flatnet::expr {

using Names = std::map<std::string, Id, std::less<>>;

/// Supplies names that are not known in advance, and the functions `d(value, variable)`, `mean(value)` and
/// `at(value, variable=place)`. Those calls may throw, and the parser then adds the position to the message.
class Scope {
 public:
  virtual ~Scope() = default;
  virtual std::optional<Id> find(std::string_view name) = 0;
  virtual Id differentiate(Id value, std::string_view variable) = 0;
  virtual Id mean(Id value) = 0;
  virtual Id at(Id value, const Names& places) = 0;
  /// Lists the names that it has, for the message about an unknown name.
  [[nodiscard]] virtual std::string known() const = 0;
};

/// Adds a formula over `names` to the graph, or throws an error that gives the position and the cause.
Id parse(Graph& graph, std::string_view formula, const Names& names, Scope* scope = nullptr);

/// Whether a program of one result is exactly this formula, in which a, b and c are its first inputs.
bool is_formula(const Program& program, std::string_view formula);

bool is_name(std::string_view text);

}  // namespace flatnet::expr
