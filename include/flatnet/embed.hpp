// Exports a network as C or OpenCL C that needs nothing of flatnet.
#pragma once

#include <string>
#include <string_view>

#include "flatnet/export.h"
#include "flatnet/network.hpp"

/// `name` is a C identifier of up to 64 characters. It starts every name in the code, so that several
/// networks can share a program: `name_run`, `name_jacobian`, and the sizes `NAME_INPUTS`, `NAME_OUTPUTS` and
/// `NAME_WEIGHTS`. T is the network's `float` or `double`. `name_jacobian` takes the arguments of `name_run`,
/// and then a `T*` for each output's derivative by each input, as [output][input].
///
/// A network of sequences that can be streamed also gets the type `name_state`, `name_reset(state)`, and
/// `name_step`, which takes a state before the inputs and has the sizes `NAME_STEP_INPUTS` and
/// `NAME_STEP_OUTPUTS`. If the network has a state and no window, it gets no `name_run` or `name_jacobian`.
namespace flatnet {

/// Returns OpenCL C for `void name_run(global const T* weights, const T* inputs, T* outputs)`, which a kernel
/// calls for one row in private memory. `weights` is a buffer of `network.flat().weights`, as T.
/// `name_run_rows` and `name_jacobian_rows` take `NAME_ROWS` rows, one after another. A function that needs
/// more than 16,384 values of private memory is left out. Throws if that leaves neither a row nor a step.
FLATNET_API std::string to_opencl_c(const Network& network, std::string_view name);

/// A C99 header that holds the weights and `void name_run(const T* inputs, T* outputs)`, for one row. Throws
/// if a weight is not finite.
FLATNET_API std::string to_c_header(const Network& network, std::string_view name);
/// The same as a source file, whose functions Fortran or any other language can link.
FLATNET_API std::string to_c_source(const Network& network, std::string_view name);

}  // namespace flatnet
