#include "commands.hpp"
#include "core/fail.hpp"
#include "network/endings.hpp"
#include "outputs.hpp"

namespace flatnet::cli {

Network load_model(const std::string& path, const Options& options) {
  Network network = load(path);
  if (options.precision) network.set_precision(*options.precision);
  if (options.classes.empty()) return network;
  const Records names(options.classes, ',', 1);
  if (names.size() != 1)
    fail<UsageError>("--classes is {}; it must list names, with commas between", quote(options.classes));
  Labels labels = network.labels();
  labels.classes.clear();
  for (std::size_t i = 0; i < names.width(0); ++i) labels.classes.emplace_back(names.field(0, i));
  if (labels.targets.size() > 1) labels.targets.clear();
  return with_labels(std::move(network), std::move(labels));
}

void convert(const Options& options) {
  check_output(Output::model, options.output, {options.model});
  save(load_model(options.model, options), options.output);
}

}  // namespace flatnet::cli
