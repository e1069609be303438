#include "opencl/opencl.hpp"

#include "core/fail.hpp"
#include "opencl/backend.hpp"

namespace flatnet::opencl {
namespace {

std::vector<std::shared_ptr<Backend>> make_backends() {
  std::vector<std::shared_ptr<Backend>> all;
  for (const auto& runtime : Runtime::all())
    all.push_back(std::make_shared<OpenClBackend>(runtime, runtime->info()));
  return all;
}

}  // namespace

const std::vector<std::shared_ptr<Backend>>& backends() {
  // Never destroyed, like their runtimes.
  static const auto& all = *new std::vector<std::shared_ptr<Backend>>(make_backends());
  return all;
}

std::shared_ptr<Backend> backend_for(void* queue) {
  const std::shared_ptr<Runtime> runtime = Runtime::on_queue(queue);
  return std::make_shared<OpenClBackend>(runtime, runtime->info());
}

Runtime& runtime_behind(Backend& backend) {
  if (backend.is_host()) fail("the host is not an OpenCL device");
  return static_cast<OpenClBackend&>(backend).runtime();
}

}  // namespace flatnet::opencl
