// Ranks that outnumber their cores must sleep while they wait. On a busy machine, each yield would give the
// core to another program for a whole time slice.
#include <sched.h>

#include <cstdio>
#include <flatnet/mpi.hpp>
#include <vector>

#include "core/platform/threads.hpp"

namespace {

thread_local int yields = 0;

}  // namespace

extern "C" int sched_yield() noexcept {
  ++yields;
  return 0;
}

int main() {
  using namespace flatnet;
  platform::CoreSet one;
  one.add(platform::CoreSet::of_this_thread().members().at(0));
  one.bind();
  const std::shared_ptr<Ranks> ranks = mpi::world();
  yields = 0;
  std::vector<float> values(1000, static_cast<float>(ranks->rank() + 1));
  ranks->sum(values);
  std::printf("%d yields\n", yields);
  return yields == 0 && values == std::vector<float>(1000, 1 + 2 + 3) ? 0 : 1;
}
