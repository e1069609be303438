#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <optional>

#include "drivers/faulty_driver.hpp"
#include "flatnet/opencl.hpp"
#include "support/networks.hpp"

namespace support {

inline FaultPlan& fault_plan() {
  auto* const find =
      reinterpret_cast<decltype(&faulty_driver_plan)>(dlsym(RTLD_DEFAULT, "faulty_driver_plan"));
  REQUIRE_MESSAGE(static_cast<bool>(find), "this test needs LD_PRELOAD=" FLATNET_FAULTY_DRIVER);
  return *find();
}

/// The first OpenCL device as a new process would find it: described anew, and with no program built.
inline Device fresh_device(bool own_context = false) {
  const Device known = opencl_devices()[0];
  cl_device_id id = nullptr;
  clGetCommandQueueInfo(opencl::queue_of(known), CL_QUEUE_DEVICE, sizeof(cl_device_id),
                        static_cast<void*>(&id), nullptr);
  cl_context context =
      own_context ? clCreateContext(nullptr, 1, &id, nullptr, nullptr, nullptr) : opencl::context_of(known);
  const std::shared_ptr<std::remove_pointer_t<cl_command_queue>> queue(
      clCreateCommandQueue(context, id, 0, nullptr), clReleaseCommandQueue);
  if (own_context) clReleaseContext(context);
  return opencl::adopt(queue.get());
}

/// Sets an environment variable while it lives.
class Setting {
 public:
  Setting(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

inline std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder) {
  return {std::filesystem::directory_iterator(folder), {}};
}

/// For a shell's command line. AddressSanitizer wants to be loaded first.
inline std::string with_faulty_driver(const std::string& plan) {
  return "ASAN_OPTIONS=$ASAN_OPTIONS:verify_asan_link_order=0 LD_PRELOAD='" FLATNET_FAULTY_DRIVER
         "' FAULTY_DRIVER='" +
         plan + "'";
}

}  // namespace support
