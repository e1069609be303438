#include "train/batches.hpp"

#include <algorithm>
#include <numeric>

#include "core/random.hpp"
#include "dataset/results.hpp"
#include "host/host.hpp"

namespace flatnet {
namespace {

// The Fisher-Yates shuffle. std::shuffle would give another order with each standard library.
template <class T>
void shuffle(std::vector<T>& order, std::uint64_t key) {
  for (std::size_t i = order.size(); i > 1; --i)
    std::swap(order[i - 1],
              order[static_cast<std::size_t>(random::uniform(key, i) * static_cast<double>(i))]);
}

}  // namespace

void Batches::attach(const Dataset& data, const Shard& shard, const Compiled& compiled) {
  const DeviceInfo& device = compiled.plan().device;
  const DType type = compiled.plan().type();
  const auto upload_bytes = [&](const Tensor& tensor) {
    return tensor.device().info().id == device.id && tensor.type() == type
               ? 0
               : stored_bytes(tensor) / size_of(tensor.type()) * size_of(type);
  };
  const std::size_t inputs = upload_bytes(data.inputs);
  const std::size_t targets = upload_bytes(data.targets);
  resident_ = std::max({inputs, targets, data.inputs.rows() * sizeof(std::int64_t)}) <= device.buffer_bytes &&
              inputs + targets <= device.memory_bytes / 2;
  const Device home = resident_ ? compiled.device() : Device::host();
  const auto prepared = [&](const Tensor& tensor) {
    return (tensor.type() == type ? tensor : tensor.to(Device::host()).to(type)).to(home);
  };
  data_ = {prepared(data.inputs), prepared(data.targets)};
  shard_ = &shard;
  backend_ = &compiled.backend();
  needs_places_ = !shard.is_whole() &&
                  std::ranges::count(compiled.plan().network.layers, LayerKind::dropout, &Layer::kind) > 0;
  if (resident_) device_order_ = order_memory_.matrix(compiled.backend(), DType::i64, 1, data.inputs.rows());
}

void Batches::arrange(std::size_t batch, std::optional<std::uint64_t> key) {
  const std::size_t own_rows = data_.inputs.rows();
  batch_ = batch;
  shuffled_ = key.has_value();
  positions_.resize(shard_->is_whole() ? 0 : own_rows);
  for (std::size_t row = 0; row < positions_.size(); ++row)
    positions_[row] = static_cast<std::uint32_t>(shard_->place(row));
  if (!key) return;
  order_.resize(own_rows);
  if (shard_->is_whole()) {
    std::iota(order_.begin(), order_.end(), 0);
    shuffle(order_, *key);
  } else {
    shuffle_shard(*key);
  }
  if (resident_) copy(host_matrix(order_.data(), DType::i64, {1, own_rows}), device_order_);
}

void Batches::shuffle_shard(std::uint64_t key) {
  constexpr std::uint32_t elsewhere = UINT32_MAX;
  std::vector<std::uint32_t> all(rows(), elsewhere);
  for (std::uint32_t row = 0; row < positions_.size(); ++row) all[positions_[row]] = row;
  shuffle(all, key);
  for (std::uint32_t position = 0, found = 0; found < positions_.size(); ++position) {
    order_[found] = all[position];
    positions_[found] = position;
    found += all[position] == elsewhere ? 0 : 1;
  }
}

Range Batches::own(Range rows) const {
  if (shard_->is_whole()) return rows;
  const auto before = [&](std::size_t position) {
    return static_cast<std::size_t>(std::ranges::lower_bound(positions_, position) - positions_.begin());
  };
  const std::size_t start = before(rows.start);
  return {start, before(rows.start + rows.count) - start};
}

Matrix Batches::places_of(Range rows) {
  places_.resize(rows.count);
  for (std::size_t row = 0; row < rows.count; ++row)
    places_[row] = static_cast<std::int64_t>(positions_[rows.start + row] % batch_);
  const Matrix places = places_memory_.matrix(*backend_, DType::i64, 1, rows.count);
  copy(host_matrix(places_.data(), DType::i64, places.extent()), places);
  return places;
}

Matrix Batches::gathered(const Matrix& all, Range rows, Buffer& buffer) const {
  Matrix part = buffer.matrix(*host::backend(), all.type, rows.count, all.columns);
  part.non_zeros = all.non_zeros;
  gather(all, std::span(order_).subspan(rows.start, rows.count), part);
  return part;
}

Job Batches::job(Range rows) {
  Job job{rows.count, data_.inputs.stored(), data_.targets.matrix()};
  if (!shuffled_) {
    job.inputs = job.inputs.row_range(rows.start, rows.count);
    job.targets = job.targets.row_range(rows.start, rows.count);
  } else if (resident_) {
    job.order = device_order_.column_range(rows.start, rows.count);
  } else {
    job.inputs = gathered(job.inputs, rows, gathered_inputs_);
    job.targets = gathered(job.targets, rows, gathered_targets_);
  }
  if (needs_places_) job.places = places_of(rows);
  return job;
}

}  // namespace flatnet
