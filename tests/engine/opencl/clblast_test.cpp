#include <clblast.h>

#include "support/faults.hpp"

using namespace support;

// It changes CLBlast's parameters for the rest of the process, so it has a test of its own in CMakeLists.txt.
TEST_CASE("a product is whole under parameters that CLBlast would launch wrongly" * doctest::skip()) {
  const Device device = opencl_devices()[0];
  cl_device_id id = nullptr;
  clGetCommandQueueInfo(opencl::queue_of(device), CL_QUEUE_DEVICE, sizeof(cl_device_id),
                        static_cast<void*>(&id), nullptr);
  const auto override = [&](const char* kernel, const std::unordered_map<std::string, std::size_t>& values) {
    REQUIRE(clblast::OverrideParameters(id, kernel, clblast::Precision::kSingle, values) ==
            clblast::StatusCode::kSuccess);
  };
  override("GemmRoutine", {{"XGEMM_MIN_INDIRECT_SIZE", 0}});
  override("Xgemm", {{"GEMMK", 1},
                     {"KREG", 4},
                     {"KWG", 1},
                     {"KWI", 1},
                     {"MDIMA", 8},
                     {"MDIMC", 8},
                     {"MWG", 32},
                     {"NDIMB", 8},
                     {"NDIMC", 8},
                     {"NWG", 64},
                     {"SA", 0},
                     {"SB", 0},
                     {"STRM", 0},
                     {"STRN", 0},
                     {"VWM", 1},
                     {"VWN", 1}});
  constexpr std::size_t side = 128;
  Random random(1);
  const Values a = random.integers(side * side);
  const Values b = random.integers(side * side);
  Values expected(side * side);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    for (std::size_t k = 0; k < side; ++k) expected[i] += a[i / side * side + k] * b[k * side + i % side];
  }
  const Guarded product(Values(side * side, 7), {side, side}, DType::f32, device);
  ops::gemm(tensor(a, {side, side}, DType::f32, device), tensor(b, {side, side}, DType::f32, device),
            {.products = Products::clblast}, product.view);
  check_equal(values(product.view), expected);
  product.check_intact();
}
