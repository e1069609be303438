// The extension module `flatnet._native`, with its evaluators, trainers and populations. The package's Python
// files check and convert the arguments, and take the locks.
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <concepts>
#include <cstring>
#include <ranges>

#include "fitting.hpp"
#include "flatnet/evaluator.hpp"
#include "flatnet/files.hpp"
#include "flatnet/importance.hpp"
#include "flatnet/network_function.hpp"
#include "flatnet/population.hpp"
#include "flatnet/solve.hpp"
#include "flatnet/threads.hpp"
#include "gil.hpp"
#include "internal.hpp"
#include "networks.hpp"
#include "options.hpp"
#include "small_calls.hpp"
#include "tables.hpp"

namespace flatnet::python {
namespace {

namespace nb = nanobind;
using Text = const std::string&;
using Path = const std::filesystem::path&;
using Input = nb::ndarray<nb::ro, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Output = nb::ndarray<nb::ndim<2>, nb::c_contig, nb::device::cpu>;
/// A model's inputs: either a sparse tensor or a dense array.
using InputRows = std::variant<Tensor, Input>;
using Data = std::tuple<InputRows, Input, std::optional<Input>>;
using Texts = std::vector<std::string>;
/// Each term has its residuals, its points or its box, the points' names, its weight and whether it is
/// squared.
using Terms = std::vector<std::tuple<Texts, std::variant<Box, Input>, Texts, double, bool>>;
using Flag = const std::atomic<bool>*;
using Hooks = std::tuple<nb::object, nb::object, bool>;

/// Returns a tensor over the array's own memory. The engine never writes to its inputs, so they may be
/// read-only.
template <class Array>
Tensor over(const Array& array) {
  void* const values = const_cast<void*>(static_cast<const void*>(array.data()));
  const Extent extent{array.shape(0), array.shape(1)};
  if (array.dtype() == nb::dtype<float>())
    return Tensor::over(std::span(static_cast<float*>(values), extent.size()), extent);
  if (array.dtype() != nb::dtype<double>()) fail("an array must hold float32 or float64");
  return Tensor::over(std::span(static_cast<double*>(values), extent.size()), extent);
}

Tensor over(const InputRows& rows) {
  return rows.index() == 0 ? std::get<Tensor>(rows) : over(std::get<Input>(rows));
}

Dataset over(const Data& data) {
  const auto& [inputs, targets, weights] = data;
  return {over(inputs), over(targets), weights ? over(*weights) : Tensor()};
}

std::vector<Term> over(const Terms& given) {
  std::vector<Term> terms;
  for (const auto& [residuals, points, names, weight, squared] : given) {
    const Box* const box = std::get_if<Box>(&points);
    terms.push_back({residuals, box != nullptr ? Points(*box) : Points{over(std::get<Input>(points)), names},
                     weight, squared});
  }
  return terms;
}

FitHooks hooks_of(const Hooks& hooks) { return {std::get<0>(hooks), std::get<1>(hooks), std::get<2>(hooks)}; }

Rows rows_of(bool own) { return own ? Rows::own : Rows::shared; }

/// Holds an object that may own OpenCL resources. A forked child leaks it, because it must not release its
/// parent's resources.
template <class T>
class Held {
 public:
  template <class... Arguments>
    requires std::constructible_from<T, Arguments...>
  explicit Held(Arguments&&... arguments)
      : object_(std::make_unique<T>(std::forward<Arguments>(arguments)...)) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() {
    if (process_ != platform::process_id() && opencl::is_inherited()) std::ignore = object_.release();
  }

  T* operator->() const { return object_.get(); }
  T& operator*() const { return *object_; }

 private:
  std::unique_ptr<T> object_;
  int process_ = platform::process_id();
};

void set_python_error(const char* kind, const Error& error) {
  // A message may quote a file's bytes.
  const nb::object message = nb::steal(
      PyUnicode_DecodeUTF8(error.what(), static_cast<Py_ssize_t>(std::strlen(error.what())), "replace"));
  PyErr_SetObject(nb::module_::import_("flatnet._errors").attr(kind).ptr(), message.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const ResourceError& error) {
    set_python_error("ResourceError", error);
  } catch (const BuildError& error) {
    set_python_error("BuildError", error);
  } catch (const DivergedError& error) {
    set_python_error("DivergedError", error);
  } catch (const Error& error) {
    set_python_error("Error", error);
  }
}

auto describe_devices() {
  std::vector<std::tuple<std::string, std::string, std::string, std::string, std::size_t, std::size_t, bool>>
      devices;
  for (const Device& device : Device::all()) {
    const DeviceInfo& info = device.info();
    devices.emplace_back(info.id, info.name, info.driver, to_string(info.kind), info.compute_units,
                         info.memory_bytes, info.float64);
  }
  return devices;
}

constexpr nb::call_guard<Unlocked> without_gil{};

void bind_sparse_rows(nb::module_& module) {
  using Values = nb::ndarray<nb::ro, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  using Offsets = nb::ndarray<const std::int64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  using Columns = nb::ndarray<const std::int32_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  nb::class_<Tensor>(module, "SparseRows")
      .def("__init__",
           [](Tensor* self, std::size_t width, const Offsets& offsets, const Columns& columns,
              const Values& values) {
             const Csr rows{width, {offsets.data(), offsets.size()}, {columns.data(), columns.size()}};
             with_real(values.dtype() == nb::dtype<float>() ? DType::f32 : DType::f64, [&]<class T>(T) {
               new (self) Tensor(
                   Tensor::sparse(rows, std::span(static_cast<const T*>(values.data()), values.size())));
             });
           })
      .def("__len__", &Tensor::rows)
      .def("part", [](const Tensor& self, std::size_t start,
                      std::size_t stop) { return self.view({start, stop - start}); })
      .def("expand", [](const Tensor& self, const Output& out) { over(out).copy_from(self.dense()); });
}

void bind_evaluator(nb::module_& module) {
  using Self = Held<Evaluator>;
  nb::class_<Self>(module, "Evaluator")
      .def("__init__",
           [](Self* self, const Network& network, Text device, nb::handle schedule) {
             const Schedule layout = schedule_of(schedule);
             const Unlocked unlocked;
             new (self) Self(std::make_shared<StoredNetwork>(network), DeviceShares({Device::named(device)}),
                             layout);
           })
      .def(
          "run",
          [](Self& self, const InputRows& inputs, const Output& out) { self->run(over(inputs), over(out)); },
          without_gil)
      .def(
          "jacobian",
          [](Self& self, const InputRows& inputs, const Output& out, const Output& derivatives) {
            self->run_with_jacobian(over(inputs), {over(out), over(derivatives)});
          },
          without_gil)
      .def(
          "vjp",
          [](Self& self, const InputRows& inputs, const Input& vectors, const Output& out,
             const Output& derivatives) {
            self->run_with_vjp(over(inputs), over(vectors), {over(out), over(derivatives)});
          },
          without_gil)
      .def(
          "evaluate",
          [](Self& self, const Texts& formulas, const Input& points, const Texts& names, const Output& out) {
            over(out).copy_from(self->evaluate(formulas, {over(points), names}));
          },
          without_gil)
      .def(
          "plan", [](Self& self) { return self->plan(); }, without_gil)
      .def("for_small_calls", [](Self& self, std::size_t most_rows, bool jacobian, bool keeps_gil) {
        return small_calls(*self, most_rows, jacobian, keeps_gil);
      });
}

void bind_importance(nb::module_& module) {
  using Self = Held<PermutationImportance>;
  nb::class_<Self>(module, "PermutationImportance")
      .def("__init__", [](Self* self, Held<Evaluator>& evaluator,
                          std::uint64_t seed) { new (self) Self(*evaluator, seed); })
      .def(
          "add",
          [](Self& self, const InputRows& inputs, const Input& targets) {
            self->add(over(inputs), over(targets));
          },
          without_gil)
      .def(
          "measure",
          [](Self& self) {
            using Figure = std::optional<double>;
            std::vector<std::tuple<std::size_t, std::string, Figure, Figure, Figure>> columns;
            for (const ColumnImportance& own : self->measure().columns)
              columns.emplace_back(own.column, own.name, own.r2_fall, own.log_loss_rise, own.accuracy_fall);
            return columns;
          },
          without_gil);
}

template <class Given>
auto gradient_of(Held<Trainer>& trainer, const Given& given, bool stoppable) {
  Gradient gradient;
  interruptibly([&](Flag flag) { gradient = trainer->gradient(over(given), flag); }, stoppable);
  return std::pair(gradient.loss, array_of(std::move(gradient.weights)));
}

void bind_trainer(nb::module_& module) {
  nb::class_<Progress>(module, "Progress")
      .def("fields",
           [](const Progress& self) {
             return std::tuple(self.epoch, self.epochs, self.fraction, self.loss, self.seconds,
                               self.validation_loss, self.validation_accuracy, self.best_epoch);
           })
      .def_ro("term_losses", &Progress::term_losses)
      .def("stop", [](const Progress& self) { return std::string(names::of(names::stops, self.stop)); })
      .def_ro("converged", &Progress::converged);
  using Self = Held<Trainer>;
  nb::class_<Self>(module, "Trainer")
      .def("__init__",
           [](Self* self, const Network& network, nb::handle options, Text device) {
             const TrainOptions settings = train_options_of(options);
             const Unlocked unlocked;
             new (self) Self(network, settings, Device::named(device));
           })
      .def("__init__",
           [](Self* self, Path path, bool all_threads, Text device) {
             const Unlocked unlocked;
             Checkpoint point = load_checkpoint(path);
             if (all_threads) point.state.threads = 0;
             new (self) Self(point.network, point.options, Device::named(device), std::move(point.state));
           })
      .def(
          "fit",
          [](Self& self, const Data& data, const std::optional<Data>& validation, std::size_t epochs,
             const Hooks& hooks) {
            return fit_with_hooks(
                [&](const FitOptions& options) { return self->fit(over(data), options); },
                {.epochs = epochs, .validation = validation ? over(*validation) : Dataset{}},
                hooks_of(hooks));
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("fit_terms",
           [](Self& self, const Terms& terms, const Terms& validation, std::size_t epochs,
              const Hooks& hooks) {
             return fit_with_hooks([&](const FitOptions& options) { return self->fit(over(terms), options); },
                                   {.epochs = epochs, .validation_terms = over(validation)}, hooks_of(hooks));
           })
      .def("minimize",
           [](Self& self, const nb::callable& loss, std::size_t epochs, const Hooks& hooks) {
             const auto call_loss = [&] {
               const nb::gil_scoped_acquire locked;
               return nb::cast<double>(loss());
             };
             return fit_with_hooks(
                 [&](const FitOptions& options) { return self->minimize(call_loss, options); },
                 {.epochs = epochs}, hooks_of(hooks));
           })
      .def("gradient", gradient_of<Data>)
      .def("term_gradient", gradient_of<Terms>)
      .def("forward",
           [](Self& self, const InputRows& inputs, const Output& out, bool stoppable) {
             interruptibly([&](Flag flag) { self->forward(over(inputs), over(out), flag); }, stoppable);
           })
      .def(
          "backward",
          [](Self& self, const InputRows& inputs, const Input& by_outputs,
             const std::optional<Output>& by_inputs, bool stoppable) {
            const Tensor result = by_inputs ? over(*by_inputs) : Tensor();
            interruptibly([&](Flag flag) { self->backward(over(inputs), over(by_outputs), result, flag); },
                          stoppable);
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def(
          "step", [](Self& self, double rate_share, double loss) { self->step({rate_share, loss}); },
          without_gil)
      .def(
          "unknowns", [](Self& self) { return self->unknowns(); }, without_gil)
      .def("unknown_names",
           [](Self& self) {
             const auto names = std::views::keys(self->options().unknowns);
             return Texts(names.begin(), names.end());
           })
      .def(
          "network", [](Self& self) { return self->network(); }, without_gil)
      .def(
          "device", [](Self& self) { return self->device().info().id; }, without_gil)
      .def(
          "save", [](Self& self, Path path) { save_checkpoint(*self, path); }, without_gil)
      .def("set_labels", [](Self& self, const Names& names) { self->set_labels(labels_of(names)); })
      .def("history", [](Self& self) {
        std::vector<std::tuple<std::size_t, double, double, double, std::vector<double>>> history;
        for (const EpochRecord& record : self->history())
          history.emplace_back(record.epoch, record.loss, record.validation_loss, record.validation_accuracy,
                               record.term_losses);
        return history;
      });
}

/// Appends the solution and its notes to `results`, even if Ctrl-C has cut the training short.
void solve_terms(const Terms& terms, const Terms& validation, const Texts& inputs, const Texts& outputs,
                 const Unknowns& unknowns, const std::optional<Network>& from, nb::handle options,
                 Text device, const Hooks& hooks, nb::list results) {
  TableSettings settings = table_settings_of(options);
  Texts lines;
  settings.on_note = [&](Text line) { lines.push_back(line); };
  std::optional<Solution> solution;
  const auto hand_over = [&] {
    if (solution) results.append(std::tuple(solution->network, solution->progress, solution->warning, lines));
  };
  const auto run = [&](const FitOptions& fit) {
    solution = solve({over(terms), inputs, outputs, unknowns, from}, settings, Device::named(device), fit);
    return solution->progress;
  };
  try {
    fit_with_hooks(run, {.validation_terms = over(validation)}, hooks_of(hooks));
  } catch (const nb::python_error&) {
    hand_over();
    throw;
  }
  hand_over();
}

void bind_function(nb::module_& module) {
  using Self = Held<NetworkFunction>;
  using Seed = std::optional<std::uint64_t>;
  using Directions = std::optional<Input>;
  nb::class_<Self>(module, "NetworkFunction")
      .def("__init__", [](Self* self, const Network& network,
                          Text device) { new (self) Self(network, Device::named(device)); })
      .def("first_weights", [](Self& self) { return array_of(self->first_weights().to_vector<double>()); })
      .def("network", [](Self& self, const Input& weights) { return self->network(over(weights)); })
      .def("has_dropout", [](Self& self) { return self->has_dropout(); })
      .def(
          "run",
          [](Self& self, const Input& weights, const Input& inputs, const Output& out, Seed seed,
             const Directions& directions) {
            self->run(over(weights), over(inputs), over(out), seed,
                      directions ? over(*directions) : Tensor());
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), without_gil)
      .def(
          "pull_back",
          [](Self& self, const Input& weights, const Input& inputs, const Input& by_outputs,
             const Output& by_weights, const std::optional<Output>& by_inputs, Seed seed,
             const Directions& directions) {
            self->pull_back(over(weights), over(inputs), over(by_outputs), over(by_weights),
                            by_inputs ? over(*by_inputs) : Tensor(), seed,
                            directions ? over(*directions) : Tensor());
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none(),
          without_gil);
}

/// `ends` has a row of each input's lowest value, and a row of its highest.
void widen_ends(const nb::ndarray<double, nb::ndim<2>, nb::c_contig, nb::device::cpu>& ends,
                const Input& inputs) {
  double* const lowest = ends.data();
  double* const highest = lowest + ends.shape(1);
  RangeTracker tracker(ends.shape(1), {{lowest, highest}, {highest, highest + ends.shape(1)}});
  tracker.add(over(inputs));
  const InputRange range = tracker.range();
  std::ranges::copy(range.lowest, lowest);
  std::ranges::copy(range.highest, highest);
}

void bind_population(nb::module_& module) {
  using Self = Held<Population>;
  nb::class_<Self>(module, "Population")
      .def("__init__",
           [](Self* self, std::vector<Network> members, Text device, nb::handle schedule) {
             const Schedule layout = schedule_of(schedule);
             const Unlocked unlocked;
             new (self) Self(std::move(members), Device::named(device), layout);
           })
      .def("__init__",
           [](Self* self, const Network& shape, const Input& weights, Text device, nb::handle schedule) {
             const Schedule layout = schedule_of(schedule);
             const Unlocked unlocked;
             new (self) Self(shape, over(weights), Device::named(device), layout);
           })
      .def(
          "run",
          [](Self& self, const Input& inputs, bool own, const Output& out) {
            self->run(over(inputs), rows_of(own), over(out));
          },
          without_gil)
      .def(
          "score",
          [](Self& self, const Data& data, bool own, Text formula, const Output& out) {
            over(out).copy_from(self->score(over(data), rows_of(own), formula));
          },
          without_gil)
      .def(
          "predict",
          [](Self& self, const Input& inputs, const Output& mean, const Output& spread) {
            const Prediction prediction = self->predict(over(inputs));
            over(mean).copy_from(prediction.mean);
            over(spread).copy_from(prediction.spread);
          },
          without_gil)
      .def("fit",
           [](Self& self, const Data& data, nb::handle options, std::size_t epochs, const Hooks& hooks) {
             const TrainOptions settings = train_options_of(options);
             return fit_with_hooks(
                 [&](const FitOptions& fit) { return self->fit(over(data), settings, fit); },
                 {.epochs = epochs}, hooks_of(hooks));
           })
      .def("fit_terms",
           [](Self& self, const Terms& terms, nb::handle options, std::size_t epochs, const Hooks& hooks) {
             const TrainOptions settings = train_options_of(options);
             return fit_with_hooks(
                 [&](const FitOptions& fit) { return self->fit(over(terms), settings, fit); },
                 {.epochs = epochs}, hooks_of(hooks));
           })
      .def(
          "weights", [](Self& self, const Output& out) { over(out).copy_from(self->weights()); }, without_gil)
      .def(
          "set_weights", [](Self& self, const Input& weights) { self->set_weights(over(weights)); },
          without_gil)
      .def(
          "member", [](Self& self, std::size_t index) { return self->member(index); }, without_gil)
      .def("device", [](Self& self) { return self->device().info().id; });
}

void bind(nb::module_& module) {
  // Daemon threads and forked children leave objects behind on purpose.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("version") = FLATNET_VERSION;
  module.def("devices", describe_devices, without_gil);
  module.def("opencl_is_inherited", opencl::is_inherited);
  struct Limit {
    std::optional<ThreadLimit> held;
  };
  nb::class_<Limit>(module, "ThreadLimit")
      .def("__init__",
           [](Limit* self, std::size_t most) { new (self) Limit{std::make_optional<ThreadLimit>(most)}; })
      .def("close", [](Limit& self) { self.held.reset(); });
  start_numpy();
  bind_networks(module);
  bind_tables(module);
  bind_sparse_rows(module);
  bind_evaluator(module);
  bind_importance(module);
  bind_trainer(module);
  module.def("solve", solve_terms, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
             nb::arg(), nb::arg(), nb::arg(), nb::arg());
  bind_function(module);
  module.def("widen_range", widen_ends);
  bind_population(module);
}

}  // namespace
}  // namespace flatnet::python

NB_MODULE(_native, module) { flatnet::python::bind(module); }  // NOLINT: nanobind's macro.
