// Queries and limits the number of threads that work on the host uses.
#pragma once

#include <cstddef>

#include "flatnet/export.h"

namespace flatnet {

/// How many threads, itself included, this thread's next call on the host may use.
FLATNET_API std::size_t thread_count();

/// While it lives, this thread's work on the host uses at most `most` threads. The results do not change.
class FLATNET_API ThreadLimit {
 public:
  /// Throws if `most` is 0. Within another limit, the lower of the two applies.
  explicit ThreadLimit(std::size_t most);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

 private:
  std::size_t outer_;
};

}  // namespace flatnet
