#include "flatnet/trainer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "core/float_environment.hpp"
#include "core/names.hpp"
#include "core/note.hpp"
#include "train/callbacks.hpp"
#include "train/training_loop.hpp"

namespace flatnet {

class Trainer::Engine : public TrainingLoop {
 public:
  using TrainingLoop::TrainingLoop;
};

Trainer::Trainer(Network network, const TrainOptions& options, const Device& device, TrainerState state) {
  const DefaultVectorFloats floats;
  engine_ = std::make_unique<Engine>(std::move(network), options, device, std::move(state));
}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

Progress Trainer::fit(const Dataset& data, const FitOptions& options) {
  return fit_in_default_floats(options, [&](const FitOptions& own) { return engine_->fit(data, own); });
}
Gradient Trainer::gradient(const Dataset& data, const std::atomic<bool>* interrupt) {
  const DefaultVectorFloats floats;
  return engine_->gradient(data, interrupt);
}
Progress Trainer::fit(const std::vector<Term>& terms, const FitOptions& options) {
  return fit_in_default_floats(options, [&](const FitOptions& own) { return engine_->fit(terms, own); });
}
Gradient Trainer::gradient(const std::vector<Term>& terms, const std::atomic<bool>* interrupt) {
  const DefaultVectorFloats floats;
  return engine_->gradient(terms, interrupt);
}
Unknowns Trainer::unknowns() const {
  const DefaultVectorFloats floats;
  return engine_->unknowns();
}
Tensor Trainer::forward(const Tensor& inputs, const Tensor& out, const std::atomic<bool>* interrupt) {
  const DefaultVectorFloats floats;
  return engine_->forward(inputs, out, Interrupt(interrupt));
}
void Trainer::backward(const Tensor& inputs, const Tensor& output_gradient, const Tensor& input_gradient,
                       const std::atomic<bool>* interrupt) {
  const DefaultVectorFloats floats;
  engine_->backward(inputs, output_gradient, input_gradient, Interrupt(interrupt));
}
void Trainer::step(const StepOptions& options) {
  const DefaultVectorFloats floats;
  engine_->step(options);
}
Network Trainer::network() const {
  const DefaultVectorFloats floats;
  return engine_->network();
}
TrainerState Trainer::state() const {
  const DefaultVectorFloats floats;
  return engine_->state();
}
const std::vector<EpochRecord>& Trainer::history() const { return engine_->history(); }
const TrainOptions& Trainer::options() const { return engine_->options(); }
Device Trainer::device() const {
  const DefaultVectorFloats floats;
  return engine_->device();
}
std::string Trainer::plan() const {
  const DefaultVectorFloats floats;
  return describe(engine_->plan());
}
std::string Trainer::source() const {
  const DefaultVectorFloats floats;
  return device().backend()->source(engine_->plan());
}
void Trainer::set_labels(Labels labels) { engine_->set_labels(std::move(labels)); }

void print_progress(const Progress& progress) {
  std::string validation;
  if (!std::isnan(progress.validation_loss))
    validation = fmt::format("  validation {:.5g}", progress.validation_loss);
  if (!std::isnan(progress.validation_accuracy))
    validation += fmt::format("  accuracy {:.4f}", progress.validation_accuracy);
  if (progress.term_losses.size() > 1)
    validation += fmt::format("  terms {:.3g}", fmt::join(progress.term_losses, " "));
  const std::string stop =
      progress.stop == Stop::running ? "" : fmt::format("  {}", names::of(names::stops, progress.stop));
  print_note("epoch {}/{}  loss {:.5g}{}  {:.1f} s{}\n", progress.epoch, progress.epochs, progress.loss,
             validation, progress.seconds, stop);
}

}  // namespace flatnet
