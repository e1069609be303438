// Binds tables, their encoder and `train` for Python.
#pragma once

#include <nanobind/nanobind.h>

namespace flatnet::python {

void bind_tables(nanobind::module_& module);

}  // namespace flatnet::python
