#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <functional>

#include "support/support.hpp"

namespace support {

/// The child's status is 0 if `work` gives true. It ends without a test framework's or a driver's exit
/// handlers, and a hang ends it too.
inline pid_t forked(const std::function<bool()>& work) {
  std::fflush(nullptr);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child != 0) return child;
  alarm(120);
  try {
    _exit(work() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

inline int status_of_child(pid_t child) {
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

}  // namespace support
