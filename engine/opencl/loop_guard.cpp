#include "opencl/loop_guard.hpp"

#include "codegen/opencl_library.hpp"
#include "core/fail.hpp"

namespace flatnet::opencl {

bool cuts_loops(const DeviceInfo& device) { return device.name.find("llvmpipe") != std::string::npos; }

std::string with_loop_guards(std::string_view source) {
  std::string guarded(codegen::kernel_file("loop_guard.cl"));
  const auto take = [&](std::size_t count) {
    guarded += source.substr(0, count);
    source.remove_prefix(count);
  };
  for (std::size_t kernel = 0; (kernel = source.find("\nkernel void ")) != std::string_view::npos;) {
    const std::size_t body = source.find(") {\n", kernel);
    if (body == std::string_view::npos || source.find('{', kernel) != body + 2)
      fail("a kernel's body must start on a line of its own, or its loops cannot be guarded");
    take(body);
    guarded += ", global int* loop_guard";
    // A kernel ends at the first brace that starts a line, or at a `return` before that.
    while (source.find("return;") < source.find("\n}")) {
      take(source.find("return;"));
      guarded += "return check_loops(loop_guard)";
      source.remove_prefix(std::string_view("return").size());
    }
    take(source.find("\n}"));
    guarded += "\n  check_loops(loop_guard);";
  }
  return guarded += source;
}

}  // namespace flatnet::opencl
