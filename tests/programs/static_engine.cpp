// Static objects that hold device memory, and work still queued, when main returns.
#include <flatnet/flatnet.hpp>

using namespace flatnet;

namespace {

const Tensor& ones() {
  static const Tensor tensor = Tensor::from(std::vector<float>(4, 1), {2, 2}, Device::named("opencl"));
  return tensor;
}

}  // namespace

int main() {
  static const Evaluator evaluator(Network::input(2).dense(2).build(), ones().device());
  static const Tensor product = ops::gemm(ones(), ones(), {.products = Products::clblast});
  const bool right = product.to_vector<float>() == std::vector<float>(4, 2);
  evaluator.run(ones(), product);
  return right ? 0 : 1;
}
