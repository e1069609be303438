// Checks that `RowEvaluator::run` with a workspace is quiet, on threads that have never called it before.
#include <cmath>
#include <memory>
#include <vector>

#include "flatnet/row_evaluator.hpp"
#include "watch.h"

using namespace flatnet;

namespace {

struct Rows {
  RowEvaluator evaluator{Network::input({16, 4, 8})
                             .convolution(16, {.size = 3, .padding = Padding::same()}, "tanh")
                             .convolution(3, {.size = 2}, "gelu")
                             .softmax(Axis::height)
                             .max_pool({2, 1})
                             .dense(20, "silu")
                             .layer_norm()
                             .dense(3, "softmax")
                             .build()};
  RowEvaluator::Workspace workspace = evaluator.workspace();
  std::vector<float> inputs = std::vector(512, 0.5F);
  std::vector<float> outputs = std::vector<float>(3);
  std::vector<float> jacobian = std::vector<float>(3 * inputs.size());
};

std::unique_ptr<Rows> rows;

void prepare() { rows = std::make_unique<Rows>(); }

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
  return is_quiet("a row", prepare, work, 0) != 0 && is_quiet("a row", prepare, work, 1) != 0 ? 0 : 1;
}
