#include "core/fail.hpp"
#include "encoding.hpp"
#include "interrupt.hpp"
#include "predictions.hpp"

namespace flatnet::cli {

void predict(const Options& options) {
  const Device device = Device::named(options.device);
  const bool to_file = !options.output.empty() && options.output != "-";
  if (to_file) check_output(options.output, {options.data, options.model});
  const Evaluator evaluator(load_model(options.model, options), device, options.schedule);
  const Network& network = evaluator.network();
  Samples samples(options, network, Use::predict);
  const Encoding encoding(samples, network);

  // The writer must get to remove its unfinished file.
  if (to_file) catch_interrupts(true);
  const auto check_interrupt = [] {
    if (caught_signal() != 0) fail<Interrupted>("interrupted; nothing was written");
  };
  const std::size_t width = network.outputs() * (options.jacobian ? network.inputs() : 1);
  PredictionWriter writer(options, network, width);
  while (const std::optional<SampleBlock> block = samples.next(network.inputs() + width)) {
    check_interrupt();
    const Tensor inputs = encoding.inputs(*block, false);
    writer.write(options.jacobian ? evaluator.jacobian(inputs) : evaluator.run(inputs));
  }
  check_interrupt();
  writer.commit();
}

}  // namespace flatnet::cli
