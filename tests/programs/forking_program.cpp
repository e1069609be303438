// A child that is forked while its parent has work queued gets an error from OpenCL, and can exit as usual.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <string_view>

#include "flatnet/flatnet.hpp"

using namespace flatnet;  // NOLINT(google-build-using-namespace)

int main() {
  const Tensor zeros = Tensor::zeros({2048, 2048}, DType::f32, Device::named("opencl"));
  for (int copy = 0; copy < 8; ++copy) static_cast<void>(zeros.clone());
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    try {
      static_cast<void>(zeros.view({0, 1}, {0, 1}).item());
    } catch (const Error& error) {
      std::puts(error.what());
      return std::string_view(error.what()).find("forked") == std::string_view::npos ? 1 : 0;
    }
    return 1;
  }
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0 && zeros.view({0, 1}, {0, 1}).item() == 0 ? 0 : 1;
}
