#pragma once

#include <nanobind/nanobind.h>

#include "flatnet/trainer.hpp"

/// The package's dataclasses as the engine's structs.
namespace flatnet::python {

Schedule schedule_of(nanobind::handle schedule);
TrainOptions train_options_of(nanobind::handle options);

}  // namespace flatnet::python
