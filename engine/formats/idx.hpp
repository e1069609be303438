#pragma once

#include <string>
#include <string_view>

#include "flatnet/tensor.hpp"

namespace flatnet {

/// The array in an IDX file, with a row for each entry of its first dimension.
struct IdxArray {
  Tensor values;
  Shape shape;
  bool whole_numbers = false;
};

bool is_idx(std::string_view bytes);
/// `file` is the name for messages.
IdxArray parse_idx(std::string_view bytes, const std::string& file, DType type);

}  // namespace flatnet
