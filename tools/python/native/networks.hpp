// The Python bindings of networks, their builder and their files.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <array>

#include "flatnet/network.hpp"

namespace flatnet::python {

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
