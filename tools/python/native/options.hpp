// Converts the Python package's dataclasses of options into the engine's structs.
#pragma once

#include <nanobind/nanobind.h>

#include "flatnet/table.hpp"
#include "flatnet/trainer.hpp"

namespace flatnet::python {

Schedule schedule_of(nanobind::handle schedule);
TrainOptions train_options_of(nanobind::handle options);
TableSettings table_settings_of(nanobind::handle settings);

}  // namespace flatnet::python
