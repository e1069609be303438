// A row of a small network takes less time than nanobind's own arrays do, so this file uses NumPy's C API.
#include "small_calls.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

#include "core/basics.hpp"

namespace flatnet::python {
namespace {

namespace nb = nanobind;

template <class T>
class SmallCall {
 public:
  SmallCall(const Evaluator& evaluator, std::size_t most_rows)
      : evaluator_(evaluator),
        most_rows_(most_rows),
        shape_(evaluator.outline().flat().layer_shapes.front()),
        outputs_(evaluator.outline().outputs()) {}

  nb::object operator()(nb::handle given) const {
    if (!PyArray_CheckExact(given.ptr())) return nb::none();
    auto* const inputs = reinterpret_cast<PyArrayObject*>(given.ptr());
    const bool is_plain = PyArray_ISCARRAY_RO(inputs);
    if (PyArray_TYPE(inputs) != type || !is_plain || !has_rows(inputs)) return nb::none();
    const auto rows = static_cast<std::size_t>(PyArray_DIM(inputs, 0));
    const std::array sides{static_cast<npy_intp>(rows), static_cast<npy_intp>(outputs_)};
    nb::object result = nb::steal(PyArray_SimpleNew(2, sides.data(), type));
    if (!result.is_valid()) throw nb::python_error();
    evaluator_.run(std::span(static_cast<const T*>(PyArray_DATA(inputs)), rows * shape_.size()),
                   std::span(static_cast<T*>(PyArray_DATA(reinterpret_cast<PyArrayObject*>(result.ptr()))),
                             rows * outputs_));
    return result;
  }

 private:
  static constexpr int type = dtype_of<T> == DType::f32 ? NPY_FLOAT32 : NPY_FLOAT64;

  /// Flat ones, sequences of [channel][place], or images.
  [[nodiscard]] bool has_rows(PyArrayObject* array) const {
    const std::span sides(PyArray_DIMS(array), static_cast<std::size_t>(PyArray_NDIM(array)));
    if (sides.empty() || static_cast<std::size_t>(sides[0]) > most_rows_) return false;
    const auto is = [&](std::initializer_list<std::size_t> row) {
      return std::ranges::equal(sides.subspan(1), row, std::cmp_equal<npy_intp, std::size_t>);
    };
    return is({shape_.size()}) || is({shape_.channels, shape_.height, shape_.width}) ||
           (std::min(shape_.height, shape_.width) == 1 && is({shape_.channels, shape_.pixels()}));
  }

  Evaluator evaluator_;
  std::size_t most_rows_;
  Shape shape_;
  std::size_t outputs_;
};

}  // namespace

void start_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

nb::object small_calls(const Evaluator& evaluator, std::size_t most_rows) {
  return with_real(evaluator.outline().precision(),
                   [&]<class T>(T) { return nb::cpp_function(SmallCall<T>(evaluator, most_rows)); });
}

}  // namespace flatnet::python
