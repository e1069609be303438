// Linked into the wheel's engine, whose OpenMP runtime it uses.
#include "process.hpp"

#include <omp.h>

#include "flatnet/device.hpp"
#include "opencl/process.hpp"

namespace flatnet::python {

void stop_workers() { omp_pause_resource_all(omp_pause_soft); }

int exchange_threads(int count) {
  // The host counts its threads once, and must not take a passing limit for the machine's.
  Device::host();
  const int before = omp_get_max_threads();
  omp_set_num_threads(count);
  return before;
}

bool opencl_is_inherited() { return opencl::is_inherited(); }

}  // namespace flatnet::python
