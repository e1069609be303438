#include "table/model/train_rows.hpp"

#include <fmt/format.h>
#include <zlib.h>

#include "dataset/classes.hpp"
#include "device/tensor_bytes.hpp"
#include "table/model/row_distributor.hpp"

namespace flatnet::table {
namespace {

std::vector<double> target_means(const Tensor& targets, std::size_t outputs) {
  if (!holds_class_numbers(targets, outputs)) return ops::mean(targets, Per::column).to_vector<double>();
  std::vector<double> shares(outputs);
  for (const std::int64_t number : target_classes(targets, outputs))
    ++shares[static_cast<std::size_t>(number)];
  for (double& share : shares) share /= static_cast<double>(targets.rows());
  return shares;
}

void add_target_statistics(TrainRows& all, const Dataset& rows, OutputSteps steps) {
  all.count += rows.targets.rows();
  const Tensor targets =
      steps.count > 1 ? counted_steps(rows.targets, rows.weights, steps.count) : rows.targets;
  if (targets.rows() == 0) return;
  all.counted += targets.rows();
  const std::size_t outputs = steps.width;
  const std::vector<double> means = target_means(targets, outputs);
  const double share = static_cast<double>(targets.rows()) / static_cast<double>(all.counted);
  all.target_means.resize(means.size());
  for (std::size_t i = 0; i < means.size(); ++i)
    all.target_means[i] = std::lerp(all.target_means[i], means[i], share);
  const bool numbers = holds_class_numbers(targets, outputs);
  all.lowest_target = std::min(all.lowest_target, numbers ? 0 : ops::min(targets).item());
  all.highest_target = std::max(all.highest_target, numbers ? 1 : ops::max(targets).item());
}

/// The checksum that checkpoints store covers categories and classes as one-hot rows, however they are held
/// in memory.
void add_to_checksums(TrainRows& all, const Dataset& block, const DatasetEncoder& encoder) {
  const auto add = [&](std::size_t part, std::string_view bytes) {
    TrainRows::Checksum& own = all.checksums.at(part);
    if (!bytes.empty())
      own.crc = crc32_z(own.crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    own.bytes += bytes.size();
  };
  const bool expands = !block.inputs.is_sparse() || encoder.input_encoder().has_categories();
  const std::size_t most = 1 + (std::size_t{1} << 18) / ((expands ? block.inputs.columns() : 0) +
                                                         encoder.outputs().count * encoder.outputs().width);
  for (std::size_t first = 0; first < block.inputs.rows(); first += most) {
    const Range rows{first, std::min(most, block.inputs.rows() - first)};
    if (expands) add(0, bytes_of(block.inputs.view(rows).dense()));
    for (std::size_t row = first; !expands && row < first + rows.count; ++row)
      add(0, bytes_of_sparse_row(block.inputs, row));
    add(1, bytes_of(one_hot_rows(block.targets.view(rows), encoder.outputs())));
  }
  add(2, bytes_of(block.weights));
}

}  // namespace

TrainRows read_targets(AllRows& rows, const DatasetEncoder& encoder) {
  TrainRows all;
  rows.for_each([&](const SampleBlock& block) {
    add_target_statistics(all, {{}, encoder.targets(block), encoder.weights(block)}, encoder.outputs());
  });
  return all;
}

std::vector<float> row_classes(AllRows& rows, const DatasetEncoder& encoder) {
  // A sequence of classes has no one class.
  if (encoder.outputs().count > 1) return std::vector<float>(rows.count());
  std::vector<float> classes;
  rows.for_each([&](const SampleBlock& block) {
    for (const std::int64_t number : target_classes(encoder.targets(block), encoder.outputs()))
      classes.push_back(static_cast<float>(number));
  });
  return classes;
}

TrainRows read_rows(AllRows& rows, DatasetEncoder& encoder, Ranks* ranks, bool with_checksums) {
  TrainRows all;
  RowDistributor distributor(ranks);
  double lightest = HUGE_VAL;
  double heaviest = 0;
  const bool sparse =
      encoder.input_encoder().has_categories() && encoder.input_encoder().suits_sparse_rows(rows.count());
  const bool collects = ranks != nullptr || !rows.is_one_block();
  rows.for_each([&](const SampleBlock& samples) {
    all.own = encoder.dataset(samples, sparse);
    add_target_statistics(all, all.own, encoder.outputs());
    if (with_checksums) add_to_checksums(all, all.own, encoder);
    if (all.own.weights.defined()) {
      lightest = std::min(lightest, ops::min(all.own.weights).item());
      heaviest = std::max(heaviest, ops::max(all.own.weights).item());
    }
    if (collects) distributor.distribute(all.own);
  });
  // Weights that are all 0 stay, for the trainer to refuse.
  const bool weighted = lightest == 0 || lightest < heaviest;
  if (collects) all.own = distributor.finish(weighted);
  if (!weighted) {
    all.own.weights = {};
    all.checksums.back() = {};
  }
  return all;
}

std::string checksum(const TrainRows& training, const TrainRows& validation) {
  uLong crc = 0;
  for (const TrainRows* rows : {&training, &validation}) {
    for (const TrainRows::Checksum& part : rows->checksums)
      crc = crc32_combine(crc, part.crc, static_cast<z_off_t>(part.bytes));
  }
  return fmt::format("{:08x}", crc);
}

}  // namespace flatnet::table
