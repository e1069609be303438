#include "run/batches.hpp"

#include <algorithm>
#include <numeric>

#include "core/basics.hpp"
#include "core/random.hpp"
#include "host/host.hpp"

namespace flatnet {

void Batches::attach(const Dataset& data, const Compiled& compiled) {
  const DeviceInfo& device = compiled.backend().info();
  const DType type = compiled.plan().type();
  const auto upload_bytes = [&](const Tensor& tensor) {
    return tensor.device().info().id == device.id && tensor.type() == type ? 0
                                                                           : tensor.size() * size_of(type);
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
  shuffled_ = false;
  if (resident_) device_order_ = order_memory_.matrix(compiled.backend(), DType::i64, 1, rows());
}

// Fisher and Yates's shuffle, spelled out since std::shuffle differs among libraries.
void Batches::shuffle(std::uint64_t key) {
  order_.resize(rows());
  std::iota(order_.begin(), order_.end(), 0);
  for (std::size_t i = order_.size(); i > 1; --i) {
    std::swap(order_[i - 1],
              order_[static_cast<std::size_t>(random::uniform(key, i) * static_cast<double>(i))]);
  }
  shuffled_ = true;
  if (resident_) copy(host_matrix(order_.data(), DType::i64, {1, rows()}), device_order_);
}

Matrix Batches::gathered(const Matrix& all, Range rows, Buffer& buffer) const {
  const Matrix part = buffer.matrix(*host::backend(), all.type, rows.count, all.columns);
  for (std::size_t row = 0; row < rows.count; ++row) {
    copy(all.row_range(static_cast<std::size_t>(order_[rows.start + row]), 1), part.row_range(row, 1));
  }
  return part;
}

Job Batches::job(Range rows) {
  const Matrix inputs = data_.inputs.matrix();
  const Matrix targets = data_.targets.matrix();
  if (!shuffled_)
    return {rows.count, inputs.row_range(rows.start, rows.count), targets.row_range(rows.start, rows.count)};
  if (resident_) return {rows.count, inputs, targets, device_order_.column_range(rows.start, rows.count)};
  return {rows.count, gathered(inputs, rows, gathered_inputs_), gathered(targets, rows, gathered_targets_)};
}

}  // namespace flatnet
