#pragma once

#include "opencl/runtime.hpp"

namespace flatnet::opencl {

/// As `SPARSE_PARAMETERS` in `sparse_rows.cl`. They are null for dense rows.
Arguments& add_sparse_rows(Arguments& arguments, const Matrix& rows);

std::unique_ptr<ScatterRunner> scatter_runner(const Plan& plan, const Scatter& scatter, Backend& backend,
                                              Runtime& runtime);

}  // namespace flatnet::opencl
