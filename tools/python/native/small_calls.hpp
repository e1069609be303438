#pragma once

#include <nanobind/nanobind.h>

#include "flatnet/evaluator.hpp"

namespace flatnet::python {

void start_numpy();

/// A function from an array of up to `most_rows` rows to a new array of their outputs. It gives None unless
/// the array is a plain one that needs no conversion, and the caller then takes the way that checks and
/// converts.
nanobind::object small_calls(const Evaluator& evaluator, std::size_t most_rows);

}  // namespace flatnet::python
