// The C interface for streams. A call that succeeds touches no `thread_local`, not even the error message.
#include <algorithm>

#include "c/calls.hpp"
#include "core/basics.hpp"
#include "evaluate/strided.hpp"
#include "evaluate/strided_stream.hpp"
#include "flatnet/stream.hpp"

struct flatnet_stream {  // NOLINT(readability-identifier-naming)
  flatnet_stream(const flatnet::Network& network, const flatnet::StreamOptions& options)
      : stream(network, options),
        strided(stream),
        input_width(stream.count() * stream.inputs()),
        output_width(stream.count() * stream.outputs()),
        most_steps(flatnet::most_array_bytes / sizeof(double) / std::max(input_width, output_width)),
        is_real_time(options.count == 1 && flatnet::c::runs_on_host(options.device)) {}

  flatnet::Stream stream;
  flatnet::StridedStream strided;
  // The values in one step of all the streams.
  std::size_t input_width;
  std::size_t output_width;
  std::size_t most_steps;
  bool is_real_time;
};

namespace flatnet::c {
namespace {

/// Runs work on a stream, and returns its status. A real-time stream never waits, so it needs no guard
/// against cancellation.
template <class Work>
int with_stream(const char* function, const flatnet_stream* stream, const Work& work) {
  if (stream != nullptr && stream->is_real_time) return bare_status_of(function, work);
  return status_of(function, [&] {
    given(stream, "stream");
    work();
  });
}

template <class T>
int run_steps(const char* function, flatnet_stream* stream, const T* inputs, std::size_t steps, T* outputs) {
  return with_stream(function, stream, [&] {
    // A negative count arrives as a huge one.
    if (steps > stream->most_steps) fail<UsageError>("`steps` is {}", static_cast<std::ptrdiff_t>(steps));
    if (steps == 0) return;
    stream->stream.run(std::span(given(inputs, "inputs"), steps * stream->input_width),
                       std::span(given(outputs, "outputs"), steps * stream->output_width));
  });
}

void check_state(const Stream& stream, const double* state, std::size_t size) {
  const std::size_t needed = stream.count() * stream.state_size();
  if (size != needed)
    fail<UsageError>("the state of {} stream(s) has {} values, not {}", stream.count(), needed, size);
  if (size > 0) given(state, "state");
}

StreamOptions stream_options(const flatnet_stream_options& given, const Device& models) {
  if (static_cast<std::ptrdiff_t>(given.count) < 0)
    fail<UsageError>("`count` is {}", static_cast<std::ptrdiff_t>(given.count));
  return {.count = std::max<std::size_t>(1, given.count),
          .device =
              given.device == nullptr ? models : from_arguments([&] { return Device::named(given.device); }),
          .flush_denormals = given.flush_denormals != 0};
}

}  // namespace
}  // namespace flatnet::c

using namespace flatnet;     // NOLINT(google-build-using-namespace)
using namespace flatnet::c;  // NOLINT(google-build-using-namespace)

int flatnet_stream_new(const flatnet_model* model, const flatnet_stream_options* options,
                       flatnet_stream** stream) {
  return make_handle(__func__, stream, "stream", [&] {
    const StreamOptions chosen = stream_options(options == nullptr ? flatnet_stream_options{} : *options,
                                                given(model, "model")->device);
    return new flatnet_stream(model->network->whole(), chosen);
  });
}

void flatnet_stream_free(flatnet_stream* stream) {
  const platform::NoCancellation whole;
  delete stream;
}

int flatnet_stream_sizes(const flatnet_stream* stream, size_t* count, size_t* inputs, size_t* outputs,
                         size_t* state) {
  return with_stream(__func__, stream, [&] {
    give(count, stream->stream.count());
    give(inputs, stream->stream.inputs());
    give(outputs, stream->stream.outputs());
    give(state, stream->stream.state_size());
  });
}

int flatnet_stream_f32(flatnet_stream* stream, const float* inputs, size_t steps, float* outputs) {
  return run_steps(__func__, stream, inputs, steps, outputs);
}

int flatnet_stream_f64(flatnet_stream* stream, const double* inputs, size_t steps, double* outputs) {
  return run_steps(__func__, stream, inputs, steps, outputs);
}

int flatnet_stream_arrays(flatnet_stream* stream, const flatnet_array* inputs, const flatnet_array* outputs) {
  return with_stream(__func__, stream, [&] {
    stream->strided.run(strided_of(inputs, "inputs"), strided_of(outputs, "outputs"));
  });
}

int flatnet_stream_reset(flatnet_stream* stream) {
  return with_stream(__func__, stream, [&] { stream->stream.reset(); });
}

int flatnet_stream_reset_one(flatnet_stream* stream, size_t index) {
  return with_stream(__func__, stream, [&] {
    // Fortran counts from 1 and C from 0, so the message gives no index. A negative one arrives as a huge
    // one.
    const std::size_t count = stream->stream.count();
    if (static_cast<std::ptrdiff_t>(index) < 0)
      fail<UsageError>("`index` is {} before the first of {} stream(s)", 0 - index, count);
    if (index >= count)
      fail<UsageError>("`index` is {} past the last of {} stream(s)", index - count + 1, count);
    stream->stream.reset(index);
  });
}

int flatnet_stream_get_state(const flatnet_stream* stream, double* state, size_t size) {
  return with_stream(__func__, stream, [&] {
    check_state(stream->stream, state, size);
    std::ranges::copy(stream->stream.state(), state);
  });
}

int flatnet_stream_set_state(flatnet_stream* stream, const double* state, size_t size) {
  return with_stream(__func__, stream, [&] {
    check_state(stream->stream, state, size);
    from_arguments([&] { stream->stream.set_state({state, size}); });
  });
}

int flatnet_stream_take_state(flatnet_stream* stream, const flatnet_stream* other) {
  return with_stream(__func__, stream, [&] {
    from_arguments([&] { stream->stream.take_state(given(other, "other")->stream); });
  });
}
