// Measures the host's peak arithmetic rate, against which the benchmarks state their results.
#pragma once

#include "flatnet/export.h"
#include "flatnet/types.hpp"

namespace flatnet::host {

/// Returns the floating-point operations a second that all threads reach on multiply-adds alone. It takes a
/// few milliseconds.
FLATNET_INTERNAL double measure_fma_peak(DType type);

}  // namespace flatnet::host
