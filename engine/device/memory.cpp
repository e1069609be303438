// Allocates and copies the matrices of matrix.hpp, and finds out whether two of them overlap.
#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "device/backend.hpp"

namespace flatnet {

std::shared_ptr<void> Backend::allocate(std::size_t bytes) {
  if (bytes > info_.buffer_bytes) {
    fail<ResourceError>("cannot allocate {} on {}, whose largest buffer is {}", bytes_text(bytes), info_.id,
                        bytes_text(info_.buffer_bytes));
  }
  // OpenCL has no empty buffers.
  return allocate_checked(std::max<std::size_t>(bytes, sizeof(double)));
}

Matrix Buffer::matrix(Backend& backend, DType type, std::size_t rows, std::size_t columns) {
  const std::size_t bytes = saturating_product({rows, columns, size_of(type)});
  if (!memory_ || bytes > bytes_ || &backend != backend_) {
    memory_.reset();
    memory_ = backend.allocate(bytes);
    backend_ = &backend;
    bytes_ = bytes;
  }
  return {&backend, memory_.get(), type, rows, columns, columns};
}

Matrix host_matrix(const void* values, DType type, Extent extent) {
  // The host's back end is never destroyed, and asking for it would take much of a small call's time.
  static Backend* const host = Device::host().backend().get();
  return {host, const_cast<void*>(values), type, extent.rows, extent.columns, extent.columns};
}

std::string_view byte_view(const Matrix& matrix) {
  const std::size_t element = size_of(matrix.type);
  return {static_cast<const char*>(matrix.memory) + matrix.offset * element, matrix.size() * element};
}

void copy(const Matrix& from, const Matrix& to) {
  if (from.size() == 0) return;
  if (from.backend->is_host()) {
    to.backend->copy(from, to);
  } else if (to.backend->is_host() || from.backend->shares_memory_with(*to.backend)) {
    from.backend->copy(from, to);
  } else {
    std::vector<std::byte> bytes(from.size() * size_of(from.type));
    const Matrix between = host_matrix(bytes.data(), from.type, from.extent());
    from.backend->copy(from, between);
    to.backend->copy(between, to);
  }
}

void gather(const Matrix& from, std::span<const std::int64_t> rows, const Matrix& to) {
  for (std::size_t row = 0; row < rows.size(); ++row)
    copy(from.row_range(static_cast<std::size_t>(rows[row]), 1), to.row_range(row, 1));
}

void upload(std::span<const double> values, const Matrix& to) {
  with_real(to.type, [&]<class T>(T) {
    if (to.backend->is_host() && to.contiguous()) {
      std::ranges::transform(values.first(to.size()), to.row<T>(),
                             [](double value) { return static_cast<T>(value); });
      return;
    }
    std::vector<T> converted(values.begin(), values.end());
    copy(host_matrix(converted.data(), to.type, to.extent()), to);
  });
}

std::vector<double> download(const Matrix& from) {
  return with_real(from.type, [&]<class T>(T) {
    if (from.size() > 0 && from.backend->is_host() && from.contiguous())
      return std::vector<double>(from.row<T>(), from.row<T>() + from.size());
    std::vector<T> values(from.size());
    copy(from, host_matrix(values.data(), from.type, from.extent()));
    return std::vector<double>(values.begin(), values.end());
  });
}

void check_readable(const Matrix& matrix) {
  if (matrix.callers != nullptr && !matrix.callers->readable)
    fail("a kernel cannot read this tensor, whose buffer is CL_MEM_WRITE_ONLY; give it a clone");
}

void check_writable(const Matrix& matrix) {
  if (matrix.callers != nullptr && !matrix.callers->writable)
    fail("a kernel cannot write a result to this tensor, whose buffer is CL_MEM_READ_ONLY");
}

bool overlap(const Matrix& a, const Matrix& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  const auto end = [](const Matrix& m) { return m.offset + (m.rows - 1) * m.stride + m.columns; };
  if (a.memory != b.memory || a.type != b.type) {
    // A caller may wrap the same memory twice, from different starts.
    const auto place = [](const Matrix& m) -> CallersBuffer {
      if (m.callers != nullptr) return *m.callers;
      if (m.backend->is_host()) return {nullptr, reinterpret_cast<std::uintptr_t>(m.memory)};
      return {m.memory};
    };
    const auto byte = [&](const Matrix& m, std::size_t element) {
      return place(m).start + element * size_of(m.type);
    };
    return place(a).whole == place(b).whole && byte(a, a.offset) < byte(b, end(b)) &&
           byte(b, b.offset) < byte(a, end(a));
  }
  if (end(a) <= b.offset || end(b) <= a.offset) return false;
  if (a.stride != b.stride) return true;
  // Views of different columns of one matrix interleave without touching.
  const std::size_t gap = (b.offset % a.stride + a.stride - a.offset % a.stride) % a.stride;
  return gap < a.columns || gap + b.columns > a.stride;
}

bool same_view(const Matrix& a, const Matrix& b) {
  return a.memory == b.memory && a.offset == b.offset && a.extent() == b.extent() &&
         (a.rows <= 1 || a.stride == b.stride);
}

}  // namespace flatnet
