// `Trainer`: sets the floating-point environment for each public call, and hands the call to the part that
// does it. training_run.hpp names the parts.
#include "flatnet/trainer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "core/float_environment.hpp"
#include "core/names.hpp"
#include "core/note.hpp"
#include "train/fitter.hpp"
#include "train/own_loss.hpp"

namespace flatnet {

class Trainer::Engine {
 public:
  Engine(TrainingRun start, const Device& device) : run(std::move(start)), plans(run, device) {}

  TrainingRun run;
  PlanKeeper plans;
  Fitter fitter{run, plans};
};

Trainer::Trainer(Network network, const TrainOptions& options, const Device& device, TrainerState state) {
  const DefaultVectorFloats floats;
  engine_ = std::make_unique<Engine>(TrainingRun(std::move(network), options, std::move(state)), device);
}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

Progress Trainer::fit(const Dataset& data, const FitOptions& options) {
  return fit_in_default_floats(options,
                               [&](const FitOptions& own) { return engine_->fitter.fit(data, own); });
}
Gradient Trainer::gradient(const Dataset& data, const std::atomic<bool>* interrupt) {
  const DefaultVectorFloats floats;
  return engine_->fitter.gradient(data, interrupt);
}
Progress Trainer::fit(const std::vector<Term>& terms, const FitOptions& options) {
  return fit_in_default_floats(options,
                               [&](const FitOptions& own) { return engine_->fitter.fit(terms, own); });
}
Gradient Trainer::gradient(const std::vector<Term>& terms, const std::atomic<bool>* interrupt) {
  const DefaultVectorFloats floats;
  return engine_->fitter.gradient(terms, interrupt);
}
Unknowns Trainer::unknowns() const { return network().unknowns(); }
Tensor Trainer::forward(const Tensor& inputs, const Tensor& out, const std::atomic<bool>* interrupt) {
  const DefaultVectorFloats floats;
  return own_loss::forward(engine_->run, engine_->plans, inputs, out, Interrupt(interrupt));
}
void Trainer::backward(const Tensor& inputs, const Tensor& output_gradient, const Tensor& input_gradient,
                       const std::atomic<bool>* interrupt) {
  const DefaultVectorFloats floats;
  const own_loss::BackwardRows rows("backward", engine_->run.network, inputs, output_gradient,
                                    input_gradient);
  own_loss::backward(engine_->run, engine_->plans, rows, Interrupt(interrupt));
}
void Trainer::step(const StepOptions& options) {
  const DefaultVectorFloats floats;
  together(engine_->run.options, [&] { own_loss::step(engine_->run, engine_->plans, options); });
}
Progress Trainer::minimize(const std::function<double()>& loss, const FitOptions& options) {
  DefaultFloats floats;
  const auto relayed_loss = [&] { return floats.as_caller(loss); };
  FitOptions own = options;
  own.on_epoch = [&](const Progress& progress) {
    return floats.as_caller([&] { return options.on_epoch(progress); });
  };
  return together(engine_->run.options,
                  [&] { return own_loss::minimize(engine_->run, engine_->plans, relayed_loss, own); });
}
Network Trainer::network() const {
  const DefaultVectorFloats floats;
  return engine_->plans.network();
}
TrainerState Trainer::state() const {
  const DefaultVectorFloats floats;
  return engine_->plans.state();
}
const std::vector<EpochRecord>& Trainer::history() const { return engine_->run.state.history; }
const TrainOptions& Trainer::options() const { return engine_->run.options; }
Device Trainer::device() const {
  const DefaultVectorFloats floats;
  return engine_->plans.device();
}
std::string Trainer::plan() const {
  const DefaultVectorFloats floats;
  return describe(engine_->plans.plan());
}
std::string Trainer::source() const {
  const DefaultVectorFloats floats;
  return device().backend()->source(engine_->plans.plan());
}
void Trainer::set_labels(Labels labels) { engine_->run.network.set_labels(std::move(labels)); }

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
