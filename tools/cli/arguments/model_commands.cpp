// Declares the commands that use a saved model, and their options: `evaluate`, `predict`, `score`, `convert`
// and `inspect`.
#include "arguments/shared_options.hpp"

namespace flatnet::cli {
namespace {

void add_evaluate_options(CLI::App& app, Options& options) {
  app.add_option("DATA", options.data, "A file of points, or - for standard input")->required();
  app.add_option("FORMULA", options.formulas, "Such as 'd(u,x,x) + d(u,y,y)'")->required();
  app.add_option("-o,--output", options.output, "The file to write, in place of standard output");
  app.add_flag("--raw", options.raw, "Only the numbers");
  app.add_option("--ignore", options.ignore, "Columns to leave out, such as one with an output's name");
  add_table_options(app, options);
}

void add_step_names(CLI::App& app, Options& options) {
  app.add_option("--step-names", options.step_names,
                 "Names for the values of a sequence model's step, in order");
}

void add_stream_options(CLI::App& app, Options& options) {
  add_step_names(app, options);
  app.add_flag(
      "--stream", options.stream,
      "Take the rows as the steps of one sequence; the default for a model with a state and no window");
}

void add_predict_options(CLI::App& app, Options& options) {
  add_data_options(app, options, false);
  add_stream_options(app, options);
  app.add_option("-o,--output", options.output, "The file to write, in place of standard output");
  app.add_flag("--raw", options.raw, "Only the output numbers");
  app.add_option("--keep", options.keep, "Columns to write before the outputs, such as an id");
  app.add_flag("--jacobian", options.jacobian, "Each output's derivative by each input");
  add_classes(app, options);
}

void add_score_options(CLI::App& app, Options& options) {
  add_data_options(app, options, true);
  add_stream_options(app, options);
  app.add_flag("--importance", options.importance,
               "How much worse the score gets when each column is permuted");
  add_count(app, "--seed", options.training.seed, 0, "Seeds the sample and the permutations")
      ->needs("--importance");
  app.add_option("--step-weights", options.step_weights,
                 "A file of [rows, steps] that is 0 for each step that does not count")
      ->excludes("--importance");
  add_classes(app, options);
}

void add_convert_options(CLI::App& app, Options& options) {
  app.add_option("OUT", options.output, "The file to write; its extension picks the format")->required();
  add_precision(app, options);
  add_step_names(app, options);
  add_classes(app, options);
}

void add_inspect_options(CLI::App& app, Options& options) {
  app.add_flag("--plan", options.plan, "Show the stages, fusions, placement, memory and launches");
  add_batch(app, options);
  app.add_flag("--graph", options.graph, "Show the graph of primitives that the plan is made from");
  app.add_flag("--source", options.source, "Show the generated OpenCL C");
  app.add_flag("--train", options.train, "With --plan, --graph or --source: those for training");
}

}  // namespace

void add_model_commands(CLI::App& app, Options& options) {
  const auto add = [&](const char* name, const char* help, auto run, auto add_own_options) {
    CLI::App& command = add_command(app, name, help, run, options);
    add_model(command, options)->required();
    add_own_options(command, options);
    add_onnx_options(command, options);
    if (run != convert) add_device_options(command, options);
    if (run == score || run == inspect) add_json_flag(command, options);
  };
  add("evaluate", "Write formulas in a model's outputs and derivatives as CSV or .npy", evaluate,
      add_evaluate_options);
  add("predict", "Write a model's outputs as CSV or .npy", predict, add_predict_options);
  add("score", "Measure a model's error and accuracy", score, add_score_options);
  add("convert", "Write a model in another format or precision", convert, add_convert_options);
  add("inspect", "Show a model's layers, plan or OpenCL source", inspect, add_inspect_options);
}

}  // namespace flatnet::cli
