// Runs a stream on arrays of any layout, such as a Fortran section or one channel of interleaved audio.
#pragma once

#include <vector>

#include "flatnet/stream.hpp"
#include "flatnet/strided.hpp"

namespace flatnet {

/// Arrays in another layout than the stream's pass through a small buffer, some steps at a time. So `run`
/// allocates nothing, and keeps the stream's promise for real time.
class StridedStream {
 public:
  /// The stream must outlive this.
  explicit StridedStream(Stream& stream);

  /// The axes are the steps, the values and the streams. The arrays may be one and the same, or share a
  /// structure for each step. Any other overlap throws.
  void run(const Strided& inputs, const Strided& outputs);

 private:
  Stream& stream_;
  std::size_t block_steps_;
  std::vector<double> inputs_;
  std::vector<double> outputs_;
};

}  // namespace flatnet
