#include "device/tensor_bytes.hpp"

#include "core/basics.hpp"
#include "device/matrix.hpp"

namespace flatnet {

std::string_view bytes_of(const Tensor& tensor) {
  return tensor.defined() ? byte_view(tensor.matrix()) : std::string_view();
}

Tensor tensor_over(std::string_view bytes, std::size_t columns, DType type) {
  const Matrix matrix = host_matrix(bytes.data(), type, {bytes.size() / size_of(type) / columns, columns});
  return {Device::host(), std::shared_ptr<void>(std::shared_ptr<void>(), matrix.memory), matrix};
}

}  // namespace flatnet
