#pragma once

#include <nanobind/nanobind.h>

namespace flatnet::python {

/// Binds tables, their encoder and `train`.
void bind_tables(nanobind::module_& module);

}  // namespace flatnet::python
