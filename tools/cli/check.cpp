// `flatnet check` compares each device's results with the host's. Only child processes compute or touch a
// driver, so a driver that crashes or hangs can be reported.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "check_trials.hpp"
#include "commands.hpp"
#include "device_option.hpp"
#include "internal.hpp"
#include "report.hpp"

namespace flatnet::cli {
namespace {

using platform::ChildOutcome;
using platform::SendLine;

using nlohmann::ordered_json;

/// From the mildest to the gravest.
constexpr std::array<std::string_view, 6> check_verdicts{"skipped", "ok",      "failed",
                                                         "hung",    "crashed", "wrong"};

auto gravity(const ordered_json& row) {
  return std::ranges::find(check_verdicts, row.at("verdict").get<std::string>()) - check_verdicts.begin();
}

bool is_bad(const ordered_json& row) { return row.at("verdict") != "ok" && row.at("verdict") != "skipped"; }

/// A driver's texts need not be UTF-8.
std::string dumped(const ordered_json& value) {
  return value.dump(-1, ' ', false, ordered_json::error_handler_t::replace);
}

ordered_json trial_row(const std::string& name, std::string_view verdict, const std::string& cause) {
  return {{"name", name},         {"verdict", verdict}, {"outputs", nullptr},
          {"gradients", nullptr}, {"limit", nullptr},   {"cause", cause}};
}

ordered_json abrupt_row(const std::string& name, const ChildOutcome& outcome) {
  return trial_row(name, outcome.end == ChildOutcome::End::hung ? "hung" : "crashed", outcome.cause);
}

class Checker {
 public:
  explicit Checker(const Options& options)
      : options_(options),
        trials_(options.model.empty() ? built_in_trials(options.precision)
                                      : std::vector{model_trial(load_model(options.model, options))}) {}

  ordered_json run() {
    if (options_.device != "auto") {
      check_listed({});
      return devices_;
    }
    check_device({{"id", "host"}, {"name", "flatnet's own kernels"}, {"driver", ""}}, {});
    if (check_listed({})) return devices_;
    // One broken driver takes the whole list with it, so each is loaded alone.
    const char* const given = std::getenv("OCL_ICD_VENDORS");
    std::error_code no_folder;
    std::vector<std::string> files;
    for (const auto& entry :
         std::filesystem::directory_iterator(given != nullptr ? given : "/etc/OpenCL/vendors", no_folder)) {
      if (entry.path().extension() == ".icd") files.push_back(std::filesystem::absolute(entry.path()));
    }
    std::ranges::sort(files);
    for (const std::string& file : files) check_listed(file);
    return devices_;
  }

 private:
  /// Runs `work` in a child process. If `file` names a driver's .icd file, the child loads no other driver.
  ChildOutcome in_child(const std::string& file, const std::function<void(const SendLine&)>& work) const {
    const auto with_driver = [&](const SendLine& send) {
      if (!file.empty()) platform::set_variable("OCL_ICD_VENDORS", file, true);
      work(send);
    };
    return platform::run_in_child(with_driver,
                                  std::chrono::seconds(std::min<std::size_t>(options_.timeout, INT32_MAX)));
  }

  void list_devices(const SendLine& send) const {
    try {
      const bool all = options_.device == "auto";
      for (const Device& device : all ? Device::all() : std::vector(devices_of(options_).devices())) {
        const DeviceInfo& info = device.info();
        if (!all || info.kind != DeviceKind::host)
          send(dumped({{"id", info.id}, {"name", info.name}, {"driver", info.driver}}));
      }
    } catch (const std::exception& error) {
      send(dumped(error.what()));
    }
  }

  /// Lists the devices in a child, and checks each. Returns false if they could not even be listed.
  bool check_listed(const std::string& file) {
    const ChildOutcome listing = in_child(file, [&](const SendLine& send) { list_devices(send); });
    if (listing.end != ChildOutcome::End::finished) {
      add({{"id", "opencl"}, {"name", file.empty() ? "all drivers together" : "one driver"}, {"driver", ""}},
          file, {abrupt_row("listing the devices", listing)});
      return false;
    }
    for (const std::string& line : listing.lines) {
      const ordered_json device = ordered_json::parse(line);
      if (device.is_string()) throw Error(device.get<std::string>());
      check_device(device, file);
    }
    return true;
  }

  [[nodiscard]] ordered_json run_trial(const Trial& trial, const std::string& id) const try {
    const Device device = Device::named(id);
    const bool is_large = trial.kind == Trial::Kind::large;
    if (id == "host" && (trial.schedule.path == Path::table || trial.schedule.style == Style::gpu ||
                         trial.schedule.products == Products::clblast))
      return trial_row(trial.name, "skipped", "only for OpenCL");
    if (is_large && device.info().kind == DeviceKind::simulator)
      return trial_row(trial.name, "skipped", "too large for a simulator");
    // If the user has named the device and asked for float64, its lack is a failure.
    const bool optional =
        options_.device == "auto" || (trial.kind != Trial::Kind::users && !options_.precision);
    if (trial.type == DType::f64 && !device.info().float64 && optional)
      return trial_row(trial.name, "skipped", "it has no float64");
    const TrialDifferences found = measure_trial(trial, device);
    const double worst = std::max(found.outputs, found.gradients).value_or(0);
    ordered_json row = trial_row(trial.name, worst <= found.limit ? "ok" : "wrong",
                                 std::isinf(worst) ? "NaN or infinity in one result only" : "");
    if (found.outputs) row["outputs"] = *found.outputs;
    if (found.gradients) row["gradients"] = *found.gradients;
    row["limit"] = found.limit;
    return row;
  } catch (const std::exception& error) {
    return trial_row(trial.name, "failed", error.what());
  }

  void check_device(const ordered_json& device, const std::string& file) {
    const ChildOutcome outcome = in_child(file, [&](const SendLine& send) {
      for (const Trial& trial : trials_) send(dumped(run_trial(trial, device.at("id"))));
    });
    std::vector<ordered_json> rows;
    rows.reserve(outcome.lines.size() + 1);
    for (const std::string& line : outcome.lines) rows.push_back(ordered_json::parse(line));
    if (outcome.end != ChildOutcome::End::finished)
      rows.push_back(
          abrupt_row(rows.size() < trials_.size() ? trials_[rows.size()].name : "exiting", outcome));
    add(device, file, rows);
  }

  void add(ordered_json device, const std::string& file, const std::vector<ordered_json>& rows) {
    if (!file.empty()) device["driver_file"] = file;
    device["verdict"] = std::ranges::max(rows, {}, gravity).at("verdict");
    device["trials"] = rows;
    if (!options_.json) print(device);
    devices_.push_back(std::move(device));
  }

  static void print(const ordered_json& device) {
    const auto text = [](const ordered_json& row, const char* key) { return printable(row.value(key, "")); };
    std::string title = text(device, "name");
    for (const char* key : {"driver", "driver_file"})
      title += text(device, key).empty() ? "" : ", " + text(device, key);
    fmt::print("{} ({}): {}\n  {:<24}{:>10}{:>11}{:>10}\n", text(device, "id"), title,
               text(device, "verdict"), "", "outputs", "gradients", "limit");
    for (const ordered_json& row : device.at("trials")) {
      const auto figure = [&](const char* key) {
        return row.at(key).is_null() ? "-" : fmt::format("{:.1e}", row.at(key).get<double>());
      };
      fmt::print("  {:<24}{:>10}{:>11}{:>10}  {}{}{}\n", text(row, "name"), figure("outputs"),
                 figure("gradients"), figure("limit"), text(row, "verdict"),
                 text(row, "cause").empty() ? "" : ": ", text(row, "cause"));
    }
  }

  const Options& options_;
  std::vector<Trial> trials_;
  ordered_json devices_ = ordered_json::array();
};

}  // namespace

void check(const Options& options) {
  const ordered_json devices = Checker(options).run();
  const auto bad = std::count_if(devices.begin(), devices.end(), is_bad);
  if (options.json) print_report({{"passed", bad == 0}, {"devices", devices}}, true);
  std::fflush(stdout);
  if (bad > 0) fail("the check failed on {} of {} devices", bad, devices.size());
}

}  // namespace flatnet::cli
