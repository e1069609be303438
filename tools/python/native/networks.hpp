#pragma once

#include <nanobind/nanobind.h>

namespace flatnet::python {

/// Binds networks, their builder and their files.
void bind_networks(nanobind::module_& module);

}  // namespace flatnet::python
