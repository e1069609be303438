#pragma once

#include <string>
#include <string_view>

#include "flatnet/device.hpp"

/// Mesa's software rasteriser, llvmpipe, gives all the loops of a kernel 65535 turns together. After those,
/// every loop silently ends at its first turn. So a kernel can tell, by trying one more loop as it ends.
namespace flatnet::opencl {

bool cuts_loops(const DeviceInfo& device);

/// Gives each kernel a last parameter, a buffer of one `int` that holds `loops_whole`. A kernel that ran out
/// of turns changes it.
std::string with_loop_guards(std::string_view source);
inline constexpr int loops_whole = 2;

}  // namespace flatnet::opencl
