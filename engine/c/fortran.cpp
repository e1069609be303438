// The calls that only the Fortran module makes. A pure Fortran procedure may not print or stop, and a
// compiler may assume that a pure function writes no memory. So these are subroutines, with a status as an
// argument.
#include <cstdio>
#include <cstdlib>

#include "c/calls.hpp"

extern "C" {

FLATNET_API void flatnet_fortran_row_f32(const flatnet_model* model, const float* inputs, float* outputs,
                                         float* jacobian, int* status) {
  *status = flatnet_row_f32(model, inputs, outputs, jacobian);
}

FLATNET_API void flatnet_fortran_row_f64(const flatnet_model* model, const double* inputs, double* outputs,
                                         double* jacobian, int* status) {
  *status = flatnet_row_f64(model, inputs, outputs, jacobian);
}

FLATNET_API void flatnet_fortran_row_arrays(const flatnet_model* model, const flatnet_array* inputs,
                                            const flatnet_array* outputs, const flatnet_array* jacobian,
                                            int* status) {
  *status = flatnet_row_arrays(model, inputs, outputs, jacobian);
}

FLATNET_API void flatnet_fortran_outside_f32(const flatnet_model* model, const float* inputs, double margin,
                                             int* outside, int* status) {
  *status = flatnet_outside_f32(model, inputs, margin, outside);
}

FLATNET_API void flatnet_fortran_outside_f64(const flatnet_model* model, const double* inputs, double margin,
                                             int* outside, int* status) {
  *status = flatnet_outside_f64(model, inputs, margin, outside);
}

/// Makes a fault that the module has found this thread's latest failure.
FLATNET_API void flatnet_fortran_refuse(const char* procedure, const char* cause, int* status) {
  *status = flatnet::c::bare_status_of(procedure, [&] { throw flatnet::UsageError(cause); });
}

/// Prints the latest failure and ends the program, as `error stop 1` would.
FLATNET_API void flatnet_fortran_stop(const int* /*status*/) {
  static_cast<void>(std::fprintf(stderr, "%s\n", flatnet_last_error()));
  std::exit(1);  // NOLINT(concurrency-mt-unsafe): Fortran's files are flushed only by `exit`.
}
}
