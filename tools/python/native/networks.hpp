#pragma once

#include <nanobind/nanobind.h>

#include <array>

#include <nanobind/ndarray.h>
#include "flatnet/network.hpp"

namespace flatnet::python {

/// The fields of `Labels`, in order.
using Names = std::array<std::vector<std::string>, 5>;

inline Labels labels_of(const Names& names) { return {names[0], names[1], names[2], names[3], names[4]}; }

/// A NumPy array that has a copy of the values.
inline auto array_of(std::vector<double> values) {
  using Array = nanobind::ndarray<nanobind::numpy, double>;
  return nanobind::cast(Array(values.data(), {values.size()}), nanobind::rv_policy::copy);
}

/// Binds networks, their builder and their files.
void bind_networks(nanobind::module_& module);

}  // namespace flatnet::python
