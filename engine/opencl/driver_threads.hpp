#pragma once

#include <array>
#include <cstddef>

namespace flatnet::opencl {

/// The threads that this one starts while the object lives.
class DriverThreads {
 public:
  DriverThreads();
  DriverThreads(const DriverThreads&) = delete;
  DriverThreads& operator=(const DriverThreads&) = delete;
  ~DriverThreads();

  /// PoCL's often wake on one core, and share it for much of a short kernel. If there are just `count` of
  /// them, and this thread has as many cores, each gets a core of its own.
  void spread(std::size_t count) const;

 private:
  std::array<char, 16> own_name_{};
};

}  // namespace flatnet::opencl
