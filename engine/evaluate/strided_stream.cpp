#include "evaluate/strided_stream.hpp"

#include <algorithm>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "evaluate/strided.hpp"

namespace flatnet {
namespace {

/// Returns some steps of the caller's array, with the axes in the stream's order: streams, steps, values.
Strided block_of(const Strided& array, Range steps) {
  return {static_cast<char*>(array.data) + static_cast<std::ptrdiff_t>(steps.start) * array.strides[0],
          array.type,
          {array.shape[2], steps.count, array.shape[1]},
          {array.strides[2], array.strides[0], array.strides[1]}};
}

/// Whether no step's outputs can overwrite the inputs of a later step.
bool keeps_later_inputs(const Strided& inputs, const Strided& outputs) {
  const std::size_t steps = inputs.rows();
  if (steps == 1 || !may_overlap(inputs, outputs)) return true;
  if (inputs.strides[0] != outputs.strides[0]) return false;
  if (inputs.data == outputs.data && inputs.type == outputs.type && inputs.shape == outputs.shape &&
      inputs.strides == outputs.strides)
    return true;
  // Both arrays advance alike, so what holds for the first step holds for each.
  return !may_overlap(block_of(outputs, {0, 1}), block_of(inputs, {1, steps - 1}));
}

}  // namespace

StridedStream::StridedStream(Stream& stream)
    : stream_(stream),
      block_steps_(
          std::clamp<std::size_t>(1024 / (stream.count() * (stream.inputs() + stream.outputs())), 1, 64)),
      inputs_(block_steps_ * stream.count() * stream.inputs()),
      outputs_(block_steps_ * stream.count() * stream.outputs()) {}

void StridedStream::run(const Strided& inputs, const Strided& outputs) {
  const std::size_t steps = inputs.rows();
  const std::size_t count = stream_.count();
  const auto check_shape = [&](const char* role, const Strided& array, std::size_t values) {
    if (array.shape != std::array{steps, values, count})
      fail<UsageError>(
          "the {} are {} step(s) of {} value(s) for {} stream(s), but {} of {} for {} are needed", role,
          array.shape[0], array.shape[1], array.shape[2], steps, values, count);
  };
  check_shape("inputs", inputs, stream_.inputs());
  check_shape("outputs", outputs, stream_.outputs());
  check_array("inputs", inputs, inputs.shape);
  check_result("outputs", outputs, outputs.shape);
  if (steps == 0) return;

  const Matrix from = matrix_over(block_of(inputs, {0, steps}), inputs.type);
  const Matrix to = matrix_over(block_of(outputs, {0, steps}), inputs.type);
  if (from && to && from.contiguous() && to.contiguous() && !may_overlap(inputs, outputs)) {
    return with_real(inputs.type, [&]<class T>(T) {
      stream_.run(std::span<const T>(from.row<T>(), count * from.columns),
                  std::span(to.row<T>(), count * to.columns));
    });
  }
  if (!keeps_later_inputs(inputs, outputs)) fail<UsageError>("the outputs overlap the inputs of later steps");

  // A double holds either precision exactly, so the buffer changes no bits.
  const DefaultVectorFloats floats;
  for (std::size_t first = 0; first < steps; first += block_steps_) {
    const Range block{first, std::min(block_steps_, steps - first)};
    const Extent read{count, block.count * stream_.inputs()};
    const Extent written{count, block.count * stream_.outputs()};
    read_rows(block_of(inputs, block), 0, host_matrix(inputs_.data(), DType::f64, read));
    stream_.run(std::span(inputs_).first(read.size()), std::span(outputs_).first(written.size()));
    write_rows(host_matrix(outputs_.data(), DType::f64, written), block_of(outputs, block), 0);
  }
}

}  // namespace flatnet
