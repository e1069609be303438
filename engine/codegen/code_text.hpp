// Builds the body of a function in C or OpenCL C, and prints formulas into it. The embedded code and the
// OpenCL back end both use it.
#pragma once

#include <fmt/format.h>

#include <cmath>
#include <set>
#include <string>

#include "expr/graph.hpp"
#include "expr/literal.hpp"

namespace flatnet::codegen {

enum class Dialect : std::uint8_t {
  c,             ///< Embedded C99, on scalars. It calls the C library.
  opencl,        ///< Embedded OpenCL C, on scalars. It calls flatnet's own functions.
  opencl_lanes,  ///< The same, but each value is a `vec` with a row in each lane.
  kernel,        ///< The OpenCL back end's own programs, on vectors. They have cl/common.cl.
};

/// The body of a function, in the subset of C that OpenCL C and C++ share. No text that a user wrote goes in:
/// only numbers, and formulas printed from their parsed form.
class CodeText {
 public:
  CodeText(Dialect dialect, DType type) : dialect_(dialect), type_(type) {}

  [[nodiscard]] Dialect dialect() const { return dialect_; }
  [[nodiscard]] bool is_opencl() const { return dialect_ != Dialect::c; }
  [[nodiscard]] bool uses_vectors() const {
    return dialect_ == Dialect::opencl_lanes || dialect_ == Dialect::kernel;
  }
  [[nodiscard]] std::string_view real() const { return type_ == DType::f32 ? "float" : "double"; }
  /// Returns the type of one element of a row.
  [[nodiscard]] std::string_view element() const { return uses_vectors() ? "vec" : real(); }
  /// Returns the type of an index. C gets `long`, since a microcontroller's `int` may have only 16 bits.
  [[nodiscard]] std::string_view index() const { return dialect_ == Dialect::c ? "long" : "int"; }

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  /// These two start a block, which lasts until a `close`.
  void open(std::string_view head = "") {
    line("{}{}{{", head, head.empty() ? "" : " ");
    ++depth_;
  }
  void loop(std::string_view name, std::size_t count) {
    open(fmt::format("for ({0} {1} = 0; {1} < {2}; ++{1})", index(), name, count));
  }
  void otherwise() {
    --depth_;
    open("} else");
  }
  void close() {
    --depth_;
    line("}}");
  }
  [[nodiscard]] std::size_t depth() const { return depth_; }
  void close_to(std::size_t depth) {
    while (depth_ > depth) close();
  }

  /// Returns a call of a function that C's library and OpenCL both have. C's float version ends in f.
  std::string call(std::string_view function, const std::string& arguments) {
    uses_math_ = true;
    return fmt::format("{}{}({})", function, dialect_ == Dialect::c && type_ == DType::f32 ? "f" : "",
                       arguments);
  }

  std::string number(double value) {
    uses_math_ |= !std::isfinite(type_ == DType::f32 ? static_cast<float>(value) : value);
    const std::string digits = expr::literal(value, type_);
    return std::signbit(value) ? fmt::format("({})", digits) : digits;
  }

  /// Returns a scalar expression as an element. With vectors, it is repeated in every lane.
  [[nodiscard]] std::string splat(const std::string& value) const {
    return uses_vectors() ? fmt::format("((vec)({}))", value) : value;
  }

  void require(expr::Op function) { functions_.insert(function); }

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] bool uses_math() const { return uses_math_; }
  /// Returns the operations whose definitions, from `function_text`, must come before this code.
  [[nodiscard]] const std::set<expr::Op>& functions() const { return functions_; }

 private:
  Dialect dialect_;
  DType type_;
  std::string text_;
  std::size_t depth_ = 1;
  bool uses_math_ = false;
  std::set<expr::Op> functions_;
};

/// Writes the statements that compute a program from the named inputs and scalars, and returns an expression
/// for each output. In the embedded dialects, the caller may store an output over one of the inputs.
std::vector<std::string> write_formulas(CodeText& code, const expr::Program& program,
                                        const std::vector<std::string>& inputs,
                                        const std::vector<std::string>& scalars = {});

}  // namespace flatnet::codegen
