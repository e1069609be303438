// A row of a small network takes less time than nanobind's own arrays do, so this file uses NumPy's C API.
#include "small_calls.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "gil.hpp"
#include "internal.hpp"
#include "networks.hpp"

namespace flatnet::python {
namespace {

namespace nb = nanobind;

template <class T>
constexpr int numpy_type = dtype_of<T> == DType::f32 ? NPY_FLOAT32 : NPY_FLOAT64;

/// Whether float32 can hold every value. If not, the slower path in Python decides whether that is an error.
bool all_fit_float32(const Strided& wide) {
  bool fits = true;
  for (std::ptrdiff_t row = 0; std::cmp_less(row, wide.rows()); ++row) {
    const char* const first = static_cast<const char*>(wide.data) + row * wide.strides[0];
    for (std::ptrdiff_t column = 0; std::cmp_less(column, wide.width()); ++column)
      fits &= std::islessequal(std::abs(*reinterpret_cast<const double*>(first + column * wide.strides[1])),
                               std::numeric_limits<float>::max());
  }
  return fits;
}

template <class T>
nb::object new_array(std::initializer_list<std::size_t> shape, T*& values) {
  std::array<npy_intp, 3> sides{};
  std::ranges::copy(shape, sides.begin());
  nb::object array =
      nb::steal(PyArray_SimpleNew(static_cast<int>(shape.size()), sides.data(), numpy_type<T>));
  if (!array.is_valid()) throw nb::python_error();
  values = static_cast<T*>(PyArray_DATA(reinterpret_cast<PyArrayObject*>(array.ptr())));
  return array;
}

template <class T>
class SmallCall {
 public:
  SmallCall(const Evaluator& evaluator, std::size_t most_rows, bool jacobian, bool keeps_gil)
      : evaluator_(evaluator),
        most_rows_(most_rows),
        jacobian_(jacobian),
        keeps_gil_(keeps_gil),
        shape_(as_array(evaluator.outline().flat().layer_shapes.front())),
        outputs_(evaluator.outline().outputs()),
        steps_(evaluator.outline().flat().layer_shapes.back().steps) {}

  nb::object operator()(nb::handle given) const {
    if (!PyArray_CheckExact(given.ptr())) return nb::none();
    auto* const array = reinterpret_cast<PyArrayObject*>(given.ptr());
    const bool is_wide = PyArray_TYPE(array) == NPY_FLOAT64;
    const bool is_plain = PyArray_ISCARRAY_RO(array);
    const bool is_native = PyArray_ISBEHAVED_RO(array);
    if ((!is_wide && PyArray_TYPE(array) != NPY_FLOAT32) || !is_native || !has_rows(array) ||
        (!is_plain && PyArray_NDIM(array) != 2))
      return nb::none();
    const auto rows = static_cast<std::size_t>(PyArray_DIM(array, 0));
    T* outputs = nullptr;
    nb::object result = steps_ > 0 ? new_array({rows, steps_, outputs_ / steps_}, outputs)
                                   : new_array({rows, outputs_}, outputs);
    if (is_plain && PyArray_TYPE(array) == numpy_type<T> && !jacobian_) {
      const std::span inputs(static_cast<const T*>(PyArray_DATA(array)), rows * shape_.size());
      compute([&] { evaluator_.run(inputs, std::span(outputs, rows * outputs_)); });
      return result;
    }
    Strided inputs = with_real(is_wide ? DType::f64 : DType::f32, [&]<class Given>(Given) {
      return Strided::over(static_cast<const Given*>(PyArray_DATA(array)), rows, shape_.size());
    });
    if (!is_plain) inputs.strides = {PyArray_STRIDE(array, 0), PyArray_STRIDE(array, 1)};
    if (is_wide && dtype_of<T> == DType::f32 && !all_fit_float32(inputs)) return nb::none();
    Strided slopes;
    if (jacobian_) {
      T* values = nullptr;
      result = nb::make_tuple(result, new_array({rows, outputs_, shape_.size()}, values));
      slopes = Strided::over(values, rows, outputs_, shape_.size());
    }
    compute([&] { evaluator_.run_strided(inputs, Strided::over(outputs, rows, outputs_), slopes); });
    return result;
  }

 private:
  template <class Work>
  void compute(const Work& work) const {
    if (keeps_gil_) return work();
    const Unlocked others_run;
    work();
  }

  /// Whether the array is few enough rows of the network's shape: flat, as [channel][place], or as images.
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
  bool jacobian_;
  bool keeps_gil_;
  Shape shape_;
  std::size_t outputs_;
  std::size_t steps_;  ///< Of the outputs.
};

template <class T>
nb::object run_small_steps(Stream& stream, nb::handle given, std::size_t most_steps) {
  if (!PyArray_CheckExact(given.ptr())) return nb::none();
  auto* const array = reinterpret_cast<PyArrayObject*>(given.ptr());
  const bool is_plain = PyArray_ISCARRAY_RO(array);
  if (!is_plain || PyArray_NDIM(array) != 2 || std::cmp_not_equal(PyArray_DIM(array, 1), stream.inputs()) ||
      std::cmp_greater(PyArray_DIM(array, 0), most_steps))
    return nb::none();
  const auto steps = static_cast<std::size_t>(PyArray_DIM(array, 0));
  std::span inputs(static_cast<const T*>(PyArray_DATA(array)), steps * stream.inputs());
  std::vector<T> narrowed;
  if (PyArray_TYPE(array) != numpy_type<T>) {
    const auto* const wide = static_cast<const double*>(PyArray_DATA(array));
    if (PyArray_TYPE(array) != NPY_FLOAT64 || !all_fit_float32(Strided::over(wide, steps, stream.inputs())))
      return nb::none();
    narrowed.assign(wide, wide + inputs.size());
    inputs = narrowed;
  }
  T* outputs = nullptr;
  nb::object result = new_array({steps, stream.outputs()}, outputs);
  stream.run(inputs, std::span(outputs, steps * stream.outputs()));
  return result;
}

}  // namespace

void start_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

nb::object small_calls(const Evaluator& evaluator, std::size_t most_rows, bool jacobian, bool keeps_gil) {
  return with_real(evaluator.outline().precision(), [&]<class T>(T) {
    return nb::cpp_function(SmallCall<T>(evaluator, most_rows, jacobian, keeps_gil));
  });
}

nb::object small_steps(Stream& stream, DType type, std::size_t most_steps) {
  return with_real(type, [&]<class T>(T) {
    return nb::cpp_function(
        [&stream, most_steps](nb::handle given) { return run_small_steps<T>(stream, given, most_steps); });
  });
}

}  // namespace flatnet::python
