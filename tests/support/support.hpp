#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "flatnet/flatnet.hpp"
#include "host/cores.hpp"
#include "oracle.hpp"

namespace support {

using namespace flatnet;  // NOLINT(google-build-using-namespace)
using oracle::Values;

inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// A sanitizer takes memory and time of its own, so bounds on those do not hold.
inline constexpr bool sanitized = FLATNET_SANITIZED;

/// Fails the test if there is none.
std::vector<Device> opencl_devices();
/// The host, then the OpenCL devices.
std::vector<Device> all_devices();
bool supports(const Device& device, DType type);

enum class LocalMemory : std::uint8_t { real, none };

/// The first OpenCL device, described as a small GPU with memory of its own. It has 32 KiB of local memory
/// for 256 work-items, which is the least of any real one.
Device posing_gpu(std::size_t units = 3, std::size_t items = 256, LocalMemory local = LocalMemory::real);

/// A device with a forced path and schedule.
struct Way {
  Device device;
  Schedule schedule;
  std::string name;
};

/// These need no build, or share one.
std::vector<Way> host_ways();
std::vector<Way> table_ways();
/// Fused and layered under both schedules, and CLBlast: a build each for every network and goal.
std::vector<Way> generated_ways();
std::vector<Way> all_ways();
/// Each device as it is by default.
std::vector<Way> default_ways();

/// Runs `body` once for each instruction set that the host kernels were built for and this processor has.
void for_each_instruction_set(const std::function<void()>& body);

/// Gives the host so many threads while it lives, however many cores there are.
class ChosenThreads {
 public:
  explicit ChosenThreads(std::size_t threads) { host::choose_threads(threads); }
  ChosenThreads(const ChosenThreads&) = delete;
  ChosenThreads& operator=(const ChosenThreads&) = delete;
  ~ChosenThreads() { host::choose_threads(before_); }

 private:
  std::size_t before_ = host::chosen_threads();
};

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  std::size_t between(std::size_t low, std::size_t high) { return low + engine_() % (high - low + 1); }
  bool chance(double share) { return static_cast<double>(engine_()) < share * 0x1p32; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[between(0, choices.size() - 1)];
  }
  /// Exact in float32, with this share of zeros.
  Values reals(std::size_t count, double low = -1, double high = 1, double zeros = 0);
  Values integers(std::size_t count, int largest = 4);

 private:
  std::mt19937 engine_;
};

Tensor tensor(const Values& values, Extent extent, DType type = DType::f32,
              const Device& device = Device::host());
Values values(const Tensor& tensor);

/// A view with a row stride, inside a border of NaN that `check_intact` looks for afterwards.
struct Guarded {
  Guarded(const Values& values, Extent extent, DType type, const Device& device);
  void check_intact() const;

  Tensor whole;
  Tensor view;
};

/// The rounding error allowed after a few layers, as a share of the largest value: 256 units in the last
/// place.
double tolerance(DType type);

/// Each error is at most `share` of the largest finite expected value. NaN and infinities must match exactly.
void check_close(const Values& actual, const Values& expected, double share);
/// `check_close` for each layer's part of a value for every weight, so that no layer's large values hide
/// another's errors.
void check_by_layer(const FlatNetwork& network, const Values& actual, const Values& expected, double share);
/// Each error is at most `share` of its own expected value, plus `floor`.
void check_each(const Values& actual, const Values& expected, double share, double floor = 0);
inline void check_equal(const Values& actual, const Values& expected) { check_each(actual, expected, 0); }

/// `call` throws a `flatnet::Error` whose message holds every one of `parts`.
void check_error(const std::function<void()>& call, const std::vector<std::string>& parts);

/// A folder that is removed afterwards.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  void write(const std::string& name, const std::string& bytes) const;
  [[nodiscard]] std::string read(const std::string& name) const;

 private:
  std::filesystem::path path_;
};

}  // namespace support
