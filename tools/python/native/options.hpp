#pragma once

#include <nanobind/nanobind.h>

#include "flatnet/table.hpp"
#include "flatnet/trainer.hpp"

/// The package's dataclasses as the engine's structs.
namespace flatnet::python {

Schedule schedule_of(nanobind::handle schedule);
TrainOptions train_options_of(nanobind::handle options);
TableSettings table_settings_of(nanobind::handle settings);

}  // namespace flatnet::python
