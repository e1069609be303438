#include "table/model/load_model.hpp"

#include "formats/dates.hpp"
#include "formats/records.hpp"
#include "network/endings.hpp"

namespace flatnet::table {

Network load_model(const std::string& path, const RunSettings& options) {
  Network network = load(path, options.loading);
  if (options.precision) network.set_precision(*options.precision);
  if (const std::string& format = options.format.date_format; !format.empty()) {
    check_date_format(format);
    Labels labels = network.labels();
    for (Reading& reading : labels.readings) {
      if (reading.kind == Reading::Kind::days && reading.format != Time::time_of_day) reading.format = format;
    }
    network.set_labels(std::move(labels));
  }
  if (options.classes.empty()) return network;
  const Records names(options.classes, ',', 1);
  if (names.size() != 1)
    fail<UsageError>("`classes` is {}; it must list names, with commas between", quote(options.classes));
  Labels labels = network.labels();
  labels.classes.clear();
  for (std::size_t i = 0; i < names.width(0); ++i) labels.classes.emplace_back(names.field(0, i));
  if (labels.targets.size() > 1) labels.targets.clear();
  return with_labels(std::move(network), std::move(labels));
}

}  // namespace flatnet::table
