// Assembles the text of an OpenCL program from the files in cl/, macros and printed formulas.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "expr/graph.hpp"
#include "schedule/tuning.hpp"

namespace flatnet::opencl {

/// Preprocessor macros: each name, with any parameter list, and its replacement.
using Macros = std::vector<std::pair<std::string, std::string>>;

inline void extend(Macros& macros, const Macros& more) {
  macros.insert(macros.end(), more.begin(), more.end());
}
/// Returns `pattern` formatted with 0, 1 and so on up to `count` - 1, one after another.
std::string repeated(std::size_t count, std::string_view pattern);
inline std::string flag(bool holds) { return holds ? "1" : "0"; }

/// The work-items that share one step.
enum class Team : std::uint8_t { work_item, group, grid };

/// A program's text as it is put together. No text that a user wrote goes in: only numbers, and formulas
/// printed from their parsed form.
class Source {
 public:
  /// Starts empty.
  explicit Source(DType type) : type_(type) {}
  /// Starts with the types, `functions.cl`, `common.cl` and, for a GPU, `group.cl`. `index_type` becomes
  /// `idx`: networks use 32 bits, and operations on whole tensors use 64.
  Source(DType type, const Tuning& tuning, Team team, std::string_view index_type);

  void append(std::string_view text) { text_ += text; }
  void include(std::string_view file);
  void define(const Macros& macros);
  /// Appends files with these macros defined, and undefines the macros afterwards.
  void instantiate(std::string_view file, const Macros& macros) { instantiate_all({file}, macros); }
  void instantiate_all(const std::vector<std::string_view>& files, const Macros& macros);

  /// Instantiates `product.cl`. Macros that are left out get the values for a plain matrix product.
  void product(Macros macros);

  /// Defines flatnet's own function for an operation, such as `exp_of`, unless it is defined already.
  void require(expr::Op op);
  /// Defines a function that computes a program. Its parameters are the inputs and then the scalars, all as
  /// vectors. It returns a single result, or writes several to an array that is its first parameter.
  void function(std::string_view name, const expr::Program& program, std::size_t inputs,
                std::size_t scalars = 0);

  /// Defines `apply_rule` for an optimiser's formula.
  void rule(const expr::Program& program, std::size_t scalars);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  DType type_;
  std::string text_;
  std::set<expr::Op> required_;
};

}  // namespace flatnet::opencl
