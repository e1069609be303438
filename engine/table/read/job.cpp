#include "table/read/job.hpp"

#include "formats/dates.hpp"
#include "formats/records.hpp"
#include "network/endings.hpp"

namespace flatnet::table {

void check_all_apply(const Job& options) {
  if (options.huber_delta && options.loss != "huber") fail<UsageError>("`huber_delta` needs `loss` huber");
  if ((options.decay_epochs || options.decay_factor) && options.rate_decay != "step")
    fail<UsageError>("`decay_epochs` and `decay_factor` need `rate_decay` step");
  const bool shapes_layers = !options.layers.empty() || !options.task.empty() || options.start != "auto" ||
                             (options.no_scaling && !options.solves);
  if (!options.from.empty() && !options.keep_layers && shapes_layers) {
    fail<UsageError>(
        "`from` excludes `layers`, `task`, `start` and `no_scaling`, unless `keep_layers` makes room for a "
        "new head in training on a table");
  }
  if (!options.validation_labels.empty() && options.validation.empty())
    fail<UsageError>("`validation_labels` needs a file for `validation`, not a share");
  if (!options.split_by.empty() &&
      (options.held_share() > 0 || !options.from.empty() || !options.resume.empty()))
    fail<UsageError>(
        "`split_by` is for a new network's trial, so it excludes `from`, `resume` and a random share for "
        "`validation` or `patience`; give those a file");
  const FileFormat& format = options.format;
  if (options.frame != nullptr && options.validation.empty() &&
      (format.delimiter || format.header || !format.encoding.empty()))
    fail<UsageError>("`delimiter`, `header` and `encoding` are for files, but the table is in memory");
  if (!options.task.empty() && options.task != "classify" && options.task != "regress")
    fail<UsageError>("`task` is {}; it must be classify or regress", quote(options.task));
  if (options.batch == 0) fail<UsageError>("`batch` is 0; it must be at least 1");
  if (const double share = options.held_share(); std::isnan(share) || share < 0 || share >= 1)
    fail<UsageError>("`validation` is {}, which is not a share such as 0.2", share);
}

Network load_model(const std::string& path, const Job& options) {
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
