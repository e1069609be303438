// Shows a training's progress: on a terminal as a bar that redraws itself, and elsewhere as a line for each
// of about twenty epochs.
#pragma once

#include "flatnet/trainer.hpp"

namespace flatnet::cli {

class ProgressDisplay {
 public:
  explicit ProgressDisplay(bool quiet);
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay();

  /// The `last` progress is always shown.
  void show(const Progress& progress, bool last);

 private:
  bool quiet_;
  bool terminal_;
  bool drawn_ = false;
  double drawn_at_ = 0;
  std::size_t printed_epoch_ = 0;
  double validation_loss_ = unmeasured;
};

}  // namespace flatnet::cli
