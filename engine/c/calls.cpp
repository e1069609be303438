#include "c/calls.hpp"

#include <array>
#include <cstdio>

#include "core/basics.hpp"

namespace flatnet::c {
namespace {

/// A fixed buffer, since the failure to report may be that memory has run out.
thread_local std::array<char, 2048> last_message{};

template <class T>
flatnet_array rows_over(const T* values, std::size_t rows, std::size_t columns) {
  const Strided array = Strided::over(values, rows, columns);
  return {array.data, 8 * sizeof(T), {rows, columns, 0}, {array.strides[0], array.strides[1], 0}};
}

}  // namespace

int failure(const char* function) {
  const auto report = [&](int status, const char* message) {
    std::snprintf(last_message.data(), last_message.size(), "%s: %s", function, message);
    return status;
  };
  try {
    throw;
  } catch (const UsageError& error) {
    return report(FLATNET_BAD_ARGUMENT, error.what());
  } catch (const ResourceError& error) {
    return report(FLATNET_TOO_LARGE, error.what());
  } catch (const std::bad_alloc&) {
    return report(FLATNET_TOO_LARGE, "there is not enough memory");
  } catch (const DivergedError& error) {
    return report(FLATNET_DIVERGED, error.what());
  } catch (const std::exception& error) {
    return report(FLATNET_FAILED, error.what());
  } catch (...) {
    return report(FLATNET_FAILED, "an unknown error");
  }
}

DType type_of(int type, const char* name) {
  if (type != FLATNET_F32 && type != FLATNET_F64)
    fail<UsageError>("the type of `{}` is {}, not FLATNET_F32 or FLATNET_F64", name, type);
  return type == FLATNET_F32 ? DType::f32 : DType::f64;
}

Strided strided_of(const flatnet_array* array, const char* name) {
  given(array, name);
  return {array->data,
          type_of(array->type, name),
          {array->shape[0], array->shape[1], std::max<std::size_t>(1, array->shape[2])},
          {array->strides[0], array->strides[1], array->strides[2]}};
}

}  // namespace flatnet::c

const char* flatnet_last_error() { return flatnet::c::last_message.data(); }

const char* flatnet_version() { return FLATNET_VERSION; }

flatnet_array flatnet_rows_f32(const float* values, size_t rows, size_t columns) {
  return flatnet::c::rows_over(values, rows, columns);
}

flatnet_array flatnet_rows_f64(const double* values, size_t rows, size_t columns) {
  return flatnet::c::rows_over(values, rows, columns);
}
