// What the functions of the C interface share: the model's handle, and turning exceptions into statuses.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/fail.hpp"
#include "core/lazy.hpp"
#include "core/platform/threads.hpp"
#include "evaluate/stored_network.hpp"
#include "flatnet/evaluator.hpp"
#include "flatnet/flatnet.h"
#include "flatnet/row_evaluator.hpp"

/// Each way of evaluating packs the weights for its own kernels, and few programs use more than one way. So a
/// model holds only the plain weights until it is used.
struct flatnet_model {  // NOLINT(readability-identifier-naming)
  flatnet_model(std::shared_ptr<const flatnet::StoredNetwork> stored, flatnet::Device chosen);
  explicit flatnet_model(flatnet::Network whole, const flatnet::Device& chosen = {})
      : flatnet_model(std::make_shared<flatnet::StoredNetwork>(std::move(whole)), chosen) {}

  const flatnet::Evaluator& batches() const;
  /// Throws if the model is only meant for streams, since other calls would start each row from an empty
  /// state.
  void check_rows_are_independent() const;

  std::shared_ptr<const flatnet::StoredNetwork> network;
  std::size_t inputs;
  std::size_t outputs;
  flatnet::Device device;
  flatnet::Lazy<flatnet::RowEvaluator> rows;
  flatnet::Lazy<std::vector<std::string>> input_names;
  flatnet::Lazy<std::vector<std::string>> output_names;

 private:
  mutable std::mutex mutex_;
  mutable std::optional<flatnet::Evaluator> first_batches_;
  flatnet::Lazy<flatnet::Evaluator> batches_;
};

namespace flatnet::c {

/// Stores the message of the exception that is being handled, and returns its status.
int failure(const char* function);

/// Runs `work`, and turns any exception into a status. The work must not reach a thread cancellation point.
/// It is for the calls on one row, where the cost of `status_of` would show.
template <class Work>
int bare_status_of(const char* function, const Work& work) {
  try {
    work();
    return FLATNET_OK;
  } catch (...) {
    return failure(function);
  }
}

/// Runs a call's work and returns its status. A cancelled thread ends before the work starts and never during
/// it. So a loop of calls can be cancelled, and a call has either all of its effects or none.
template <class Work>
int status_of(const char* function, const Work& work) {
  platform::exit_if_cancelled();
  const platform::NoCancellation whole;
  return bare_status_of(function, work);
}

template <class T>
/// Returns the pointer, or throws if it is null.
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) fail<UsageError>("`{}` is a null pointer", name);
  return pointer;
}

/// Runs work in which only an argument can be at fault, so that any error becomes a `UsageError`.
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

/// Stores a number, unless the caller has passed null because it does not want that one.
inline void give(std::size_t* place, std::size_t number) {
  if (place != nullptr) *place = number;
}

inline bool runs_on_host(const Device& device) {
  return device.is_auto() || device.info().kind == DeviceKind::host;
}

DType type_of(int type, const char* name);
Strided strided_of(const flatnet_array* array, const char* name);

}  // namespace flatnet::c
