#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "expr/graph.hpp"
#include "schedule/tuning.hpp"

namespace flatnet::opencl {

/// Names, with any parameter lists, and their replacements.
using Macros = std::vector<std::pair<std::string, std::string>>;

inline void extend(Macros& macros, const Macros& more) {
  macros.insert(macros.end(), more.begin(), more.end());
}
/// `pattern` for each number below `count`, one after another.
std::string repeated(std::size_t count, std::string_view pattern);
inline std::string flag(bool holds) { return holds ? "1" : "0"; }

/// The work-items that share one step.
enum class Team : std::uint8_t { item, group, grid };

/// A program's text as it is put together. Nothing that a user wrote goes in: only numbers and printed trees.
class Source {
 public:
  /// Starts empty.
  explicit Source(DType type) : type_(type) {}
  /// Starts with the types, `common.cl` and, for a GPU, `group.cl`. Networks index with 32 bits, whole
  /// tensors with 64.
  Source(DType type, const Tuning& tuning, Team team, std::string_view index_type);

  void append(std::string_view text) { text_ += text; }
  void include(std::string_view file);
  void define(const Macros& macros);
  /// Includes a file with these macros defined for it alone.
  void instantiate(std::string_view file, const Macros& macros) { instantiate({file}, macros); }
  void instantiate(std::initializer_list<std::string_view> files, const Macros& macros);

  /// Instantiates `product.cl`. A macro that is not given is as for one plain matrix.
  void product(Macros macros);

  /// Defines the function of an operation, if it has not done so before.
  void require(expr::Op op);
  /// Prints a program as a function of `inputs` vectors, then `scalars` more. Several results go to an array,
  /// which is the first parameter.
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
