#include "arguments/shared_options.hpp"

#include "internal.hpp"

namespace flatnet::cli {

CLI::IsMember one_of(std::span<const std::string_view> names) {
  return CLI::IsMember(std::vector<std::string>(names.begin(), names.end()), CLI::ignore_case);
}

std::size_t whole_number(const std::string& option, const std::string& text, std::size_t least) {
  const auto value = plain_number<std::size_t>(text);
  if (!value || *value < least) {
    throw CLI::ValidationError(option,
                               fmt::format("{} is not a whole number from {} up", quote(text), least));
  }
  return *value;
}

CLI::Option* add_model(CLI::App& app, Options& options) {
  return app.add_option("MODEL", options.model, "A .flatnet, .onnx or .eg file");
}

CLI::Option* add_classes(CLI::App& app, Options& options) {
  return app.add_option("--classes", options.classes,
                        "Names for the model's classes, in the order of its outputs");
}

std::vector<CLI::Option*> add_onnx_options(CLI::App& app, Options& options) {
  // Each of these options is NAME=ITEM,ITEM..., and may be given once for each name.
  const auto add = [&](const std::string& option, const char* form, const char* help, auto& map, auto read) {
    const auto store = [=, &map](const std::vector<std::string>& texts) {
      for (const std::string& text : texts) {
        const std::size_t equals = text.find('=');
        if (equals == std::string::npos) fail<UsageError>("{} needs {}, not {}", option, form, quote(text));
        if (!map.emplace(text.substr(0, equals), read(text.substr(equals + 1))).second)
          fail<UsageError>("{} has {} twice", option, quote(text.substr(0, equals)));
      }
    };
    return app.add_option_function<std::vector<std::string>>(option, store, help)
        ->type_name(form)
        ->allow_extra_args(false);
  };
  const auto sizes = [](const std::string& text) {
    std::vector<std::size_t> all;
    for (const std::string& item : CLI::detail::split(text, ','))
      all.push_back(whole_number("--shape", item, 1));
    return all;
  };
  const auto numbers = [](const std::string& text) {
    std::vector<double> all;
    for (const std::string& item : CLI::detail::split(text, ',')) {
      const auto value = plain_number<double>(item);
      if (!value) fail<UsageError>("--constant needs numbers, not {}", quote(item));
      all.push_back(*value);
    }
    return all;
  };
  LoadOptions& loading = options.loading;
  return {
      app.add_option("--outputs", loading.outputs, "Those to keep of an ONNX model's outputs")
          ->delimiter(',')
          ->allow_extra_args(false),
      add("--state", "IN=OUT", "Feed an ONNX model's output back to an input at each step", loading.state,
          [](const std::string& name) { return name; }),
      add("--shape", "IN=N,...", "The shape of an ONNX input with open sizes, without the rows",
          loading.shapes, sizes),
      add("--constant", "IN=X,...", "A fixed value for an ONNX model's input", loading.constants, numbers)};
}

void add_json_flag(CLI::App& app, Options& options) {
  app.add_flag("--json", options.json, "Report as JSON");
}

CLI::Option* add_batch(CLI::App& app, Options& options) {
  const auto store = [&](const std::string& text) {
    options.given.batch = true;
    options.training.batch = text == "full" ? full_batch : whole_number("--batch", text, 1);
  };
  return app.add_option_function<std::string>("--batch", store, "Rows in a training step")
      ->type_name("N|full");
}

void add_precision(CLI::App& app, Options& options) {
  add_choice(app, "--precision", options.precision, {{"f32", DType::f32}, {"f64", DType::f64}},
             "The element type; by default a model's own, or f32");
}

void add_device(CLI::App& app, Options& options) {
  app.add_option("--device", options.device,
                 "auto, host, gpu, opencl, an id from 'flatnet devices', or a list such as a,b or a=3,b=1")
      ->envname("FLATNET_DEVICE");
  add_precision(app, options);
}

void add_device_options(CLI::App& app, Options& options) {
  add_device(app, options);
  add_choice(
      app, "--path", options.schedule.path,
      {{"auto", Path::automatic}, {"fused", Path::fused}, {"layered", Path::layered}, {"table", Path::table}},
      "How the layers are run");
  add_choice(app, "--style", options.schedule.style,
             {{"auto", Style::automatic}, {"cpu", Style::cpu}, {"gpu", Style::gpu}},
             "Which schedule OpenCL kernels use");
  add_choice(
      app, "--products", options.schedule.products,
      {{"auto", Products::automatic}, {"generated", Products::generated}, {"clblast", Products::clblast}},
      "What multiplies matrices on OpenCL's layered path");
}

void add_table_options(CLI::App& app, Options& options) {
  app.add_flag_function(
      "--header,!--no-header", [&](std::int64_t count) { options.format.header = count > 0; },
      "Whether the table starts with column names");
  add_choice(app, "--delimiter", options.format.delimiter,
             {{",", ','}, {";", ';'}, {"|", '|'}, {"tab", '\t'}, {"space", ' '}}, "The table's delimiter");
  add_choice(app, "--decimal", options.format.decimal, {{".", '.'}, {",", ','}}, "The table's decimal mark");
  add_choice(app, "--first-index", options.first_index, {{"0", 0}, {"1", 1}},
             "What an svmlight file calls its first input");
  app.add_option("--encoding", options.format.encoding,
                 "The table's encoding, such as cp1252; by default UTF-8");
  app.add_option("--date-format", options.format.date_format,
                 "For dates that leave it open: dmy, mdy, ymd, or a pattern such as %d.%m.%Y");
  app.add_flag("--skip-empty-rows", options.format.skip_empty_rows,
               "Leave out rows in which every cell is empty");
}

void add_data_options(CLI::App& app, Options& options, bool with_targets) {
  app.add_option("DATA", options.data,
                 "A CSV, TSV, .npy, .egb or IDX file, gzipped or not, or - for standard input")
      ->required();
  if (with_targets) {
    app.add_option("--labels", options.labels, "A file with the targets of each row");
    app.add_option("--target", options.target,
                   "Target columns: names, numbers from 1, or ranges such as 5-7");
  }
  app.add_option("--ignore", options.ignore, "Columns to leave out, listed like --target");
  app.add_flag("--strict", options.strict,
               "Refuse missing values, ids and new categories, in place of dealing with them");
  add_table_options(app, options);
}

}  // namespace flatnet::cli
