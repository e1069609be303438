#pragma once

#include <cstddef>
#include <string>

/// A library for `LD_PRELOAD` that stands before the OpenCL loader and misbehaves on request. A test changes
/// `faulty_driver_plan()`. For another program, `FAULTY_DRIVER` is the action and the call, as in `crash
/// clFinish`.
struct FaultPlan {
  std::string action{};    ///< `fail`, `crash` or `hang`; or, for a read, `corrupt` or `poison`; or `abort`,
                           ///< for a kernel.
  std::string call{};      ///< The function that it strikes. Empty for any.
  std::size_t spared = 0;  ///< Calls that go well first.
  bool lasting = false;    ///< Whether later calls are struck too.
  std::string struck{};    ///< The first function that was.

  /// What devices report from now on. The limits are enforced too, and 0 keeps the real one.
  bool hides_float64 = false;
  std::size_t group_size = 0;
  std::size_t local_bytes = 0;
  std::size_t buffer_bytes = 0;
  std::string driver_version{};
  std::size_t kernel_group_size = 0;  ///< Which built kernels report, below the device's own.
  std::size_t private_bytes = 0;      ///< Which built kernels report, if it is above 0.
  bool poses_as_gpu = false;
  bool hides_longs = false;
};

extern "C" FaultPlan* faulty_driver_plan();
