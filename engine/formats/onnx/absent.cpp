// Takes the place of this folder's other files in a build without the ONNX library.
#include "core/fail.hpp"
#include "formats/onnx/onnx.hpp"

namespace flatnet {
namespace {

[[noreturn]] void absent() {
  fail("this flatnet was built without ONNX; install libonnx-dev and libprotobuf-dev, and build it again");
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real import consumes the bytes.
Network import_onnx(std::string /*bytes*/, const WeightFolder& /*folder*/, const LoadOptions& /*options*/) {
  absent();
}

std::string export_onnx(const Network& /*network*/) { absent(); }

}  // namespace flatnet
