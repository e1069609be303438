// Checks that `RowEvaluator::run` with a workspace is quiet, on threads that have never called it before.
#include <cmath>
#include <memory>
#include <vector>

#include "flatnet/row_evaluator.hpp"
#include "watch.h"

using namespace flatnet;

namespace {

struct Rows {
  explicit Rows(const Network& network) : evaluator(network) {}

  RowEvaluator evaluator;
  RowEvaluator::Workspace workspace = evaluator.workspace();
  std::vector<float> inputs = std::vector(512, 0.5F);
  std::vector<float> outputs = std::vector<float>(3);
  std::vector<float> jacobian = std::vector<float>(3 * inputs.size());
};

const NetworkBuilder* next_builder = nullptr;
std::unique_ptr<Rows> rows;

void prepare() { rows = std::make_unique<Rows>(next_builder->build()); }

void work() {
  auto& [evaluator, workspace, inputs, outputs, jacobian] = *rows;
  evaluator.run(inputs, outputs, workspace);
  evaluator.run(inputs, outputs, workspace, jacobian);
  // A NaN sends a wide convolution to another kernel.
  inputs[5] = NAN;
  evaluator.run(inputs, outputs, workspace, jacobian);
}

}  // namespace

int main() {
  check_counters();
  NetworkBuilder image =
      Network::input({16, 4, 8}).convolution(16, {.size = 3, .padding = Padding::same()}, "tanh");
  image.convolution(3, {.size = 2}, "gelu")
      .softmax(Axis::height)
      .max_pool({2, 1})
      .dense(20, "silu")
      .layer_norm();
  // The second network has steps without generated code, and the third leaves out the weights of zeros.
  for (NetworkBuilder builder : {image, Network::input(512).select({5, 1, 9}).dense(8, "abs(x) ^ 1.5"),
                                 Network::input(512).dense(200, "relu").dense(100, "relu")}) {
    next_builder = &builder.dense(3, "softmax");
    if (is_quiet("a row", prepare, work, 0) == 0 || is_quiet("a row", prepare, work, 1) == 0) return 1;
  }
}
