// `flatnet predict` writes a model's outputs for each row of a file.
#include "device_option.hpp"
#include "internal.hpp"
#include "interrupt.hpp"
#include "job.hpp"
#include "map_rows.hpp"
#include "outputs.hpp"
#include "predictions.hpp"

namespace flatnet::cli {

void predict(const Options& options) {
  const DeviceShares devices = devices_of(options);
  if (!options.writes_file()) note_if_alone_among_several(options);
  if (options.writes_file() && leads(options))
    check_output(Output::predictions, options.output, {options.data, options.model});
  const Evaluator evaluator = evaluator_for(shared_model(options), devices, options);
  const Network& network = evaluator.outline();
  const PredictionFormat format(options, network);
  RowMap map;
  map.work = [&](const Tensor& inputs, std::string& result) {
    format.append(options.jacobian ? evaluator.jacobian(inputs) : evaluator.run(inputs), result);
  };
  // Interrupts are caught, so that the writer can remove its unfinished file.
  const auto stop_in_good_order = [&] {
    if (!options.writes_file()) return;
    const std::atomic<bool>& interrupted = catch_interrupts(true);
    if (options.ranks) options.ranks->give_up_when(&interrupted);
  };
  if (!leads(options)) {
    stop_in_good_order();
    return map_rows(map, network, options.ranks.get());
  }

  Samples samples(options, network, Use::predict);
  DatasetEncoder encoder(samples, network, options.strict);
  const Columns kept = samples.data().listed(options.keep, "--keep");
  stop_in_good_order();
  PredictionWriter writer(options, format, samples.data().names_of(kept));
  std::optional<SampleBlock> block;
  map.next = [&] {
    block.reset();
    block = samples.next(network.inputs() + format.width());
    if (caught_signal() != 0) fail<InterruptedError>("interrupted; nothing was written");
    return block ? encoder.inputs(*block, false) : Tensor();
  };
  map.take = [&](std::string_view result, Range rows) {
    writer.write(kept.empty() || !block ? result : format.after_cells(result, block->data, rows, kept));
  };
  map_rows(map, network, options.ranks.get());
  writer.commit();
  encoder.note_surprises(options.on_note);
}

}  // namespace flatnet::cli
