#include "train_rows.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include "dealer.hpp"
#include "job.hpp"

namespace flatnet::cli {
namespace {

void note_targets(TrainRows& all, const Tensor& targets) {
  all.count += targets.rows();
  const std::vector<double> means = ops::mean(targets, Per::column).to_vector<double>();
  const double share = static_cast<double>(targets.rows()) / static_cast<double>(all.count);
  all.target_means.resize(means.size());
  for (std::size_t i = 0; i < means.size(); ++i)
    all.target_means[i] = std::lerp(all.target_means[i], means[i], share);
  all.lowest_target = std::min(all.lowest_target, ops::min(targets).item());
  all.highest_target = std::max(all.highest_target, ops::max(targets).item());
}

void note_checksums(TrainRows& all, const Dataset& block) {
  auto own = all.checksums.begin();
  for (const Tensor* part : {&block.inputs, &block.targets, &block.weights}) {
    const std::string_view bytes = bytes_of(*part);
    if (!bytes.empty())
      own->crc = crc32_z(own->crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    (own++)->bytes += bytes.size();
  }
}

}  // namespace

TrainRows read_rows(AllRows& rows, const Encoding& encoding, Ranks* ranks, bool with_checksums) {
  TrainRows all;
  Dealer dealer(ranks);
  double lightest = HUGE_VAL;
  double heaviest = 0;
  rows.for_each([&](const SampleBlock& samples, std::size_t /*first*/) {
    all.own = encoding.dataset(samples);
    note_targets(all, all.own.targets);
    if (with_checksums) note_checksums(all, all.own);
    if (all.own.weights.defined()) {
      lightest = std::min(lightest, ops::min(all.own.weights).item());
      heaviest = std::max(heaviest, ops::max(all.own.weights).item());
    }
    if (!rows.is_one_block()) dealer.deal(all.own);
    return true;
  });
  // Weights that are all 0 stay, for the trainer to refuse.
  const bool weighted = lightest == 0 || lightest < heaviest;
  if (!rows.is_one_block()) all.own = dealer.finish(weighted);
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

}  // namespace flatnet::cli
