#include "progress_display.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "internal.hpp"

namespace flatnet::cli {

ProgressDisplay::ProgressDisplay(bool quiet)
    : quiet_(quiet), terminal_(platform::terminal_width().has_value()) {}

ProgressDisplay::~ProgressDisplay() {
  if (drawn_) std::fputc('\n', stderr);
}

void ProgressDisplay::show(const Progress& progress, bool last) {
  if (quiet_ || std::isnan(progress.loss)) return;
  if (!terminal_) {
    const bool due = progress.fraction == 1 && (last || progress.epoch % ceil_div(progress.epochs, 20) == 0);
    if (due && std::exchange(printed_epoch_, progress.epoch) != progress.epoch) {
      // The report says why the run stopped, once `solve` has judged its result.
      Progress figures = progress;
      figures.stop = Stop::running;
      print_progress(figures);
    }
    return;
  }
  if (!std::isnan(progress.validation_loss)) validation_loss_ = progress.validation_loss;
  if (drawn_ && !last && progress.seconds < drawn_at_ + 0.1) return;
  const std::string validation =
      std::isnan(validation_loss_) ? "" : fmt::format("  validation {:.5g}", validation_loss_);
  const std::string status = fmt::format("epoch {}/{}  loss {:.5g}{}  {:.1f} s", progress.epoch,
                                         progress.epochs, progress.loss, validation, progress.seconds);
  // A line that wraps cannot be redrawn.
  const std::size_t columns = platform::terminal_width().value_or(80) - 1;
  const std::size_t text = validation.empty() ? 44 : 66;
  const std::size_t width = std::clamp(columns, text + 10, text + 30) - text;
  const double done =
      (static_cast<double>(progress.epoch - 1) + progress.fraction) / static_cast<double>(progress.epochs);
  const std::string line = fmt::format(
      "[{:<{}}] {}", std::string(static_cast<std::size_t>(done * static_cast<double>(width)), '#'), width,
      status);
  print_note("\r{}\x1b[K", line.substr(0, columns));
  drawn_ = true;
  drawn_at_ = progress.seconds;
}

}  // namespace flatnet::cli
