#include "expr/literal.hpp"

#include <fmt/format.h>

#include <cmath>

namespace flatnet::expr {

std::string literal(double value, DType type) {
  if (type == DType::f32) value = static_cast<float>(value);
  if (std::isnan(value)) return "NAN";
  if (std::isinf(value)) return value < 0 ? "-INFINITY" : "INFINITY";
  std::string digits =
      type == DType::f32 ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return type == DType::f32 ? digits + "f" : digits;
}

}  // namespace flatnet::expr
