// A driver that ends every process that loads it.
#include <cstdlib>

namespace {

[[gnu::constructor]] void crash_on_loading() { std::abort(); }

}  // namespace
