#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "device/backend.hpp"
#include "plan/tuning.hpp"

namespace flatnet::opencl {

/// A built program with its kernel objects.
class Program;

/// A kernel's arguments, in order.
class Arguments {
 public:
  struct Value {
    std::array<std::byte, 8> bytes;
    std::size_t size;
  };

  Arguments& buffer(const Matrix& matrix) { return add(matrix.memory); }
  /// The buffer, the offset and the stride.
  Arguments& matrix(const Matrix& matrix) { return buffer(matrix).longs(matrix.offset, matrix.stride); }
  Arguments& real(DType type, double value) {
    return type == DType::f32 ? add(static_cast<float>(value)) : add(value);
  }
  template <class... Numbers>
  Arguments& ints(Numbers... numbers) {
    return (add(static_cast<std::uint32_t>(numbers)), ...);
  }
  template <class... Numbers>
  Arguments& longs(Numbers... numbers) {
    return (add(static_cast<std::uint64_t>(numbers)), ...);
  }

  [[nodiscard]] const std::vector<Value>& values() const { return values_; }

 private:
  template <class T>
  Arguments& add(T value) {
    values_.push_back({{}, sizeof(T)});
    std::memcpy(values_.back().bytes.data(), static_cast<const void*>(&value), sizeof(T));
    return *this;
  }

  std::vector<Value> values_;
};

/// Kernels loop over their work, so any grid gives the whole result.
struct Grid {
  std::size_t groups = 1;
  std::size_t group_size = 1;
  std::size_t slices = 1;  ///< The second dimension.
  static constexpr std::size_t most_slices = 32768;

  /// For `items` independent pieces that touch `values` values in all.
  static Grid covering(const Tuning& tuning, std::size_t items, std::size_t values);
};

/// One OpenCL device with its context, its queue and its programs. Any thread may call it.
class Runtime {
 public:
  /// Every usable device, in the loader's order. These are never destroyed: releasing a context while the
  /// process exits crashes several drivers.
  static const std::vector<std::shared_ptr<Runtime>>& all();
  /// The runtime that has this `cl_command_queue`, which is made if there is none.
  static std::shared_ptr<Runtime> on_queue(void* queue);
  virtual ~Runtime() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  [[nodiscard]] virtual DeviceCounters counters() const = 0;
  virtual void finish() = 0;

  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  virtual void copy(const Matrix& from, const Matrix& to) = 0;
  virtual void zero(const Matrix& matrix) = 0;

  /// Builds each distinct source once.
  virtual std::shared_ptr<Program> build(const std::string& source) = 0;
  virtual void launch(Program& program, const std::string& kernel, const Arguments& arguments, Grid grid) = 0;
  virtual void clblast_gemm(const Gemm& gemm) = 0;

  struct Handles {
    void* context;
    void* queue;
  };
  virtual Handles handles() = 0;
  /// Both of these take or give `cl_event`s.
  virtual void wait_for(std::span<void* const> events) = 0;
  virtual std::shared_ptr<void> mark() = 0;
};

}  // namespace flatnet::opencl
