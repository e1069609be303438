// The options that several commands share, and helpers that declare options. `--help` lists a command's
// options in the order in which they are added.
#pragma once

#include <CLI/CLI.hpp>

#include "commands.hpp"

namespace flatnet::cli {

/// Adds a command that calls `run` once its arguments have been parsed.
CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& help,
                      void (*run)(const Options&), Options& options);
// Each family of commands has a file of its own.
void add_training_commands(CLI::App& app, Options& options);
void add_model_commands(CLI::App& app, Options& options);
void add_device_commands(CLI::App& app, Options& options);

/// Returns a validator that accepts these names in upper or lower case.
CLI::IsMember one_of(std::span<const std::string_view> names);
/// Parses a number from `least` up. CLI11's own conversion would wrap -1 around, and read 010 as octal.
std::size_t whole_number(const std::string& option, const std::string& text, std::size_t least);

/// Adds an option that takes a whole number from `least` up.
template <class Target>
CLI::Option* add_count(CLI::App& app, const std::string& name, Target& target, std::size_t least,
                       const std::string& help) {
  const auto store = [&target, name, least](const std::string& text) {
    target = whole_number(name, text, least);
  };
  return app.add_option_function<std::string>(name, store, help)->type_name("N");
}

/// Adds an option that takes one of the names in `choices`, and stores the value that goes with the name.
template <class Target>
CLI::Option* add_choice(CLI::App& app, const std::string& name, Target& target,
                        const std::vector<std::pair<std::string_view, Target>>& choices,
                        const std::string& help) {
  std::vector<std::string_view> known(choices.size());
  std::ranges::transform(choices, known.begin(), [](const auto& choice) { return choice.first; });
  const auto store = [&target, choices](std::string_view text) {
    target = std::ranges::find(choices, text, &std::pair<std::string_view, Target>::first)->second;
  };
  return app.add_option_function<std::string>(name, store, help)->transform(one_of(known));
}

CLI::Option* add_model(CLI::App& app, Options& options);
CLI::Option* add_classes(CLI::App& app, Options& options);
std::vector<CLI::Option*> add_onnx_options(CLI::App& app, Options& options);
CLI::Option* add_batch(CLI::App& app, Options& options);
void add_json_flag(CLI::App& app, Options& options);
void add_precision(CLI::App& app, Options& options);
/// Adds `--device` and `--precision`.
void add_device(CLI::App& app, Options& options);
/// Adds those two, and the options that fill in a `Schedule`.
void add_device_options(CLI::App& app, Options& options);
/// Adds the options that say how a file of text is written.
void add_table_options(CLI::App& app, Options& options);
/// Adds the DATA argument, the options that pick its columns, and those of `add_table_options`.
void add_data_options(CLI::App& app, Options& options, bool with_targets);

}  // namespace flatnet::cli
