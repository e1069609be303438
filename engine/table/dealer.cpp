#include "table/dealer.hpp"

#include <cstring>
#include <utility>

#include "core/basics.hpp"
#include "device/matrix.hpp"
#include "device/sparse_rows.hpp"
#include "table/bytes.hpp"

namespace flatnet::table {

std::string bytes_of_sparse_row(const Tensor& rows, std::size_t row) {
  return with_real(rows.type(), [&]<class T>(T) {
    const SparseRow<T> own(rows.stored(), row);
    const auto count = static_cast<std::int64_t>(own.count);
    std::string bytes(reinterpret_cast<const char*>(&count), sizeof count);
    bytes.append(reinterpret_cast<const char*>(own.columns), own.count * sizeof(std::int32_t));
    return bytes.append(reinterpret_cast<const char*>(own.values), own.count * sizeof(T));
  });
}

void Dealer::deal(const Dataset& rows) {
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

Dataset Dealer::finish(bool with_weights) {
  Notice notice{notice_.parts, 0, true};
  if (!with_weights) notice.parts.back() = {};
  send(std::vector(ranks_ == nullptr ? 1 : ranks_->size(),
                   std::string(reinterpret_cast<const char*>(&notice), sizeof notice)));
  return collected();
}

Dataset Dealer::receive() {
  while (!notice_.last) take(ranks_->scatter({}));
  return collected();
}

void Dealer::send(const std::vector<std::string>& messages) {
  if (ranks_ == nullptr) return take(messages[0]);
  take(ranks_->scatter(std::vector<std::string_view>(messages.begin(), messages.end())));
}

void Dealer::take(std::string_view message) {
  std::memcpy(&notice_, message.data(), sizeof notice_);
  message.remove_prefix(sizeof notice_);
  for (std::size_t i = 0; i < memory_.size(); ++i) {
    const std::size_t row_bytes = notice_.parts[i].width * size_of(notice_.parts[i].type);
    if (notice_.parts[i].sparse) take_sparse_rows(message);
    if (row_bytes == 0 || notice_.parts[i].sparse) continue;
    void* const old = memory_[i].release();
    void* const grown = std::realloc(old, (kept_ + notice_.rows + 1) * row_bytes);
    memory_[i].reset(grown == nullptr ? old : grown);
    if (grown == nullptr) throw std::bad_alloc();
    message.remove_prefix(
        message.copy(static_cast<char*>(grown) + kept_ * row_bytes, notice_.rows * row_bytes));
  }
  kept_ += notice_.rows;
}

void Dealer::take_sparse_rows(std::string_view& message) {
  const auto take_bytes = [&](std::size_t count) {
    return std::exchange(message, message.substr(count)).substr(0, count);
  };
  for (std::size_t row = 0; row < notice_.rows; ++row) {
    std::int64_t count = 0;
    std::memcpy(&count, take_bytes(sizeof count).data(), sizeof count);
    offsets_.push_back(offsets_.back() + count);
    columns_ += take_bytes(static_cast<std::size_t>(count) * sizeof(std::int32_t));
    values_ += take_bytes(static_cast<std::size_t>(count) * size_of(notice_.parts[0].type));
  }
}

Dataset Dealer::collected() {
  const auto tensor = [&](std::size_t i) -> Tensor {
    const Part part = notice_.parts[i];
    if (part.width == 0) return {};
    if (part.sparse) {
      const auto count = static_cast<std::size_t>(offsets_.back());
      const Csr rows{part.width, offsets_, {reinterpret_cast<const std::int32_t*>(columns_.data()), count}};
      return with_real(part.type, [&]<class T>(T) {
        return Tensor::sparse(rows, std::span(reinterpret_cast<const T*>(values_.data()), count));
      });
    }
    const Matrix layout = host_matrix(memory_[i].get(), part.type, {kept_, part.width});
    return {Device::host(), std::move(memory_[i]), layout};
  };
  return {tensor(0), tensor(1), tensor(2)};
}

}  // namespace flatnet::table
