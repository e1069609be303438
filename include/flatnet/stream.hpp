// Runs a causal network on steps as they come, with its state carried from one call to the next.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "flatnet/export.h"
#include "flatnet/network.hpp"

namespace flatnet {

struct StreamOptions {
  std::size_t count = 1;  ///< Independent streams that run side by side.
  Device device{};        ///< `auto` takes the host.
  /// Treats numbers below about 1e-38 as 0, since a state that decays that far can slow a processor down. It
  /// needs one stream on the host.
  bool flush_denormals = false;
};

/// Gives the answers that the network gives on a window, in blocks of any length and for any number of steps.
/// After `last`, each step's outputs are those of a window that ends there. For a network without a sequence
/// as its input, each row is a step. It is for one thread at a time.
///
/// One stream on the host is safe in real time: once it is made, `run`, `reset` and `take_state` make no
/// allocation, lock or system call, unless they throw.
class FLATNET_API Stream {
 public:
  /// Throws an error that names a layer if that layer looks ahead, or over the whole window.
  explicit Stream(const Network& network, const StreamOptions& options = {});
  Stream(Stream&&) noexcept;
  Stream& operator=(Stream&&) noexcept;
  ~Stream();

  /// Both arrays are [stream][step][value], of either precision. They may be one array if a step has as many
  /// outputs as inputs, and otherwise must not overlap.
  void run(std::span<const float> inputs, std::span<float> outputs);
  void run(std::span<const double> inputs, std::span<double> outputs);

  /// Goes back to the start of a sequence, in all the streams or in one.
  void reset();
  void reset(std::size_t stream);
  /// Each stream's `state_size()` values in turn. They are those of the `state` and `delay` layers in order,
  /// each with its oldest step first.
  [[nodiscard]] std::vector<double> state() const;
  void set_state(std::span<const double> state);
  /// Copies the state of a stream whose network has the same states and delays. New weights can so take over
  /// without a jump.
  void take_state(const Stream& other);

  [[nodiscard]] std::size_t count() const;
  /// The values in one step.
  [[nodiscard]] std::size_t inputs() const;
  [[nodiscard]] std::size_t outputs() const;
  [[nodiscard]] std::size_t state_size() const;

 private:
  class Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace flatnet
