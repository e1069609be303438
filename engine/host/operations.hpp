// The host's side of `Backend`. These functions spread the SIMD kernels over the threads.
#pragma once

#include "host/kernels.hpp"

namespace flatnet::host {

void map(const expr::Program& program, std::span<const Matrix> inputs, std::span<const double> scalars,
         const Matrix& out);
void update(const Update& update);
/// Does an update that has `marks`, which visits only the marked blocks of lookup weights.
void update_lookups(const Update& update);
void reduce(const Reduction& reduction, const Matrix& x, const Matrix& out);
/// What a layer adds to a product: a bias for each column, and a formula that `Product` can apply.
struct LayerEpilogue {
  Matrix bias{};
  Epilogue formula = Epilogue::none;
  Matrix y{};  ///< For `relu_backward`: the ReLU's outputs, laid out as the result.
};

void gemm(const Gemm& gemm, const LayerEpilogue& epilogue = {});
/// A dense layer's product in training, forward, backward or for the gradient. In all three a thread gets the
/// same rows of the weights, and it updates them too, so no weight passes between the cores' caches. The
/// forward product is thus split along K. `partial_sums` has a row as large as the result for each part but
/// the first.
void gemm_by_weight_rows(const Gemm& gemm, const LayerEpilogue& epilogue, const Matrix& partial_sums);
void transpose(const Matrix& from, const Matrix& to, bool lower_only);

std::unique_ptr<Pipeline> fused_pipeline(const Plan& plan, Backend& host);
/// Returns a runner for the steps that a layered plan gives to the host.
std::unique_ptr<StepRunner> layered_steps(const Plan& plan);
std::unique_ptr<ScatterRunner> scatter_runner(const Scatter& scatter);

}  // namespace flatnet::host
