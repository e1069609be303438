// The C interface for loading models, and for the options of an ONNX file.
#include <algorithm>

#include "c/calls.hpp"
#include "core/limits.hpp"
#include "flatnet/files.hpp"

struct flatnet_load_options : flatnet::LoadOptions {};  // NOLINT(readability-identifier-naming)

namespace flatnet::c {
namespace {

template <class Value>
void set_once(std::map<std::string, Value>& values, const char* input, Value value) {
  if (!values.emplace(given(input, "input"), std::move(value)).second)
    fail<UsageError>("the input {} has been given already", quote(input));
}

/// Returns a copy of the caller's numbers. A negative count arrives as a huge one.
template <class T>
std::vector<T> copy_of(const T* numbers, std::size_t count, const char* name) {
  if (count > limits::network_values) fail<UsageError>("`count` is {}", static_cast<std::ptrdiff_t>(count));
  if (count == 0) return {};
  return std::vector<T>(given(numbers, name), numbers + count);
}

LoadOptions or_defaults(const LoadOptions* options) { return options == nullptr ? LoadOptions{} : *options; }

int load_file(const char* function, const char* path, const LoadOptions* options, flatnet_model** model) {
  return make_handle(function, model, "model",
                     [&] { return new flatnet_model(load(given(path, "path"), or_defaults(options))); });
}

int load_memory(const char* function, const void* bytes, std::size_t size, const LoadOptions* options,
                flatnet_model** model) {
  return make_handle(function, model, "model", [&] {
    return new flatnet_model(
        load_bytes({static_cast<const char*>(given(bytes, "bytes")), size}, or_defaults(options)));
  });
}

}  // namespace
}  // namespace flatnet::c

using namespace flatnet;     // NOLINT(google-build-using-namespace)
using namespace flatnet::c;  // NOLINT(google-build-using-namespace)

int flatnet_load(const char* path, flatnet_model** model) {
  return load_file(__func__, path, nullptr, model);
}

int flatnet_load_with(const char* path, const flatnet_load_options* options, flatnet_model** model) {
  return load_file(__func__, path, options, model);
}

int flatnet_load_bytes(const void* bytes, size_t size, flatnet_model** model) {
  return load_memory(__func__, bytes, size, nullptr, model);
}

int flatnet_load_bytes_with(const void* bytes, size_t size, const flatnet_load_options* options,
                            flatnet_model** model) {
  return load_memory(__func__, bytes, size, options, model);
}

int flatnet_load_options_new(flatnet_load_options** options) {
  return make_handle(__func__, options, "options", [] { return new flatnet_load_options; });
}

void flatnet_load_options_free(flatnet_load_options* options) { delete options; }

int flatnet_load_options_output(flatnet_load_options* options, const char* output) {
  return status_of(__func__, [&] {
    std::vector<std::string>& kept = given(options, "options")->outputs;
    if (std::ranges::count(kept, std::string(given(output, "output"))) > 0)
      fail<UsageError>("the output {} has been given already", quote(output));
    kept.emplace_back(output);
  });
}

int flatnet_load_options_state(flatnet_load_options* options, const char* input, const char* output) {
  return status_of(__func__, [&] {
    set_once(given(options, "options")->state, input, std::string(given(output, "output")));
  });
}

int flatnet_load_options_shape(flatnet_load_options* options, const char* input, const size_t* sizes,
                               size_t count) {
  return status_of(
      __func__, [&] { set_once(given(options, "options")->shapes, input, copy_of(sizes, count, "sizes")); });
}

int flatnet_load_options_constant(flatnet_load_options* options, const char* input, const double* values,
                                  size_t count) {
  return status_of(__func__, [&] {
    set_once(given(options, "options")->constants, input, copy_of(values, count, "values"));
  });
}
