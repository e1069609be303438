// The fast path of `Model.predict` and `Model.jacobian`, for a few rows of a small network.
#pragma once

#include <nanobind/nanobind.h>

#include "flatnet/evaluator.hpp"

namespace flatnet::python {

void start_numpy();

/// Returns a function that takes an array of up to `most_rows` rows. It returns their outputs, or with
/// `jacobian` a pair of the outputs and the Jacobians. For anything but a plain array of floats or doubles it
/// returns None, and the caller falls back on the path that checks and converts.
nanobind::object small_calls(const Evaluator& evaluator, std::size_t most_rows, bool jacobian);

}  // namespace flatnet::python
