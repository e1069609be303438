#include "table/model/row_distributor.hpp"

#include <cstring>
#include <utility>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"
#include "device/sparse_rows.hpp"
#include "device/tensor_bytes.hpp"

namespace flatnet::table {
namespace {

std::string_view take_bytes(std::string_view& message, std::size_t count) {
  return std::exchange(message, message.substr(count)).substr(0, count);
}

}  // namespace

std::string bytes_of_sparse_row(const Tensor& rows, std::size_t row) {
  return with_real(rows.type(), [&]<class T>(T) {
    const SparseRow<T> own(rows.stored(), row);
    const auto count = static_cast<std::int64_t>(own.count);
    std::string bytes(reinterpret_cast<const char*>(&count), sizeof count);
    bytes.append(reinterpret_cast<const char*>(own.columns), own.count * sizeof(std::int32_t));
    return bytes.append(reinterpret_cast<const char*>(own.values), own.count * sizeof(T));
  });
}

void RowDistributor::distribute(const Dataset& rows) {
  const std::array parts{&rows.inputs, &rows.targets, &rows.weights};
  Header header;
  for (std::size_t i = 0; i < parts.size(); ++i)
    header.parts[i] = {parts[i]->columns(), parts[i]->type(), parts[i]->is_sparse()};
  const std::size_t count = rows.inputs.rows();
  std::vector<std::string> messages(ranks_ == nullptr ? 1 : ranks_->size());
  for (std::size_t first = 0; first < messages.size(); ++first) {
    std::string& message = messages[(distributed_ + first) % messages.size()];
    header.rows = ceil_div(count - std::min(first, count), messages.size());
    message.assign(reinterpret_cast<const char*>(&header), sizeof header);
    for (const Tensor* part : parts) {
      if (part->is_sparse()) {
        for (std::size_t row = first; row < count; row += messages.size())
          message += bytes_of_sparse_row(*part, row);
        continue;
      }
      const std::string_view bytes = bytes_of(*part);
      const std::size_t row_bytes = part->columns() * size_of(part->type());
      for (std::size_t row = first; row < count; row += messages.size())
        message += bytes.substr(row * row_bytes, row_bytes);
    }
  }
  distributed_ += count;
  send(messages);
}

Dataset RowDistributor::finish(bool with_weights) {
  Header header{header_.parts, 0, true};
  if (!with_weights) header.parts.back() = {};
  send(std::vector(ranks_ == nullptr ? 1 : ranks_->size(),
                   std::string(reinterpret_cast<const char*>(&header), sizeof header)));
  return collected();
}

Dataset RowDistributor::receive() {
  while (!header_.last) take(ranks_->scatter({}));
  return collected();
}

void RowDistributor::send(const std::vector<std::string>& messages) {
  if (ranks_ == nullptr) return take(messages[0]);
  take(ranks_->scatter(std::vector<std::string_view>(messages.begin(), messages.end())));
}

void RowDistributor::GrowingBytes::append(std::string_view bytes) {
  void* const old = memory.release();
  void* const grown = std::realloc(old, size + bytes.size() + 1);
  memory.reset(grown == nullptr ? old : grown);
  if (grown == nullptr) throw std::bad_alloc();
  size += bytes.copy(static_cast<char*>(grown) + size, bytes.size());
}

void RowDistributor::take(std::string_view message) {
  std::memcpy(&header_, take_bytes(message, sizeof header_).data(), sizeof header_);
  for (std::size_t i = 0; i < header_.parts.size(); ++i) {
    const Part& part = header_.parts[i];
    if (part.sparse) {
      take_sparse_rows(message);
    } else {
      shard_->parts[i].append(take_bytes(message, header_.rows * part.width * size_of(part.type)));
    }
  }
  shard_rows_ += header_.rows;
}

void RowDistributor::take_sparse_rows(std::string_view& message) {
  std::vector<std::size_t> spans;
  std::string columns;
  std::string values;
  std::size_t end = shard_->columns.size / sizeof(std::int32_t);
  for (std::size_t row = 0; row < header_.rows; ++row) {
    std::size_t count = 0;
    std::memcpy(&count, take_bytes(message, sizeof count).data(), sizeof count);
    spans.insert(spans.end(), {end, end + count});
    end += count;
    shard_->non_zeros.longest_row = std::max(shard_->non_zeros.longest_row, count);
    columns += take_bytes(message, count * sizeof(std::int32_t));
    values += take_bytes(message, count * size_of(header_.parts[0].type));
  }
  if (end > limits::non_zeros) fail("the rows are past the limit of {} non-zeros", limits::non_zeros);
  shard_->parts[0].append({reinterpret_cast<const char*>(spans.data()), spans.size() * sizeof end});
  shard_->columns.append(columns);
  shard_->values.append(values);
}

Dataset RowDistributor::collected() {
  const auto tensor = [&](std::size_t i) -> Tensor {
    const Part part = header_.parts[i];
    void* const memory = shard_->parts[i].memory.get();
    if (part.width == 0) return {};
    if (!part.sparse)
      return {Device::host(), std::shared_ptr<void>(shard_, memory),
              host_matrix(memory, part.type, {shard_rows_, part.width})};
    const Extent all{1, shard_->columns.size / sizeof(std::int32_t)};
    shard_->non_zeros.columns = host_matrix(shard_->columns.memory.get(), DType::f32, all);
    shard_->non_zeros.values = host_matrix(shard_->values.memory.get(), part.type, all);
    Matrix spans = host_matrix(memory, DType::i64, {shard_rows_, 2});
    spans.non_zeros = &shard_->non_zeros;
    return {Device::host(), shard_, spans, part.width};
  };
  return {tensor(0), tensor(1), tensor(2)};
}

}  // namespace flatnet::table
