#pragma once

#include <vector>

#include "embed/code_text.hpp"

namespace flatnet::embed {

/// Writes the lines that work a program out from these inputs, and gives its results' names. A result may be
/// stored in an input's place.
std::vector<std::string> write_formulas(CodeText& code, const expr::Program& program,
                                        const std::vector<std::string>& inputs);

}  // namespace flatnet::embed
