#pragma once

#include <string>
#include <vector>

#include "core/fail.hpp"
#include "core/lazy.hpp"
#include "core/platform/threads.hpp"
#include "flatnet/evaluator.hpp"
#include "flatnet/flatnet.h"
#include "flatnet/row_evaluator.hpp"

/// What the functions of the C interface share.
struct flatnet_model {  // NOLINT(readability-identifier-naming)
  flatnet_model(flatnet::Network network, const flatnet::Device& chosen)
      : inputs(network.inputs()),
        outputs(network.outputs()),
        device(chosen),
        batches(std::move(network), chosen) {}

  std::size_t inputs;
  std::size_t outputs;
  flatnet::Device device;
  flatnet::Evaluator batches;
  flatnet::Lazy<flatnet::RowEvaluator> rows;
  flatnet::Lazy<std::vector<std::string>> input_names;
  flatnet::Lazy<std::vector<std::string>> output_names;
};

namespace flatnet::c {

/// Keeps the message of the exception that is being handled, and gives its status.
int failure(const char* function);

/// Turns an exception of `work` into a status. The work must not reach a cancellation point, which suits the
/// calls for one row: they would notice the cost of `status_of`.
template <class Work>
int bare_status_of(const char* function, const Work& work) {
  try {
    work();
    return FLATNET_OK;
  } catch (...) {
    return failure(function);
  }
}

/// Runs a call's work and gives its status. A cancelled thread ends before the work starts, so that a loop of
/// calls can be cancelled, and a call has either all of its effects or none.
template <class Work>
int status_of(const char* function, const Work& work) {
  platform::exit_if_cancelled();
  const platform::NoCancellation whole;
  return bare_status_of(function, work);
}

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) fail<UsageError>("`{}` is a null pointer", name);
  return pointer;
}

/// For work in which only an argument can be at fault.
template <class Work>
auto from_arguments(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

/// Sets a handle to what `make` gives, or to null if that fails.
template <class Handle, class Make>
int make_handle(const char* function, Handle** handle, const char* name, const Make& make) {
  if (handle != nullptr) *handle = nullptr;
  return status_of(function, [&] {
    given(handle, name);
    *handle = make();
  });
}

DType type_of(int type, const char* name);
Strided strided_of(const flatnet_array* array, const char* name);

}  // namespace flatnet::c
