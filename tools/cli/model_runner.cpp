#include "model_runner.hpp"

#include "device_option.hpp"
#include "job.hpp"

namespace flatnet::cli {

ModelRunner::ModelRunner(const Options& options) : options_(options) {
  const DeviceShares devices = devices_of(options);
  Network network = shared_model(options);
  options_.stream |= has_state_but_no_window(network.flat());
  if (!options_.stream) {
    evaluator_.emplace(evaluator_for(std::move(network), devices, options));
    return;
  }
  if (devices.devices().size() > 1)
    fail<UsageError>("a stream takes its steps in turn, so it needs one device");
  if (options.schedule != Schedule{})
    fail<UsageError>("--path, --style and --products do not apply to a stream");
  stream_.emplace(network, StreamOptions{.device = devices.devices()[0]});
  step_.emplace(with_one_step(network));
  has_only_window_names_ = names_whole_window(network);
  options_.ranks = nullptr;
}

const Network& ModelRunner::outline() const { return step_ ? *step_ : evaluator("").outline(); }

const Evaluator& ModelRunner::evaluator(const char* option) const {
  if (!evaluator_)
    fail<UsageError>("{} needs independent rows, but these rows are the steps of a stream", option);
  return *evaluator_;
}

void ModelRunner::check_columns(const Samples& samples) const {
  if (!has_only_window_names_ || !samples.data().has_header()) return;
  fail(
      "the model's input names are those of a whole window, so they do not tell which column of {} is which; "
      "name a step's values with --step-names, in the model's order",
      samples.data().name());
}

Tensor ModelRunner::run(const Tensor& inputs) {
  if (!stream_) return evaluator("").run(inputs);
  Tensor outputs = Tensor::uninitialized({inputs.rows(), stream_->outputs()}, outline().precision());
  Stream& stream = *stream_;
  with_real(outputs.type(), [&]<class T>(T) {
    const std::vector<T> steps = inputs.dense().to_vector<T>();
    stream.run(std::span(steps), std::span(outputs.matrix().row<T>(), outputs.size()));
  });
  return outputs;
}

}  // namespace flatnet::cli
