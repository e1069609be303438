// Detects kernels whose loops were cut short. Mesa's software rasteriser, llvmpipe, allows all the loops of a
// kernel 65535 iterations together. After that, every loop silently ends at its first iteration. A kernel can
// therefore tell by trying one more loop as it ends.
#pragma once

#include <string>
#include <string_view>

#include "flatnet/device.hpp"

namespace flatnet::opencl {

bool cuts_loops(const DeviceInfo& device);

/// Returns the source with one more parameter for each kernel: a buffer of one `int`, which must hold
/// `loops_whole`. A kernel that ran out of iterations changes that value.
std::string with_loop_guards(std::string_view source);
inline constexpr int loops_whole = 2;

}  // namespace flatnet::opencl
