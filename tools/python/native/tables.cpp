#include "tables.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "fitting.hpp"
#include "gil.hpp"
#include "internal.hpp"
#include "networks.hpp"
#include "options.hpp"

namespace flatnet::python {
namespace {

namespace nb = nanobind;
using Text = const std::string&;
using Texts = std::vector<std::string>;
template <class T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// Returns a NumPy array over a contiguous host tensor, which the array keeps alive.
nb::object array_over(const Tensor& tensor) {
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  return with_real(tensor.type(), [&]<class T>(T) {
    return nb::cast(
        nb::ndarray<nb::numpy, T>(tensor.matrix().row<T>(), {tensor.rows(), tensor.columns()}, owner));
  });
}

template <class Source>
auto train_on(const Source& source, nb::handle options, Text device, nb::list notes, nb::list so_far,
              const std::tuple<nb::object, nb::object, bool>& hooks) {
  TableSettings settings = table_settings_of(options);
  Texts lines;
  settings.on_note = [&](Text line) { lines.push_back(line); };
  std::optional<TableModel> model;
  const auto& [on_epoch, on_progress, sigint_raises] = hooks;
  try {
    fit_with_hooks(
        [&](const FitOptions& fit) {
          model = train(source, settings, Device::named(device), fit);
          return Progress();
        },
        {}, {on_epoch, on_progress, sigint_raises});
  } catch (const nb::python_error&) {
    // What was learnt before Ctrl-C goes with the exception.
    if (model) so_far.append(model->network);
    throw;
  }
  for (Text line : lines) notes.append(line);
  std::optional<std::tuple<std::size_t, bool, double, double, double, std::string>> score;
  // NOLINTBEGIN(bugprone-unchecked-optional-access): without a model, the call above has thrown.
  if (const auto& own = model->held_out)
    score = {own->rows, own->is_accuracy, own->score, own->baseline, own->auc, own->caveat};
  return std::pair(std::move(model->network), score);
  // NOLINTEND(bugprone-unchecked-optional-access)
}

}  // namespace

void bind_tables(nb::module_& module) {
  nb::class_<Table>(module, "Table")
      .def(nb::init<>())
      .def_rw("sparse_inputs", &Table::sparse_inputs)
      .def("declare",
           [](Table& self, bool is_category) {
             self.declare(is_category ? Table::Type::category : Table::Type::text);
           })
      .def("add_numbers",
           [](Table& self, Text name, const Vector<double>& values) {
             self.add_numbers(name, {values.data(), values.data() + values.size()});
           })
      .def("add_texts", [](Table& self, Text name, Texts texts, const Vector<std::int32_t>& places) {
        self.add_texts(name, std::move(texts), {places.data(), places.data() + places.size()});
      });
  nb::class_<TableEncoder>(module, "TableEncoder")
      .def(nb::init<const Network&>())
      .def("class_numbers",
           [](const TableEncoder& self, const Table& labels) {
             const std::vector<std::size_t> numbers = self.class_numbers(labels);
             return array_of({numbers.begin(), numbers.end()});
           })
      .def("encode", [](const TableEncoder& self, const Table& table) {
        Texts notes;
        const Tensor inputs =
            unlocked([&] { return self.encode(table, [&](Text line) { notes.push_back(line); }); });
        return std::pair(array_over(inputs), notes);
      });
  module.def("features", [](const Network& network) {
    std::vector<std::tuple<std::string, std::size_t, bool>> features;
    for (const Feature& feature : features_of(network.labels(), network.inputs()))
      features.emplace_back(feature.name, feature.inputs, holds_number(feature.kind));
    return features;
  });
  module.def("folded", [](Text name) { return table::folded(trimmed(name)); });
  module.def("is_worth_keeping_sparse", [](std::size_t rows, std::size_t columns, std::size_t non_zeros) {
    return table::is_worth_keeping_sparse({rows, columns}, non_zeros);
  });
  module.def("are_positions", are_positions);
  module.def("find_columns", [](const Texts& names, const Texts& header) {
    return table::find_columns(names, header, "the table");
  });
  module.def("train", train_on<Table>);
  module.def("train", train_on<std::filesystem::path>);
}

}  // namespace flatnet::python
