// What the manual's snippets take for granted. A page's own namespace holds what only that page means by a
// name.
#pragma once

#include <filesystem>
#include <flatnet/flatnet.hpp>
#include <flatnet/opencl.hpp>
#include <iostream>

using namespace flatnet;

struct Page {
  static inline std::vector<std::pair<const char*, void (*)()>> all;

  Page(const char* name, void (*snippets)()) { all.emplace_back(name, snippets); }
};

int main() {
  const std::filesystem::path top = std::filesystem::current_path();
  for (const auto& [name, snippets] : Page::all) {
    std::cerr << name << '\n';
    std::filesystem::current_path(top / name);
    snippets();
  }
}

constexpr std::size_t rows = 10;
constexpr std::size_t columns = 784;
const Device device = Device::host();
const Network network = Network::input(columns).dense(4, "relu").dense(10, "softmax").build();
const std::vector<float> values(rows* columns, 0.5);
const std::vector<float> images = values;
const std::vector<float> classes(rows, 7);
const Tensor inputs = Tensor::from(values, {rows, columns});
const Tensor targets = Tensor::from(std::vector(rows * 10, 0.1F), {rows, 10});
const Tensor outputs = targets.clone();
const Dataset data{inputs, targets};

namespace page_activations {
NetworkBuilder builder = Network::input(4);
}

namespace page_cluster {
const Dataset shard = data;
}

namespace page_convolution {
const Tensor images = Tensor::zeros({2, 3 * 32 * 32});
const Tensor filters = Tensor::zeros({16, 3 * 3 * 3});
const Tensor bias = Tensor::zeros({1, 16});
}  // namespace page_convolution

namespace page_evaluation {
const Tensor vectors = targets;
std::vector<float> row(columns);
std::vector<float> result(10);
}  // namespace page_evaluation

namespace page_training {
Tensor slopes_of(const Tensor& given) { return ops::subtract(given, targets); }
}  // namespace page_training

namespace page_populations {
const Tensor inputs = ::inputs.view({}, {0, 4});
const Tensor targets = ::targets.view({}, {0, 1});
std::vector<float> states(16 * 4);
std::vector<float> pushes(16);
}  // namespace page_populations

namespace page_embedding {
const Device own = Device::named("opencl");
const Dataset buffers = data.to(own);
cl_command_queue queue = opencl::queue_of(own);
cl_mem input_buffer = opencl::buffer_of(buffers.inputs);
cl_mem output_buffer = opencl::buffer_of(buffers.targets);
const opencl::Event inputs_ready = opencl::mark(own);

void build_program(const std::string& source) {
  const char* text = source.c_str();
  cl_program program = clCreateProgramWithSource(opencl::context_of(own), 1, &text, nullptr, nullptr);
  if (clBuildProgram(program, 0, nullptr, "", nullptr, nullptr) != CL_SUCCESS)
    throw Error("the kernel does not build");
  clReleaseProgram(program);
}
}  // namespace page_embedding
