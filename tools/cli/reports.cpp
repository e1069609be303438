// The commands that only describe: `flatnet devices` and `flatnet inspect`.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "device_option.hpp"
#include "internal.hpp"
#include "report.hpp"

namespace flatnet::cli {
namespace {

using nlohmann::ordered_json;

void print_names(const std::string& title, const std::vector<std::string>& names) {
  constexpr std::size_t most = 12;
  if (names.empty()) return;
  const auto shown = std::span(names).first(std::min(most, names.size()));
  fmt::print("{}: {}{}\n", title, printable(fmt::format("{}", fmt::join(shown, ", "))),
             names.size() > most ? fmt::format(" and {} more", names.size() - most) : "");
}

void print_inputs(const Labels& labels) {
  print_names("inputs", input_names(labels));
  for (const Feature& feature : features_of(labels, labels.inputs.size())) {
    std::vector<std::string> parts = feature.categories;
    const bool is_plain = feature.kind == Reading::Kind::number && feature.inputs == 1;
    for (std::size_t i = 0; feature.categories.empty() && !is_plain && i < feature.inputs; ++i)
      parts.emplace_back(names::of(names::readings, labels.readings[feature.first_input + i].kind));
    print_names("  " + printable(feature.name), parts);
  }
}

ordered_json describe_ports(const std::vector<Port>& ports) {
  ordered_json list = ordered_json::array();
  for (const Port& port : ports)
    list.push_back({{"name", port.name}, {"shape", port.dims}, {"values", port.size}});
  return list;
}

void print_ports(const char* title, const std::vector<Port>& ports) {
  std::vector<std::string> parts;
  parts.reserve(ports.size());
  for (const Port& port : ports) parts.push_back(fmt::format("{} ({})", port.name, port.size));
  if (!parts.empty()) fmt::print("{}: {}\n", title, printable(fmt::format("{}", fmt::join(parts, ", "))));
}

ordered_json describe_model(const Network& network) {
  const FlatNetwork& flat = network.flat();
  ordered_json kinds;
  for (const Layer& layer : flat.layers) kinds.push_back(to_string(layer.kind));
  ordered_json readings = ordered_json::array();
  for (const Reading& reading : network.labels().readings)
    readings.push_back(names::of(names::readings, reading.kind));
  return {{"precision", to_string(flat.precision)},
          {"inputs", network.inputs()},
          {"outputs", network.outputs()},
          {"input_steps", flat.layer_shapes.front().steps},
          {"output_steps", flat.layer_shapes.back().steps},
          {"weights", flat.weights.size()},
          {"layer_kinds", kinds},
          {"layer_counts", flat.layer_counts},
          {"layer_feed_counts", flat.layer_feed_counts},
          {"layer_index", flat.layer_index},
          {"weight_index", flat.weight_index},
          {"input_names", network.labels().inputs},
          {"target_names", network.labels().targets},
          {"classes", network.labels().classes},
          {"categories", network.labels().categories},
          {"readings", readings},
          {"graph_inputs", describe_ports(network.origin().inputs)},
          {"graph_outputs", describe_ports(network.origin().outputs)}};
}

}  // namespace

void devices(const Options& options) {
  const std::vector<Device> all = Device::all();
  const std::string preferred = Device().info().id;
  ordered_json list;
  for (const Device& device : all) {
    const DeviceInfo& info = device.info();
    list.push_back({{"id", info.id},
                    {"name", info.name},
                    {"kind", to_string(info.kind)},
                    {"driver", info.driver},
                    {"compute_units", info.compute_units},
                    {"memory_bytes", info.memory_bytes},
                    {"float64", info.float64},
                    {"preferred", info.id == preferred}});
    if (options.json) continue;
    fmt::print("{:<9} {}{}\n          {}, {} compute units, {}, {}; driver: {}\n", info.id, info.name,
               info.id == preferred ? "  (auto prefers this one)" : "", to_string(info.kind),
               info.compute_units, bytes_text(info.memory_bytes), info.float64 ? "float64" : "no float64",
               info.driver);
  }
  if (options.json) print_report(list, true);
  if (all.size() == 1) {
    fmt::print(stderr,
               "No OpenCL platform offers a device, so everything runs on the host. To get one, install your "
               "GPU's OpenCL\n"
               "driver, or PoCL for the CPU (Debian: apt-get install pocl-opencl-icd). PoCL needs a writable "
               "cache folder.\n");
  }
}

void inspect(const Options& options) {
  if (options.train && !options.plan && !options.graph && !options.source)
    fail<UsageError>("--train requires --plan, --graph or --source");
  const Network network = load_model(options.model, options);
  Device device = devices_of(options).devices()[0];
  if (options.source && device.is_auto()) device = Device::named("opencl");
  if (options.source && device.info().kind == DeviceKind::host)
    fail<UsageError>("--source needs an OpenCL device, not the host");
  ordered_json report = describe_model(network);
  std::string plan;
  const auto ask = [&](const auto& engine) {
    if (options.plan) report["plan"] = plan = engine.plan();
    if (options.source) report["source"] = engine.source();
  };
  if (options.train) {
    ask(Trainer(network, {.batch = options.training.batch, .schedule = options.schedule}, device));
  } else if (options.plan || options.source) {
    ask(Evaluator(network, device, options.schedule));
  }
  if (options.graph) {
    const Goal goal{task_for(options.train ? Purpose::training : Purpose::outputs)};
    const std::string graph = describe_graph(network.flat(), goal, options.schedule);
    report["graph"] = graph;
    plan += (plan.empty() ? "" : "\n") + graph;
  }

  if (options.json) {
    print_report(report, true);
  } else if (options.source) {
    fmt::print("{}{}", plan.empty() ? "" : "/*\n" + plan + "*/\n", report["source"].get<std::string>());
  } else {
    fmt::print("{}", network.summary());
    print_ports("graph inputs", network.origin().inputs);
    print_ports("graph outputs", network.origin().outputs);
    print_inputs(network.labels());
    print_names("targets", network.labels().targets);
    print_names("classes", network.labels().classes);
    if (!plan.empty()) fmt::print("\n{}", plan);
  }
}

}  // namespace flatnet::cli
