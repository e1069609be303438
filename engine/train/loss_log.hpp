// Collects each row's loss during an epoch. Reading a loss would wait for the device, so the losses stay
// there until their sum is needed or their buffer is full.
#pragma once

#include "flatnet/trainer.hpp"
#include "train/device_arrays.hpp"

namespace flatnet {

/// Sums of the rows' losses. `trained` is what training minimises, and `reported` is in the targets' units.
struct LossSums {
  double trained = 0;
  double reported = 0;
};

/// Returns a power of two by which a device multiplies the targets' units when it reports a loss. Without it,
/// the squared errors of targets such as 1e25 or 1e-22 would be beyond float32.
double report_scale_for(const FlatNetwork& network, Loss loss);

class LossLog {
 public:
  /// With `in_float64` the host sums the losses, because a line search must tell close losses apart.
  LossLog(DeviceArrays& arrays, Ranks* ranks, double report_scale, bool in_float64);

  [[nodiscard]] std::size_t capacity() const { return rows_.columns; }
  /// Returns how many more groups of `count` losses fit before the log must wait for the device.
  [[nodiscard]] std::size_t capacity_for(std::size_t count) const {
    return (pending_ + count > capacity() ? capacity() : capacity() - pending_) / count;
  }
  /// Gives the job the memory for `count` losses.
  void prepare(Job& job, std::size_t count);
  /// Marks the losses so far, before `count` more are prepared. `rewind` forgets the losses after the mark.
  void mark(std::size_t count);
  void rewind();
  /// Returns the trained loss since the last call, and the reported loss since the epoch began. It waits for
  /// the device, and sums over the ranks.
  LossSums take();
  /// Returns the reported loss since the epoch began, in the form from which `begin_epoch` restores it.
  [[nodiscard]] EpochPlace place();
  void begin_epoch(const EpochPlace& place);
  void clear();

 private:
  [[nodiscard]] double unit() const { return 1 / (report_scale_ * report_scale_); }
  /// Adds the pending losses to `drained_`, which frees their memory on the device.
  void drain();

  DeviceArrays& arrays_;
  Ranks* ranks_;
  double report_scale_;
  bool on_host_;
  Matrix rows_;
  std::size_t pending_ = 0;
  LossSums drained_;
  std::size_t marked_pending_ = 0;
  LossSums marked_drained_;
};

}  // namespace flatnet
