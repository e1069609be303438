#include "table/model/row_distributor.hpp"

#include <cstring>
#include <utility>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/limits.hpp"
#include "device/matrix.hpp"
#include "device/sparse_rows.hpp"
#include "table/read/bytes.hpp"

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

void RowDistributor::deal(const Dataset& rows) {
  const std::array parts{&rows.inputs, &rows.targets, &rows.weights};
  Notice notice;
  for (std::size_t i = 0; i < parts.size(); ++i)
    notice.parts[i] = {parts[i]->columns(), parts[i]->type(), parts[i]->is_sparse()};
  const std::size_t count = rows.inputs.rows();
  std::vector<std::string> messages(ranks_ == nullptr ? 1 : ranks_->size());
  for (std::size_t first = 0; first < messages.size(); ++first) {
    std::string& message = messages[(dealt_ + first) % messages.size()];
    notice.rows = ceil_div(count - std::min(first, count), messages.size());
    message.assign(reinterpret_cast<const char*>(&notice), sizeof notice);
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
  dealt_ += count;
  send(messages);
}

Dataset RowDistributor::finish(bool with_weights) {
  Notice notice{notice_.parts, 0, true};
  if (!with_weights) notice.parts.back() = {};
  send(std::vector(ranks_ == nullptr ? 1 : ranks_->size(),
                   std::string(reinterpret_cast<const char*>(&notice), sizeof notice)));
  return collected();
}

Dataset RowDistributor::receive() {
  while (!notice_.last) take(ranks_->scatter({}));
  return collected();
}

void RowDistributor::send(const std::vector<std::string>& messages) {
  if (ranks_ == nullptr) return take(messages[0]);
  take(ranks_->scatter(std::vector<std::string_view>(messages.begin(), messages.end())));
}

void RowDistributor::Growing::append(std::string_view bytes) {
  void* const old = memory.release();
  void* const grown = std::realloc(old, size + bytes.size() + 1);
  memory.reset(grown == nullptr ? old : grown);
  if (grown == nullptr) throw std::bad_alloc();
  size += bytes.copy(static_cast<char*>(grown) + size, bytes.size());
}

void RowDistributor::take(std::string_view message) {
  std::memcpy(&notice_, take_bytes(message, sizeof notice_).data(), sizeof notice_);
  for (std::size_t i = 0; i < notice_.parts.size(); ++i) {
    const Part& part = notice_.parts[i];
    if (part.sparse) {
      take_sparse_rows(message);
    } else {
      own_->parts[i].append(take_bytes(message, notice_.rows * part.width * size_of(part.type)));
    }
  }
  kept_ += notice_.rows;
}

void RowDistributor::take_sparse_rows(std::string_view& message) {
  std::vector<std::size_t> spans;
  std::string columns;
  std::string values;
  std::size_t end = own_->columns.size / sizeof(std::int32_t);
  for (std::size_t row = 0; row < notice_.rows; ++row) {
    std::size_t count = 0;
    std::memcpy(&count, take_bytes(message, sizeof count).data(), sizeof count);
    spans.insert(spans.end(), {end, end + count});
    end += count;
    own_->non_zeros.longest_row = std::max(own_->non_zeros.longest_row, count);
    columns += take_bytes(message, count * sizeof(std::int32_t));
    values += take_bytes(message, count * size_of(notice_.parts[0].type));
  }
  if (end > limits::non_zeros) fail("the rows are past the limit of {} non-zeros", limits::non_zeros);
  own_->parts[0].append({reinterpret_cast<const char*>(spans.data()), spans.size() * sizeof end});
  own_->columns.append(columns);
  own_->values.append(values);
}

Dataset RowDistributor::collected() {
  const auto tensor = [&](std::size_t i) -> Tensor {
    const Part part = notice_.parts[i];
    void* const memory = own_->parts[i].memory.get();
    if (part.width == 0) return {};
    if (!part.sparse)
      return {Device::host(), std::shared_ptr<void>(own_, memory),
              host_matrix(memory, part.type, {kept_, part.width})};
    const Extent all{1, own_->columns.size / sizeof(std::int32_t)};
    own_->non_zeros.columns = host_matrix(own_->columns.memory.get(), DType::f32, all);
    own_->non_zeros.values = host_matrix(own_->values.memory.get(), part.type, all);
    Matrix spans = host_matrix(memory, DType::i64, {kept_, 2});
    spans.non_zeros = &own_->non_zeros;
    return {Device::host(), own_, spans, part.width};
  };
  return {tensor(0), tensor(1), tensor(2)};
}

}  // namespace flatnet::table
