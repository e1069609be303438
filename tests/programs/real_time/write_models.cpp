// Writes the models that the tests of quiet streams load, in both precisions, and lists their files in
// models.txt. A step has at most 1,024 inputs and 8 outputs.
#include <fstream>
#include <map>

#include "flatnet/files.hpp"

int main() {
  using namespace flatnet;
  NetworkBuilder stack = Network::sequence(8, 1).dense(12);
  for (const std::size_t dilation : {1, 2, 7, 64, 2000}) {
    const std::string before = "before_" + std::to_string(dilation);
    stack.name(before).causal_convolution(12, 3, "tanh", dilation).add(before);
  }
  const std::map<std::string, NetworkBuilder> models{
      {"lstm", Network::sequence(8, 3).lstm(40).dense(2)},
      {"convolutions", stack.dense(1)},
      {"images", Network::input({.channels = 4, .height = 16, .width = 16, .steps = 5})
                     .convolution(32, {.size = 3, .padding = Padding::same()}, "relu")
                     .convolution(16, {.size = 3, .padding = Padding::same()}, "tanh")
                     .max_pool({2, 2})
                     .dense(10)
                     .gru(6)
                     .last()},
      {"stateless", Network::input(5).dense(300, "gelu").layer_norm().dense(4, "softmax")},
      // Its scratch takes many pages.
      {"wide", Network::input(2).dense(20000, "relu").dense(1)},
      // These functions call the C library.
      {"library", Network::sequence(8, 2).rnn(3, "sin(1e9 * x)").formula("pow(abs(x), x)")}};
  std::ofstream list("models.txt");
  for (const auto& [name, builder] : models) {
    for (const DType type : {DType::f32, DType::f64}) {
      const std::string file = name + (type == DType::f32 ? "_f32" : "_f64") + ".flatnet";
      save(builder.build({.precision = type}), file);
      list << file << '\n';
    }
  }
}
