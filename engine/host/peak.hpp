#pragma once

#include "flatnet/types.hpp"

namespace flatnet::host {

/// Floating-point operations a second that all threads reach on multiply-adds alone, over a few milliseconds.
double measure_fma_peak(DType type);

}  // namespace flatnet::host
