// The C interface for training.
#include <cmath>
#include <mutex>

#include "c/calls.hpp"
#include "core/float_environment.hpp"
#include "core/names.hpp"
#include "evaluate/strided.hpp"
#include "flatnet/files.hpp"
#include "flatnet/trainer.hpp"
#include "optimize/minimizer.hpp"

struct flatnet_trainer {  // NOLINT(readability-identifier-naming)
  flatnet::Trainer trainer;
  flatnet::Device device;
  flatnet::DType type;
  std::size_t inputs;
  std::size_t outputs;
  std::recursive_mutex mutex{};  ///< The loss of `flatnet_minimize` calls the trainer again.

  [[nodiscard]] flatnet::Tensor read(const char* role, const flatnet::Strided& array,
                                     flatnet::Extent extent) const {
    flatnet::check_array(role, array, {extent.rows, extent.columns, 1});
    return flatnet::tensor_of(array, type);
  }

  [[nodiscard]] flatnet::Tensor read_inputs(const flatnet_array* array) const {
    const flatnet::Strided rows = flatnet::c::strided_of(array, "inputs");
    return read("inputs", rows, {rows.rows(), inputs});
  }

  /// Calls `fill` with a new tensor, and copies that tensor into the caller's array.
  template <class Fill>
  void write(const char* role, const flatnet::Strided& array, flatnet::Extent extent,
             const Fill& fill) const {
    flatnet::check_result(role, array, {extent.rows, extent.columns, 1});
    const flatnet::Tensor result = flatnet::Tensor::uninitialized(extent, type);
    fill(result);
    flatnet::write_rows(result.matrix(), array, 0);
  }
};

namespace flatnet::c {
namespace {

TrainOptions train_options(const flatnet_train_options& given) {
  TrainOptions options;
  if (given.optimizer != nullptr) options.optimizer = names::optimizer(given.optimizer);
  if (given.loss != nullptr) options.loss = names::find<Loss>(names::losses, given.loss, "loss");
  bool has_rate = false;
  names::for_each_setting(options.optimizer, [&]<class T>(std::string_view name, T& value) {
    has_rate |= name == "rate";
    if (name == "rate" && given.rate != 0) value = static_cast<T>(given.rate);
  });
  if (!has_rate && given.rate != 0) fail("the optimiser {} has no rate", given.optimizer);
  if (is_minimizer(options.optimizer)) options.batch = full_batch;
  if (static_cast<std::ptrdiff_t>(given.batch) < 0)
    fail("`batch` is {}", static_cast<std::ptrdiff_t>(given.batch));
  if (given.batch != 0) options.batch = given.batch;
  if (given.seed != 0) options.seed = given.seed;
  return options;
}

// A negative count arrives as a huge one, which would train for ever.
void check_epochs(std::size_t epochs) {
  if (epochs > std::numeric_limits<std::uint32_t>::max())
    fail<UsageError>("`epochs` is {}", static_cast<std::ptrdiff_t>(epochs));
}

template <class Work>
int with_lock(const char* function, flatnet_trainer* trainer, const Work& work) {
  return status_of(function, [&] {
    const std::scoped_lock lock(given(trainer, "trainer")->mutex);
    const DefaultVectorFloats floats;
    work();
  });
}

}  // namespace
}  // namespace flatnet::c

using namespace flatnet;     // NOLINT(google-build-using-namespace)
using namespace flatnet::c;  // NOLINT(google-build-using-namespace)

int flatnet_trainer_new(const flatnet_model* model, const flatnet_train_options* options,
                        flatnet_trainer** trainer) {
  return make_handle(__func__, trainer, "trainer", [&] {
    given(model, "model")->check_rows_are_independent();
    Network network = model->network->whole();
    const DType type = network.precision();
    const DefaultVectorFloats floats;
    Trainer made = from_arguments([&] {
      return Trainer(std::move(network), options == nullptr ? TrainOptions{} : train_options(*options),
                     model->device);
    });
    return new flatnet_trainer{std::move(made), model->device, type, model->inputs, model->outputs};
  });
}

int flatnet_trainer_model(flatnet_trainer* trainer, flatnet_model** model) {
  return make_handle(__func__, model, "model", [&] {
    const std::scoped_lock lock(given(trainer, "trainer")->mutex);
    Network network = trainer->trainer.network();
    if (!std::ranges::all_of(network.flat().weights, [](double weight) { return std::isfinite(weight); }))
      fail<DivergedError>("a step has made a weight NaN or infinite");
    return new flatnet_model(std::move(network), trainer->device);
  });
}

int flatnet_trainer_save(flatnet_trainer* trainer, const char* path) {
  return with_lock(__func__, trainer, [&] { save_checkpoint(trainer->trainer, given(path, "path")); });
}

int flatnet_trainer_load(const char* path, const char* device, flatnet_trainer** trainer) {
  return make_handle(__func__, trainer, "trainer", [&] {
    const Device chosen = from_arguments([&] { return Device::named(device == nullptr ? "auto" : device); });
    Checkpoint point = load_checkpoint(given(path, "path"));
    const Network& network = point.network;
    return new flatnet_trainer{Trainer(network, point.options, chosen, std::move(point.state)), chosen,
                               network.precision(), network.inputs(), network.outputs()};
  });
}

void flatnet_trainer_free(flatnet_trainer* trainer) {
  const flatnet::platform::NoCancellation whole;
  delete trainer;
}

int flatnet_fit(flatnet_trainer* trainer, const flatnet_array* inputs, const flatnet_array* targets,
                size_t epochs, double* loss) {
  return with_lock(__func__, trainer, [&] {
    check_epochs(epochs);
    const Tensor rows = trainer->read_inputs(inputs);
    const Strided wanted = strided_of(targets, "targets");
    const Tensor labels =
        trainer->read("targets", wanted, {rows.rows(), wanted.width() == 1 ? 1 : trainer->outputs});
    const Progress progress = trainer->trainer.fit({rows, labels}, {.epochs = epochs});
    if (loss != nullptr) *loss = progress.loss;
  });
}

int flatnet_forward(flatnet_trainer* trainer, const flatnet_array* inputs, const flatnet_array* outputs) {
  return with_lock(__func__, trainer, [&] {
    const Tensor rows = trainer->read_inputs(inputs);
    trainer->write("outputs", strided_of(outputs, "outputs"), {rows.rows(), trainer->outputs},
                   [&](const Tensor& result) { trainer->trainer.forward(rows, result); });
  });
}

int flatnet_backward(flatnet_trainer* trainer, const flatnet_array* inputs,
                     const flatnet_array* output_gradient, const flatnet_array* input_gradient) {
  return with_lock(__func__, trainer, [&] {
    const Tensor rows = trainer->read_inputs(inputs);
    const Tensor deltas = trainer->read("output gradients", strided_of(output_gradient, "output_gradient"),
                                        {rows.rows(), trainer->outputs});
    if (input_gradient == nullptr) return trainer->trainer.backward(rows, deltas);
    trainer->write("input gradients", strided_of(input_gradient, "input_gradient"), rows.extent(),
                   [&](const Tensor& result) { trainer->trainer.backward(rows, deltas, result); });
  });
}

int flatnet_step(flatnet_trainer* trainer) {
  return with_lock(__func__, trainer, [&] { trainer->trainer.step(); });
}

int flatnet_minimize(flatnet_trainer* trainer, double (*compute_loss)(void* context), void* context,
                     size_t epochs, double* loss) {
  // The caller's function keeps the caller's floating-point environment.
  return status_of(__func__, [&] {
    const std::scoped_lock lock(given(trainer, "trainer")->mutex);
    check_epochs(epochs);
    given(compute_loss, "compute_loss");
    const Progress progress =
        trainer->trainer.minimize([&] { return compute_loss(context); }, {.epochs = epochs});
    if (loss != nullptr) *loss = progress.loss;
  });
}
