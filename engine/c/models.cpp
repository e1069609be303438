// The C interface for creating, saving and evaluating models.
#include "c/calls.hpp"
#include "core/float_environment.hpp"
#include "flatnet/files.hpp"
#include "formats/layer_spec.hpp"
#include "network/input_range.hpp"
#include "network/layers.hpp"
#include "network/step_network.hpp"

namespace flatnet::c {
namespace {

const RowEvaluator& row_evaluator(const flatnet_model* model) {
  return given(model, "model")->rows.get([&] {
    const flatnet::platform::NoCancellation whole;
    model->check_rows_are_independent();
    return std::make_unique<RowEvaluator>(model->network);
  });
}

template <class T>
void predict(const flatnet_model* model, const T* inputs, std::size_t rows, T* outputs, T* jacobian,
             bool wants_jacobian) {
  given(model, "model");
  model->batches().run_strided(
      Strided::over(inputs, rows, model->inputs), Strided::over(outputs, rows, model->outputs),
      wants_jacobian ? Strided::over(jacobian, rows, model->outputs, model->inputs) : Strided{});
}

template <class T>
void predict_row(const flatnet_model* model, const T* inputs, T* outputs, T* jacobian) {
  const RowEvaluator& evaluator = row_evaluator(model);
  evaluator.run(std::span(given(inputs, "inputs"), model->inputs),
                std::span(given(outputs, "outputs"), model->outputs),
                std::span(jacobian, jacobian == nullptr ? 0 : model->inputs * model->outputs));
}

template <class Evaluate>
void run_arrays(const Evaluate& evaluator, const flatnet_array* inputs, const flatnet_array* outputs,
                const flatnet_array* jacobian) {
  evaluator.run_strided(strided_of(inputs, "inputs"), strided_of(outputs, "outputs"),
                        jacobian == nullptr ? Strided{} : strided_of(jacobian, "jacobian"));
}

template <class T>
int find_outside(const char* function, const flatnet_model* model, const T* inputs, double margin,
                 int* outside) {
  return bare_status_of(function, [&] {
    const Network& network = given(model, "model")->network->outline();
    *given(outside, "outside") =
        network.is_outside(std::span(given(inputs, "inputs"), model->inputs), margin) ? 1 : 0;
  });
}

std::size_t weight_count(const flatnet_model* model) {
  return given(model, "model")->network->weights().size();
}

void check_size(std::size_t size, std::size_t needed, const char* things) {
  if (size != needed)
    fail<UsageError>("`size` is {}, but the model has {} {}", static_cast<std::ptrdiff_t>(size), needed,
                     things);
}

void find_name(const flatnet_model* model, bool of_input, std::size_t index, const char** name) {
  *given(name, "name") = nullptr;
  const Network& network = given(model, "model")->network->outline();
  const std::vector<std::string>& names = (of_input ? model->input_names : model->output_names).get([&] {
    return std::make_unique<std::vector<std::string>>(of_input ? network.input_names()
                                                               : network.output_names());
  });
  if (index >= names.size())
    fail<UsageError>("the index is outside the model's {} {}", names.size(), of_input ? "inputs" : "outputs");
  *name = names[index].c_str();
}

}  // namespace
}  // namespace flatnet::c

using namespace flatnet;     // NOLINT(google-build-using-namespace)
using namespace flatnet::c;  // NOLINT(google-build-using-namespace)

flatnet_model::flatnet_model(std::shared_ptr<const StoredNetwork> stored, Device chosen)
    : network(std::move(stored)),
      inputs(network->outline().inputs()),
      outputs(network->outline().outputs()),
      device(std::move(chosen)) {
  // An OpenCL device may refuse the network, and the caller should hear of that now.
  if (!runs_on_host(device) && !has_state_but_no_window(network->outline().flat())) batches();
}

void flatnet_model::check_rows_are_independent() const {
  if (has_state_but_no_window(network->outline().flat()))
    fail<UsageError>(
        "the model has a state and takes one step at a time, so it needs a stream; see flatnet_stream_new");
}

const Evaluator& flatnet_model::batches() const {
  return batches_.get([&] {
    check_rows_are_independent();
    // Threads that arrive together share one evaluator, so that they do not each pack the weights.
    const std::scoped_lock lock(mutex_);
    if (!first_batches_) first_batches_.emplace(network, DeviceShares({device}), Schedule{});
    return std::make_unique<Evaluator>(*first_batches_);
  });
}

int flatnet_create(size_t inputs, const char* layers, int type, uint64_t seed, flatnet_model** model) {
  return make_handle(__func__, model, "model", [&] {
    const DefaultFloats floats;
    return new flatnet_model(from_arguments([&] {
      NetworkBuilder builder = Network::input(inputs);
      append_layers(builder, split_layers(given(layers, "layers")));
      return builder.build({type_of(type, "model"), seed});
    }));
  });
}

int flatnet_on_device(const flatnet_model* model, const char* device, flatnet_model** copy) {
  return make_handle(__func__, copy, "copy", [&] {
    return new flatnet_model(given(model, "model")->network,
                             from_arguments([&] { return Device::named(given(device, "device")); }));
  });
}

int flatnet_save(const flatnet_model* model, const char* path) {
  return status_of(__func__, [&] { save(given(model, "model")->network->whole(), given(path, "path")); });
}

void flatnet_free(flatnet_model* model) {
  const flatnet::platform::NoCancellation whole;
  delete model;
}

int flatnet_sizes(const flatnet_model* model, size_t* inputs, size_t* outputs) {
  return status_of(__func__, [&] {
    give(inputs, given(model, "model")->inputs);
    give(outputs, model->outputs);
  });
}

int flatnet_steps(const flatnet_model* model, size_t* input_steps, size_t* output_steps) {
  return status_of(__func__, [&] {
    const std::vector<Shape>& shapes = given(model, "model")->network->outline().flat().layer_shapes;
    give(input_steps, shapes.front().steps);
    give(output_steps, shapes.back().steps);
  });
}

int flatnet_precision(const flatnet_model* model, int* type) {
  return status_of(__func__, [&] {
    *given(type, "type") =
        given(model, "model")->network->outline().precision() == DType::f32 ? FLATNET_F32 : FLATNET_F64;
  });
}

int flatnet_input_name(const flatnet_model* model, size_t index, const char** name) {
  return status_of(__func__, [&] { find_name(model, true, index, name); });
}

int flatnet_output_name(const flatnet_model* model, size_t index, const char** name) {
  return status_of(__func__, [&] { find_name(model, false, index, name); });
}

int flatnet_weight_count(const flatnet_model* model, size_t* count) {
  return status_of(__func__, [&] { *given(count, "count") = weight_count(model); });
}

int flatnet_get_weights(const flatnet_model* model, double* weights, size_t size) {
  return status_of(__func__, [&] {
    check_size(size, weight_count(model), "weights");
    if (size > 0) std::ranges::copy(model->network->whole().flat().weights, given(weights, "weights"));
  });
}

int flatnet_with_weights(const flatnet_model* model, const double* weights, size_t size,
                         flatnet_model** copy) {
  return make_handle(__func__, copy, "copy", [&] {
    const DefaultVectorFloats floats;
    check_size(size, weight_count(model), "weights");
    Network network = model->network->outline();
    from_arguments([&] {
      if (size > 0) network.set_weights({given(weights, "weights"), weights + size});
      require_finite_weights(network.flat());
    });
    return new flatnet_model(std::move(network), model->device);
  });
}

int flatnet_input_range(const flatnet_model* model, double* lowest, double* highest, size_t size) {
  return status_of(__func__, [&] {
    const Network& network = given(model, "model")->network->outline();
    check_has_range(network);
    check_size(size, model->inputs, "inputs");
    std::ranges::copy(network.input_range().lowest, given(lowest, "lowest"));
    std::ranges::copy(network.input_range().highest, given(highest, "highest"));
  });
}

int flatnet_outside_f32(const flatnet_model* model, const float* inputs, double margin, int* outside) {
  return find_outside(__func__, model, inputs, margin, outside);
}

int flatnet_outside_f64(const flatnet_model* model, const double* inputs, double margin, int* outside) {
  return find_outside(__func__, model, inputs, margin, outside);
}

int flatnet_predict_f32(const flatnet_model* model, const float* inputs, size_t rows, float* outputs) {
  return status_of(__func__, [&] { predict<float>(model, inputs, rows, outputs, nullptr, false); });
}

int flatnet_jacobian_f32(const flatnet_model* model, const float* inputs, size_t rows, float* outputs,
                         float* jacobian) {
  return status_of(__func__, [&] { predict(model, inputs, rows, outputs, jacobian, true); });
}

int flatnet_row_f32(const flatnet_model* model, const float* inputs, float* outputs, float* jacobian) {
  return bare_status_of(__func__, [&] { predict_row(model, inputs, outputs, jacobian); });
}

int flatnet_predict_f64(const flatnet_model* model, const double* inputs, size_t rows, double* outputs) {
  return status_of(__func__, [&] { predict<double>(model, inputs, rows, outputs, nullptr, false); });
}

int flatnet_jacobian_f64(const flatnet_model* model, const double* inputs, size_t rows, double* outputs,
                         double* jacobian) {
  return status_of(__func__, [&] { predict(model, inputs, rows, outputs, jacobian, true); });
}

int flatnet_row_f64(const flatnet_model* model, const double* inputs, double* outputs, double* jacobian) {
  return bare_status_of(__func__, [&] { predict_row(model, inputs, outputs, jacobian); });
}

int flatnet_predict_arrays(const flatnet_model* model, const flatnet_array* inputs,
                           const flatnet_array* outputs, const flatnet_array* jacobian) {
  return status_of(__func__,
                   [&] { run_arrays(given(model, "model")->batches(), inputs, outputs, jacobian); });
}

int flatnet_row_arrays(const flatnet_model* model, const flatnet_array* inputs, const flatnet_array* outputs,
                       const flatnet_array* jacobian) {
  return bare_status_of(__func__, [&] { run_arrays(row_evaluator(model), inputs, outputs, jacobian); });
}
