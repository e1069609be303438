// `flatnet predict` writes a model's outputs for each row of a file.
#include "internal.hpp"
#include "interrupt.hpp"
#include "job.hpp"
#include "map_rows.hpp"
#include "model_runner.hpp"
#include "outputs.hpp"
#include "predictions.hpp"

namespace flatnet::cli {

void predict(const Options& given) {
  if (!given.writes_file()) note_if_alone_among_several(given);
  if (given.writes_file() && leads(given))
    check_output(Output::predictions, given.output, {given.data, given.model});
  ModelRunner model(given);
  const Options& options = model.options();
  const Evaluator* const jacobians = options.jacobian ? &model.evaluator("--jacobian") : nullptr;
  if (options.stream && !leads(given)) return;
  const Network& network = model.outline();
  const PredictionFormat format(options, network);
  RowMap map;
  map.work = [&](const Tensor& inputs, std::string& result) {
    format.append(jacobians != nullptr ? jacobians->jacobian(inputs) : model.run(inputs), result);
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
  model.check_columns(samples);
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
