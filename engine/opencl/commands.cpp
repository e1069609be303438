#include "opencl/commands.hpp"

#include <clblast.h>

#include <algorithm>
#include <array>
#include <limits>
#include <tuple>

#include "core/basics.hpp"

namespace flatnet::opencl {
namespace {

/// One side of a rectangular copy.
struct Rectangle {
  std::array<std::size_t, 3> origin;
  std::size_t pitch;

  explicit Rectangle(const Matrix& matrix)
      : origin{matrix.offset % matrix.stride * size_of(matrix.type), matrix.offset / matrix.stride, 0},
        pitch(matrix.stride * size_of(matrix.type)) {}
};

cl_mem memory_of(const Matrix& matrix) { return static_cast<cl_mem>(matrix.memory); }

clblast::Transpose transposition(bool transpose) {
  return transpose ? clblast::Transpose::kYes : clblast::Transpose::kNo;
}

cl_int copy_run(cl_command_queue queue, const Matrix& from, const Matrix& to) {
  const std::size_t element = size_of(from.type);
  const std::size_t bytes = from.size() * element;
  if (from.backend->is_host()) {
    return clEnqueueWriteBuffer(queue, memory_of(to), CL_TRUE, to.offset * element, bytes,
                                static_cast<std::byte*>(from.memory) + from.offset * element, 0, nullptr,
                                nullptr);
  }
  if (to.backend->is_host()) {
    return clEnqueueReadBuffer(queue, memory_of(from), CL_TRUE, from.offset * element, bytes,
                               static_cast<std::byte*>(to.memory) + to.offset * element, 0, nullptr, nullptr);
  }
  return clEnqueueCopyBuffer(queue, memory_of(from), memory_of(to), from.offset * element,
                             to.offset * element, bytes, 0, nullptr, nullptr);
}

cl_int copy_rectangle(cl_command_queue queue, const Matrix& from, const Matrix& to) {
  const Rectangle source(from);
  const Rectangle target(to);
  const std::array<std::size_t, 3> region{from.columns * size_of(from.type), from.rows, 1};
  if (from.backend->is_host()) {
    return clEnqueueWriteBufferRect(queue, memory_of(to), CL_TRUE, target.origin.data(), source.origin.data(),
                                    region.data(), target.pitch, 0, source.pitch, 0, from.memory, 0, nullptr,
                                    nullptr);
  }
  if (to.backend->is_host()) {
    return clEnqueueReadBufferRect(queue, memory_of(from), CL_TRUE, source.origin.data(),
                                   target.origin.data(), region.data(), source.pitch, 0, target.pitch, 0,
                                   to.memory, 0, nullptr, nullptr);
  }
  return clEnqueueCopyBufferRect(queue, memory_of(from), memory_of(to), source.origin.data(),
                                 target.origin.data(), region.data(), source.pitch, 0, target.pitch, 0, 0,
                                 nullptr, nullptr);
}

}  // namespace

cl_int enqueue_copy(cl_command_queue queue, const Matrix& from, const Matrix& to) {
  return from.contiguous() && to.contiguous() ? copy_run(queue, from, to) : copy_rectangle(queue, from, to);
}

cl_int enqueue_zero(cl_command_queue queue, const Matrix& matrix) {
  const std::size_t element = size_of(matrix.type);
  const double pattern = 0;
  return clEnqueueFillBuffer(queue, memory_of(matrix), &pattern, element, matrix.offset * element,
                             matrix.size() * element, 0, nullptr, nullptr);
}

bool fits_clblast(const Gemm& gemm) {
  constexpr std::size_t largest_tile = 128;
  std::size_t padded = 0;
  std::size_t end = 0;
  for (const Matrix& matrix : {gemm.a, gemm.b, gemm.c}) {
    padded += round_up(matrix.rows, largest_tile) * round_up(matrix.columns, largest_tile);
    end = std::max(end, matrix.offset + matrix.rows * matrix.stride);
  }
  return std::max(padded, end) <= std::size_t{std::numeric_limits<int>::max()};
}

cl_int ask_clblast(cl_device_id device, DType type, ClblastParameters& parameters) {
  const auto precision = type == DType::f32 ? clblast::Precision::kSingle : clblast::Precision::kDouble;
  std::unordered_map<std::string, std::size_t> values;
  for (const char* kernel : {"GemmRoutine", "Xgemm"}) {
    const clblast::StatusCode status = clblast::RetrieveParameters(device, kernel, precision, values);
    if (status != clblast::StatusCode::kSuccess) return static_cast<cl_int>(status);
  }
  // Before 1.6.3, CLBlast swaps the sides of the grid for its GEMMK = 1 kernel. Part of the result is then
  // never computed, and other memory is overwritten.
  constexpr bool swaps_sides =
      std::tuple(CLBLAST_VERSION_MAJOR, CLBLAST_VERSION_MINOR, CLBLAST_VERSION_PATCH) < std::tuple(1, 6, 3);
  parameters = {values["XGEMM_MIN_INDIRECT_SIZE"],
                swaps_sides && values["GEMMK"] == 1 && values["MWG"] != values["NWG"]};
  return CL_SUCCESS;
}

cl_int clblast_scratch_bytes(cl_command_queue queue, const Gemm& g, std::size_t& bytes) {
  return with_real(g.c.type, [&]<class T>(T) {
    return static_cast<cl_int>(clblast::GemmTempBufferSize<T>(
        clblast::Layout::kRowMajor, transposition(g.transpose_a), transposition(g.transpose_b), g.c.rows,
        g.c.columns, g.depth(), g.a.offset, g.a.stride, g.b.offset, g.b.stride, g.c.offset, g.c.stride,
        &queue, bytes));
  });
}

cl_int enqueue_clblast_gemm(cl_command_queue queue, const Gemm& g, cl_mem scratch, cl_event& done) {
  return with_real(g.c.type, [&]<class T>(T) {
    return static_cast<cl_int>(clblast::Gemm<T>(
        clblast::Layout::kRowMajor, transposition(g.transpose_a), transposition(g.transpose_b), g.c.rows,
        g.c.columns, g.depth(), static_cast<T>(g.alpha), memory_of(g.a), g.a.offset, g.a.stride,
        memory_of(g.b), g.b.offset, g.b.stride, static_cast<T>(g.beta), memory_of(g.c), g.c.offset,
        g.c.stride, &queue, &done, scratch));
  });
}

void drop_clblast_programs() { clblast::ClearCache(); }

}  // namespace flatnet::opencl
