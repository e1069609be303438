#pragma once

#include <nanobind/nanobind.h>

#include "flatnet/evaluator.hpp"

namespace flatnet::python {

void start_numpy();

/// A function from an array of up to `most_rows` rows to a new array of their outputs, or to a pair with
/// their Jacobians. It gives None unless the array plainly holds floats or doubles, and the caller then takes
/// the way that checks and converts.
nanobind::object small_calls(const Evaluator& evaluator, std::size_t most_rows, bool jacobian);

}  // namespace flatnet::python
