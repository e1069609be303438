#pragma once

#include "flatnet/trainer.hpp"
#include "train/device_arrays.hpp"

namespace flatnet {

/// Sums over rows of the loss as trained on and in the targets' units.
struct LossSums {
  double trained = 0;
  double reported = 0;
};

/// The squared errors of targets such as 1e25 or 1e-22 are beyond float32. So a device reports the losses of
/// targets that are multiplied by this power of two.
double report_scale_for(const FlatNetwork& network, Loss loss);

/// The rows' losses, which stay on the device until they are asked for or fill their room.
class LossLog {
 public:
  /// With `in_float64` the host adds them up, for a line search that must tell close losses apart.
  LossLog(DeviceArrays& arrays, Ranks* ranks, double report_scale, bool in_float64);

  [[nodiscard]] std::size_t capacity() const { return rows_.columns; }
  /// How many times `prepare` could give so many places before it must wait for the device again.
  [[nodiscard]] std::size_t room_for(std::size_t count) const {
    return (held_ + count > capacity() ? capacity() : capacity() - held_) / count;
  }
  /// Gives a job its place for so many losses.
  void prepare(Job& job, std::size_t count);
  /// Notes the losses so far, before so many more are prepared. `rewind` forgets those.
  void mark(std::size_t count);
  void rewind();
  /// The trained loss since the last call, and the reported one since the epoch began. Waits for the device.
  LossSums take();
  /// The reported loss since the epoch began, as `begin_epoch` takes it back.
  [[nodiscard]] EpochPlace place();
  void begin_epoch(const EpochPlace& place);
  void clear();

 private:
  [[nodiscard]] double unit() const { return 1 / (report_scale_ * report_scale_); }
  void drain();

  DeviceArrays& arrays_;
  Ranks* ranks_;
  double report_scale_;
  bool on_host_;
  Matrix rows_;
  std::size_t held_ = 0;
  LossSums drained_;
  std::size_t marked_held_ = 0;
  LossSums marked_drained_;
};

}  // namespace flatnet
