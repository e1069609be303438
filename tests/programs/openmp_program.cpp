// flatnet keeps to the settings of its program's OpenMP, as they change.
#include <omp.h>

#include <cstdio>

#include "flatnet/flatnet.hpp"

int main() {
  const int usual = omp_get_max_threads();
  omp_set_num_threads(1);
  const std::size_t limited = flatnet::thread_count();
  omp_set_num_threads(usual);
  const std::size_t lifted = flatnet::thread_count();
  std::size_t within_region = 0;
#pragma omp parallel num_threads(2)
#pragma omp single
  within_region = flatnet::thread_count();
  std::printf("%zu under a limit, %zu after it, %zu in a parallel region\n", limited, lifted, within_region);
  return limited == 1 && lifted == 2 && within_region == 1 ? 0 : 1;
}
