#include "flatnet/trainer.hpp"

#include <fmt/core.h>

#include <cmath>

#include "core/note.hpp"
#include "run/training.hpp"

namespace flatnet {

class Trainer::Engine : public Training {
 public:
  using Training::Training;
};

Trainer::Trainer(Network network, const TrainOptions& options, const Device& device, TrainerState state)
    : engine_(std::make_unique<Engine>(std::move(network), options, device, std::move(state))) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

Progress Trainer::fit(const Dataset& data, const FitOptions& options) { return engine_->fit(data, options); }
Gradient Trainer::gradient(const Dataset& data) { return engine_->gradient(data); }
Tensor Trainer::forward(const Tensor& inputs, const Tensor& out) { return engine_->forward(inputs, out); }
void Trainer::backward(const Tensor& inputs, const Tensor& output_gradient, const Tensor& input_gradient) {
  engine_->backward(inputs, output_gradient, input_gradient);
}
void Trainer::step(const StepOptions& options) { engine_->step(options); }
Network Trainer::network() const { return engine_->network(); }
TrainerState Trainer::state() const { return engine_->state(); }
const std::vector<EpochRecord>& Trainer::history() const { return engine_->history(); }
const TrainOptions& Trainer::options() const { return engine_->options(); }
Device Trainer::device() const { return engine_->device(); }
std::string Trainer::plan() const { return engine_->plan(); }

void print_progress(const Progress& progress) {
  std::string validation;
  if (!std::isnan(progress.validation_loss))
    validation = fmt::format("  validation {:.5g}", progress.validation_loss);
  if (!std::isnan(progress.validation_accuracy))
    validation += fmt::format("  accuracy {:.4f}", progress.validation_accuracy);
  print_note("epoch {}/{}  loss {:.5g}{}  {:.1f} s\n", progress.epoch, progress.epochs, progress.loss,
             validation, progress.seconds);
}

}  // namespace flatnet
