// `flatnet evaluate` writes the values of formulas in a model's outputs and derivatives, at a file's points.
#include "device_option.hpp"
#include "internal.hpp"
#include "interrupt.hpp"
#include "outputs.hpp"
#include "point_file.hpp"
#include "predictions.hpp"

namespace flatnet::cli {

void evaluate(const Options& options) {
  if (options.writes_file()) check_output(Output::predictions, options.output, {options.data, options.model});
  const Network network = load_model(options.model, options);
  if (has_state_but_no_window(network.flat()))
    fail("the model has a state, but evaluate takes each point by itself; predict streams the rows");
  const Evaluator evaluator(network, device_of(options), options.schedule);
  PointFile file(options.data, options, network, options.formulas, {});
  // Interrupts are caught, so that the writer can remove its unfinished file.
  if (options.writes_file()) catch_interrupts(true);
  const PredictionFormat format(options, network);
  PredictionWriter writer(options, format);
  for (Tensor block = file.next(); block.defined(); block = file.next()) {
    if (caught_signal() != 0) fail<InterruptedError>("interrupted; nothing was written");
    std::string bytes;
    format.append(evaluator.evaluate(options.formulas, {block, file.names()}).to(Device::host()), bytes);
    writer.write(bytes);
  }
  writer.commit();
}

}  // namespace flatnet::cli
