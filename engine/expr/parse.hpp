#pragma once

#include <map>
#include <string>
#include <string_view>

#include "expr/graph.hpp"

namespace flatnet::expr {

using Names = std::map<std::string, Id, std::less<>>;

/// Adds a formula over `names` to the graph, or throws an error that gives the position and the cause.
Id parse(Graph& graph, std::string_view formula, const Names& names);

/// Whether a program of one result is exactly this formula, in which a, b and c are its first inputs.
bool is_formula(const Program& program, std::string_view formula);

bool is_name(std::string_view text);

}  // namespace flatnet::expr
