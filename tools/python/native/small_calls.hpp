// The fast path of `Model.predict`, `Model.jacobian` and `Stream.run`, for a few rows or steps of a small
// network.
#pragma once

#include <nanobind/nanobind.h>

#include "flatnet/evaluator.hpp"
#include "flatnet/stream.hpp"

namespace flatnet::python {

void start_numpy();

/// Returns a function that takes an array of up to `most_rows` rows. It returns their outputs, or with
/// `jacobian` a pair of the outputs and the Jacobians. For anything but a plain array of floats or doubles it
/// returns None, and the caller falls back on the path that checks and converts.
nanobind::object small_calls(const Evaluator& evaluator, std::size_t most_rows, bool jacobian,
                             bool keeps_gil);

/// The same for an array of [steps, values] and one stream, which must outlive the function.
nanobind::object small_steps(Stream& stream, DType type, std::size_t most_steps);

}  // namespace flatnet::python
