// Declares the commands that measure or test a device, and their options: `bench`, `tune` and `check`.
#include "arguments/shared_options.hpp"

namespace flatnet::cli {

void add_device_commands(CLI::App& app, Options& options) {
  CLI::App& timing = add_command(app, "bench", "Time a network on random rows", bench, options);
  CLI::App& tuning = add_command(
      app, "tune", "Search schedules for a network on a device, and remember the best", tune, options);
  for (CLI::App* each : {&timing, &tuning}) {
    auto* model = add_model(*each, options);
    auto* shape =
        each->add_option("--input-shape", options.input_shape, "The input of --layers: N, HxW or CxHxW")
            ->excludes(model);
    each->add_option("--layers", options.layers, "Time these layers in place of a model")->needs(shape);
    add_count(*each, "--rows", options.rows, 1, "Rows in a run");
    add_batch(*each, options);
  }
  timing.add_flag("--train", options.train, "Time training: Adam on mean squared error");
  timing.get_option("--batch")->needs("--train");
  add_device(tuning, options);
  tuning.add_flag("--forget", options.forget, "Go back to the default schedules");

  CLI::App& checking =
      add_command(app, "check", "Compare every device's answers with the host's in float64", check, options);
  add_model(checking, options);
  add_device(checking, options);
  add_count(checking, "--timeout", options.timeout, 1, "Seconds after which a silent device counts as hung");

  for (CLI::App* each : {&timing, &tuning, &checking}) {
    add_onnx_options(*each, options);
    if (each == &timing) add_device_options(*each, options);
    add_json_flag(*each, options);
  }
}

}  // namespace flatnet::cli
