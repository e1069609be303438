// The whole API, except `opencl.hpp` and `mpi.hpp`, which need those libraries' headers. Failures are thrown
// as `flatnet::Error`.
#pragma once

#include "flatnet/device.hpp"
#include "flatnet/embed.hpp"
#include "flatnet/error.hpp"
#include "flatnet/evaluator.hpp"
#include "flatnet/files.hpp"
#include "flatnet/image_ops.hpp"
#include "flatnet/importance.hpp"
#include "flatnet/network.hpp"
#include "flatnet/network_function.hpp"
#include "flatnet/ops.hpp"
#include "flatnet/population.hpp"
#include "flatnet/ranks.hpp"
#include "flatnet/row_evaluator.hpp"
#include "flatnet/solve.hpp"
#include "flatnet/stream.hpp"
#include "flatnet/table.hpp"
#include "flatnet/tensor.hpp"
#include "flatnet/terms.hpp"
#include "flatnet/threads.hpp"
#include "flatnet/trainer.hpp"
