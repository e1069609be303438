// The Python bindings of networks, their builder and their files.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <array>

#include "flatnet/network.hpp"

namespace flatnet::python {

/// Python sees a sequence as a signal with a channel for each step, so that its arrays are [rows, steps,
/// values].
inline Shape as_array(Shape shape) {
  return shape.steps > 0 ? Shape{shape.steps, 1, shape.step().size()} : shape;
}

/// The fields of `Labels`, in order. Each reading is JSON.
using Names = std::array<std::vector<std::string>, 6>;

Labels labels_of(const Names& names);

/// Returns a NumPy array with a copy of the values.
inline auto array_of(std::vector<double> values) {
  using Array = nanobind::ndarray<nanobind::numpy, double>;
  return nanobind::cast(Array(values.data(), {values.size()}), nanobind::rv_policy::copy);
}

void bind_networks(nanobind::module_& module);

}  // namespace flatnet::python
