#include "arguments/command_line.hpp"

#include <sstream>

#include "arguments/shared_options.hpp"
#include "job.hpp"

namespace flatnet::cli {

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& help,
                      void (*run)(const Options&), Options& options) {
  return *app.add_subcommand(name, help)->callback([&options, run, name] {
    if (is_for_every_rank(name) || leads(options)) run(options);
  });
}

std::optional<int> parse_and_run(int argc, char** argv, Options& options) {
  CLI::App app("Trains and evaluates small neural networks on OpenCL devices and the host.", "flatnet");
  app.set_version_flag("--version", "flatnet " FLATNET_VERSION);
  app.require_subcommand(0, 1);
  add_json_flag(add_command(app, "devices", "List the host and the OpenCL devices", devices, options),
                options);
  add_training_commands(app, options);
  add_model_commands(app, options);
  add_device_commands(app, options);
  if (argc > 1 && argv[1][0] != '-' &&
      app.get_subcommands([&](const CLI::App* each) { return each->check_name(argv[1]); }).empty()) {
    fail<UsageError>("there is no command {}; 'flatnet --help' lists them", quote(argv[1]));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    std::ostringstream unseen;
    return (leads(options) ? app.exit(error) : app.exit(error, unseen, unseen)) == 0 ? 0 : 2;
  }
  if (app.get_subcommands().empty()) {
    if (leads(options)) std::fputs(app.help().c_str(), stderr);
    return 2;
  }
  return std::nullopt;
}

}  // namespace flatnet::cli
