#pragma once

#include <string>

#include "schedule/plan.hpp"

namespace flatnet::embed {

enum class Language : bool { c, opencl };

/// The body of a function that takes one row from `inputs` to `outputs` with `weights`, in the part of C that
/// OpenCL C and C++ share. Nothing that a user wrote goes in: only numbers and printed trees.
struct RowCode {
  std::string text;
  bool uses_math = false;
};

RowCode row_code(const Plan& plan, Language language);

}  // namespace flatnet::embed
