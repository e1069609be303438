#include "opencl/device_info.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/compute/device.hpp>
#include <boost/compute/platform.hpp>

#include <CL/cl_ext.h>
#include "core/platform/process.hpp"
#include "opencl/loop_guard.hpp"

namespace flatnet::opencl {
namespace {

using boost::compute::device;

DeviceKind kind_of(const device& own) {
  const bool cpu = (own.type() & CL_DEVICE_TYPE_CPU) != 0;
  const bool gpu = (own.type() & CL_DEVICE_TYPE_GPU) != 0;
  if (cpu && gpu) return DeviceKind::simulator;
  if (cpu || gpu) return cpu ? DeviceKind::cpu : DeviceKind::gpu;
  return DeviceKind::accelerator;
}

/// The multiply-adds of one compute unit in a cycle.
struct UnitRates {
  double float32;
  double float64;
};

/// Estimates the rates from the vendor. OpenCL does not report them, and each vendor means something else by
/// a compute unit.
UnitRates unit_rates(const device& own) {
  constexpr cl_uint intel = 0x8086;
  constexpr cl_uint amd = 0x1002;
  if (own.supports_extension("cl_nv_device_attribute_query")) {
    const auto major = own.get_info<cl_uint>(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV);
    const auto minor = own.get_info<cl_uint>(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV);
    const bool for_computing = minor == 0 && major >= 6 && major <= 10;
    const double float32 = major == 7 || (for_computing && major < 9) ? 64 : 128;
    return {float32, for_computing ? float32 / 2 : 2};
  }
  const auto vendor = own.get_info<cl_uint>(CL_DEVICE_VENDOR_ID);
  if (vendor == amd) return {64, 4};
  return vendor == intel ? UnitRates{8, 1} : UnitRates{32, 1};
}

}  // namespace

bool is_usable(cl_device_id handle) {
  const device own(handle);
  // On llvmpipe, the compiler of Mesa's older driver, Clover, aborts the process.
  const bool aborts = cuts_loops({.name = own.name()}) && own.platform().name() == "Clover";
  const bool has_longs = own.profile() == "FULL_PROFILE" || own.supports_extension("cles_khr_int64");
  // Boost's `check_version` reads the number by the global locale, in which 1.1 may be eleven.
  const bool is_old = own.version().starts_with("OpenCL 1.0") || own.version().starts_with("OpenCL 1.1");
  return !aborts && has_longs && !is_old;
}

DeviceInfo describe(cl_device_id handle, std::string id) {
  const device own(handle);
  const auto group_widths = own.get_info<std::vector<std::size_t>>(CL_DEVICE_MAX_WORK_ITEM_SIZES);
  DeviceInfo info{.id = std::move(id),
                  .name = own.name(),
                  .driver = fmt::format("{} {}", own.platform().name(), own.driver_version()),
                  .kind = kind_of(own),
                  .compute_units = own.compute_units(),
                  .memory_bytes = own.global_memory_size(),
                  .buffer_bytes = own.max_memory_alloc_size(),
                  .local_bytes = own.local_memory_size(),
                  .work_group_size = std::min(own.max_work_group_size(), group_widths.at(0)),
                  .vector_bytes = sizeof(float) * own.get_info<cl_uint>(CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT),
                  .float64 = own.supports_extension("cl_khr_fp64"),
                  // Only Intel's extension serves, since Khronos's sub-groups need OpenCL C 2.0.
                  .sub_groups = own.supports_extension("cl_intel_subgroups")};
  // A driver for the processor reports the whole machine's memory.
  if (info.kind == DeviceKind::cpu) {
    info.memory_bytes = std::min(info.memory_bytes, platform::process_limits().memory_bytes);
    info.buffer_bytes = std::min(info.buffer_bytes, info.memory_bytes);
  }
  // As a simulator the device gets a GPU's schedules, whose loops are short.
  if (cuts_loops(info)) info.kind = DeviceKind::simulator;
  info.shared_memory =
      info.kind == DeviceKind::cpu ||
      (info.kind == DeviceKind::gpu && own.get_info<cl_bool>(CL_DEVICE_HOST_UNIFIED_MEMORY) == CL_TRUE);
  if (info.kind == DeviceKind::gpu) {
    const double cycles = 1e6 * own.clock_frequency() * static_cast<double>(info.compute_units);
    const UnitRates rates = unit_rates(own);
    info.peak_flops = 2 * rates.float32 * cycles;
    info.peak_flops64 = info.float64 ? 2 * rates.float64 * cycles : 0;
  }
  return info;
}

}  // namespace flatnet::opencl
