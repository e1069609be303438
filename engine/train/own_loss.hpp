// Training on a loss that the caller computes. These functions are `Trainer`'s `forward`, `backward`,
// `step` and `minimize`, which flatnet/trainer.hpp describes.
#pragma once

#include "train/plan_keeper.hpp"

namespace flatnet::own_loss {

/// The arguments of a backward pass, after their checks. The inputs and the deltas are in the network's
/// precision, and are copies if writing the inputs' gradient would change them.
struct BackwardRows {
  BackwardRows(const char* operation, const Network& network, const Tensor& given_inputs,
               const Tensor& output_gradient, const Tensor& input_gradient);
  [[nodiscard]] Job job(std::uint32_t dropout_key) const;

  Tensor inputs;
  Tensor deltas;
  Matrix derivatives;  ///< Receives the inputs' gradient. It is empty if that is not wanted.
};

Tensor forward(const TrainingRun& run, PlanKeeper& plans, const Tensor& inputs, Tensor out,
               Interrupt interrupt);
void backward(TrainingRun& run, PlanKeeper& plans, const BackwardRows& rows, Interrupt interrupt);
void step(TrainingRun& run, PlanKeeper& plans, const StepOptions& options);
Progress minimize(TrainingRun& run, PlanKeeper& plans, const std::function<double()>& loss,
                  const FitOptions& fit);

}  // namespace flatnet::own_loss
