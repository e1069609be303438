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

/// What OpenCL does not report about a GPU. The fields without a comment are as in `DeviceInfo`.
struct Architecture {
  double float32 = 32;  ///< The multiply-adds of one compute unit in a cycle.
  double float64 = 1;
  std::size_t units_per_core = 1;
  std::size_t core_local_kibibytes = 64;
  std::size_t item_registers = 64;
  double build_slowness = 1;
};

Architecture nvidia_architecture(const device& own) {
  const auto major = own.get_info<cl_uint>(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV);
  const auto minor = own.get_info<cl_uint>(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV);
  const bool for_computing = minor == 0 && major >= 6 && major <= 10;
  const double float32 = major == 7 || (for_computing && major < 9) ? 64 : 128;
  const bool has_less = (major == 7 && minor == 5) || (major < 7 && minor == 0);
  return {.float32 = float32,
          .float64 = for_computing ? float32 / 2 : 2,
          .core_local_kibibytes = has_less ? 64U : 96U,
          .item_registers = 128};
}

Architecture amd_architecture(const device& own) {
  // From gfx1010 on, AMD reports a pair of its compute units as one. The pair shares its local memory.
  const bool in_pairs = own.name().find("gfx1") != std::string::npos;
  return {.float32 = in_pairs ? 128.0 : 64.0,
          .float64 = 4,
          .core_local_kibibytes = in_pairs ? 128U : 64U,
          .item_registers = in_pairs ? 128U : 96U};
}

Architecture intel_architecture(const device& own) {
  // Before Xe, a group had at most 256 work-items, and a core had 8 execution units in place of 16.
  const bool is_xe = own.max_work_group_size() > 256;
  return {.float32 = 8,
          .units_per_core = is_xe ? 16U : 8U,
          .core_local_kibibytes = is_xe ? 128U : 64U,
          .item_registers = 96,
          .build_slowness = 2};
}

Architecture architecture_of(const device& own) {
  constexpr cl_uint intel = 0x8086;
  constexpr cl_uint amd = 0x1002;
  if (own.supports_extension("cl_nv_device_attribute_query")) return nvidia_architecture(own);
  const auto vendor = own.get_info<cl_uint>(CL_DEVICE_VENDOR_ID);
  if (vendor == amd) return amd_architecture(own);
  return vendor == intel ? intel_architecture(own) : Architecture{};
}

void add_gpu_estimates(DeviceInfo& info, const device& own) {
  const Architecture known = architecture_of(own);
  const double cycles = 1e6 * own.clock_frequency() * static_cast<double>(info.compute_units);
  info.peak_flops = 2 * known.float32 * cycles;
  info.peak_flops64 = info.float64 ? 2 * known.float64 * cycles : 0;
  info.units_per_core = known.units_per_core;
  const bool has_local = own.get_info<cl_device_local_mem_type>(CL_DEVICE_LOCAL_MEM_TYPE) == CL_LOCAL;
  info.core_local_bytes = has_local ? known.core_local_kibibytes << 10 : 0;
  info.item_registers = known.item_registers;
  info.build_slowness = known.build_slowness;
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
  if (info.kind == DeviceKind::gpu) add_gpu_estimates(info, own);
  return info;
}

}  // namespace flatnet::opencl
