#include "networks.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "flatnet/files.hpp"
#include "flatnet/stream.hpp"
#include "gil.hpp"
#include "internal.hpp"
#include "small_calls.hpp"

namespace flatnet::python {
namespace {

namespace nb = nanobind;
using std::size_t;
using Text = const std::string&;
using Sides = std::array<size_t, 3>;

constexpr const char* in_memory = "the model's bytes";

Shape shape_of(const Sides& sides) { return {sides[0], sides[1], sides[2]}; }
Sides sides_of(Shape shape) {
  const Shape seen = as_array(shape);
  return {seen.channels, seen.height, seen.width};
}
DType type_of(bool float64) { return float64 ? DType::f64 : DType::f32; }
Start start_of(Text name) { return names::find<Start>(names::starts, name, "start"); }
Axis axis_of(Text name) { return names::find<Axis>(names::axes, name, "axis"); }

/// Estimates the operations that one row takes.
double row_work(const Network& network, bool sparse) {
  const FlatNetwork& flat = network.flat();
  const bool looks_up = sparse && takes_non_zeros(flat, 1);
  return weight_flops(flat, sparse) +
         30 * static_cast<double>(flat.layer_index.back() - (looks_up ? network.inputs() : 0));
}

template <class T>
void mark_outside(const Network& network,
                  const nb::ndarray<const T, nb::ndim<2>, nb::c_contig, nb::device::cpu>& rows, double margin,
                  const nb::ndarray<bool, nb::ndim<1>, nb::c_contig, nb::device::cpu>& marks) {
  for (size_t row = 0; row < marks.size(); ++row)
    marks(row) = network.is_outside(std::span(&rows(row, 0), rows.shape(1)), margin);
}

void bind_network(nb::module_& module) {
  using Texts = std::vector<std::string>;
  nb::class_<Box>(module, "Box")
      .def("__init__",
           [](Box* self, const Texts& names, const std::vector<std::array<double, 2>>& ends, size_t points) {
             new (self) Box{{}, points};
             for (size_t side = 0; side < names.size(); ++side)
               self->sides.push_back({names[side], ends[side][0], ends[side][1]});
           });
  using Weights = nb::ndarray<const double, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
  using Matrix = nb::ndarray<const double, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
  nb::class_<Network>(module, "Network")
      .def("input_shape", [](const Network& self) { return sides_of(self.flat().layer_shapes.front()); })
      .def("output_shape", [](const Network& self) { return sides_of(self.flat().layer_shapes.back()); })
      .def("steps",
           [](const Network& self) {
             return std::array{self.flat().layer_shapes.front().steps, self.flat().layer_shapes.back().steps};
           })
      .def("has_state_but_no_window",
           [](const Network& self) { return has_state_but_no_window(self.flat()); })
      .def("for_one_step",
           [](const Network& self) {
             // Only the inputs matter, so this serves for a network that cannot be streamed, too.
             const Shape input = self.flat().layer_shapes[0];
             if (input.steps <= 1) return self;
             Network step = Network::input(input.step()).flatten().build({self.precision()});
             if (self.labels().inputs.size() == step.inputs())
               step.set_labels({.inputs = self.labels().inputs});
             return step;
           })
      .def("names_whole_window", &names_whole_window)
      .def("is_float64", [](const Network& self) { return self.precision() == DType::f64; })
      .def("row_work", row_work)
      .def("summary", &Network::summary)
      .def(
          "weights",
          [](const Network& self) {
            const std::vector<double>& weights = self.flat().weights;
            return nb::ndarray<nb::numpy, const double>(weights.data(), {weights.size()});
          },
          nb::rv_policy::reference_internal)
      .def("labels",
           [](const Network& self) {
             const Labels& labels = self.labels();
             Names names{labels.inputs, labels.targets, labels.classes, labels.categories, labels.columns};
             for (const Reading& reading : labels.readings) names.back().push_back(reading_to_json(reading));
             return names;
           })
      .def("with_weights",
           [](Network self, const Weights& weights) {
             self.set_weights({weights.data(), weights.data() + weights.size()});
             return self;
           })
      .def("with_precision",
           [](Network self, bool float64) {
             self.set_precision(type_of(float64));
             return self;
           })
      .def("with_labels",
           [](const Network& self, const Names& names) { return with_labels(self, labels_of(names)); })
      .def("output_ports",
           [](const Network& self) {
             std::vector<std::pair<std::string, size_t>> ports;
             for (const Port& port : self.origin().outputs) ports.emplace_back(port.name, port.size);
             return ports;
           })
      .def("tensor_names", [](const Network& self) { return self.origin().tensors; })
      .def("import_notes", [](const Network& self) { return self.origin().notes; })
      .def("named_weights",
           [](const Network& self) {
             nb::dict all;
             for (NamedWeights& tensor : self.named_weights())
               all[tensor.name.c_str()] = array_of(std::move(tensor.values)).attr("reshape")(tensor.dims);
             return all;
           })
      .def("unknowns", &Network::unknowns)
      .def("with_unknowns",
           [](Network copy, Unknowns unknowns) {
             copy.set_unknowns(std::move(unknowns));
             return copy;
           })
      .def("input_range",
           [](const Network& self) {
             return std::pair(array_of(std::vector(self.input_range().lowest)),
                              array_of(std::vector(self.input_range().highest)));
           })
      .def("with_input_range",
           [](Network copy, std::vector<double> lowest, std::vector<double> highest) {
             copy.set_input_range({std::move(lowest), std::move(highest)});
             return copy;
           })
      .def("outside", mark_outside<float>, nb::arg().noconvert(), nb::arg(), nb::arg())
      .def("outside", mark_outside<double>, nb::arg().noconvert(), nb::arg(), nb::arg())
      .def("columns_read", columns_read)
      .def("needs_all_rows",
           [](const Network& self, const Texts& formulas, const Texts& columns) {
             return compile_formulas(self, formulas, columns, {}).needs_all_rows();
           })
      .def("points_in",
           [](const Network& self, const Texts& formulas, const Box& box) {
             const Points points = drawn_points(self, formulas, box);
             return std::pair(array_of(points.values.to_vector<double>()), points.names);
           })
      .def("frozen",
           [](const Network& self) {
             std::vector<size_t> frozen;
             for (size_t index = 0; index < self.flat().layers.size(); ++index) {
               if (self.flat().layers[index].frozen) frozen.push_back(index);
             }
             return frozen;
           })
      .def("with_frozen",
           [](Network self, const std::vector<size_t>& layers) {
             self.set_frozen(layers);
             return self;
           })
      .def("layer_weights",
           [](const Network& self, size_t layer) {
             nb::list parts;
             for (const Tensor& part : self.layer_weights(layer))
               parts.append(array_of(part.to_vector<double>()).attr("reshape")(part.rows(), part.columns()));
             return parts;
           })
      .def("with_layer_weights",
           [](Network self, size_t layer, const std::vector<Matrix>& matrices) {
             std::vector<Tensor> parts;
             parts.reserve(matrices.size());
             for (const Matrix& part : matrices)
               parts.push_back(
                   Tensor::from(std::span(part.data(), part.size()), {part.shape(0), part.shape(1)}));
             self.set_layer_weights(layer, parts);
             return self;
           })
      .def("up_to", &Network::up_to)
      .def("save", save, nb::call_guard<Unlocked>())
      .def("to_bytes", [](const Network& self) {
        const std::string bytes = model_bytes(self, in_memory);
        return nb::bytes(bytes.data(), bytes.size());
      });
  module.def(
      "load",
      [](const std::filesystem::path& path, const std::vector<std::string>& outputs,
         const decltype(LoadOptions::state)& state, const decltype(LoadOptions::shapes)& shapes,
         const decltype(LoadOptions::constants)& constants) {
        return load(path, {outputs, state, shapes, constants});
      },
      nb::call_guard<Unlocked>());
  module.def("from_bytes",
             [](const nb::bytes& bytes) { return read_model(in_memory, {bytes.c_str(), bytes.size()}); });
}

void bind_builder(nb::module_& module) {
  using Two = std::array<size_t, 2>;
  nb::class_<Window>(module, "Window")
      .def("__init__", [](Window* self, Two size, Two stride, Two dilation, std::array<size_t, 4> pads,
                          Text mode, bool ceil) {
        const Padding padding{pads[0], pads[1], pads[2], pads[3],
                              names::find<Padding::Mode>(names::padding_modes, mode, "padding")};
        new (self)
            Window{{size[0], size[1]}, {stride[0], stride[1]}, padding, {dilation[0], dilation[1]}, ceil};
      });

  nb::class_<Recurrence>(module, "Recurrence")
      .def("__init__", [](Recurrence* self, bool reverse, bool bidirectional, Text start, size_t steps) {
        new (self) Recurrence{reverse, bidirectional, start, steps};
      });

  using Builder = NetworkBuilder;
  constexpr auto itself = nb::rv_policy::none;
  nb::class_<Builder>(module, "Builder")
      .def("__init__", [](Builder* self, const Sides& input) { new (self) Builder(shape_of(input)); })
      .def("dense", [](Builder& self, size_t units, Text activation,
                       bool bias) { self.dense(units, activation, static_cast<Bias>(bias)); })
      .def("convolution",
           [](Builder& self, size_t filters, const Window& window, Text activation, size_t groups,
              bool bias) { self.convolution(filters, window, activation, groups, static_cast<Bias>(bias)); })
      .def("transposed_convolution",
           [](Builder& self, size_t filters, const Window& window, Text activation, size_t groups, bool bias,
              Two extra) {
             self.transposed_convolution(filters, window, activation, groups, static_cast<Bias>(bias),
                                         {extra[0], extra[1]});
           })
      .def("upsample",
           [](Builder& self, Two factor, Text how) {
             self.upsample({factor[0], factor[1]},
                           names::find<Interpolation>(names::interpolations, how, "interpolation"));
           })
      .def("activation", [](Builder& self, Text activation) { self.activation(activation); })
      .def("softmax", [](Builder& self, Text axis) { self.softmax(axis_of(axis)); })
      .def("log_softmax", [](Builder& self, Text axis) { self.log_softmax(axis_of(axis)); })
      .def("max_pool", &Builder::max_pool, itself)
      .def("average_pool", [](Builder& self, const Window& window,
                              bool count) { self.average_pool(window, static_cast<CountPadding>(count)); })
      .def("global_max_pool", &Builder::global_max_pool, itself)
      .def("global_average_pool", &Builder::global_average_pool, itself)
      .def("flatten", &Builder::flatten, itself)
      .def("reshape",
           [](Builder& self, const Sides& sides, size_t steps) {
             Shape shape = shape_of(sides);
             shape.steps = steps;
             self.reshape(shape);
           })
      .def("rotate", &Builder::rotate, itself)
      .def("dropout", &Builder::dropout, itself)
      .def("normalize",
           [](Builder& self, Text kind, double epsilon, const std::optional<std::string>& axis) {
             self.append({.kind = layer_kind_named(kind),
                          .epsilon = epsilon,
                          .norm_axis = axis ? std::optional(axis_of(*axis)) : std::nullopt});
           })
      .def("select", [](Builder& self, const std::vector<size_t>& places,
                        Text axis) { self.select(places, axis_of(axis)); })
      .def(
          "reduce",
          [](Builder& self, Text how, const std::optional<std::string>& axis) {
            self.reduce(names::find<Reduce>(names::reductions, how, "reduction"),
                        axis ? std::optional(axis_of(*axis)) : std::nullopt);
          },
          nb::arg(), nb::arg().none())
      .def("hash_grid",
           [](Builder& self, size_t levels, size_t features, size_t table, double base, double growth,
              bool smooth, const std::vector<size_t>& places) {
             self.hash_grid({levels, features, table, base, growth, smooth}, places);
           })
      .def("embedding", &Builder::embedding, itself)
      .def("frequencies", &Builder::frequencies, itself)
      .def("fourier", &Builder::fourier, itself)
      .def("formula", [](Builder& self, Text formula) { self.formula(formula); })
      .def("scale_shift", &Builder::scale_shift, itself)
      .def("scaling", [](Builder& self, const std::vector<double>& subtract,
                         const std::vector<double>& multiply) { self.scaling({subtract, multiply}); })
      .def("start", [](Builder& self, Text start) { self.start(start_of(start)); })
      .def("positive", &Builder::positive, itself)
      .def("tie", &Builder::tie, itself)
      .def_static("sequence", &Network::sequence)
      .def("copy", [](const Builder& self) { return self; })
      .def("lstm", &Builder::lstm, itself)
      .def("gru", &Builder::gru, itself)
      .def("rnn", [](Builder& self, size_t units, Text activation,
                     const Recurrence& how) { self.rnn(units, activation, how); })
      .def("scan", &Builder::scan, itself)
      .def("causal_convolution",
           [](Builder& self, size_t filters, size_t size, Text activation, size_t dilation, bool bias) {
             self.causal_convolution(filters, size, activation, dilation, static_cast<Bias>(bias));
           })
      .def("attention", [](Builder& self, size_t heads, bool causal, Text mask,
                           Text context) { self.attention(heads, {causal, mask, context}); })
      .def("transformer",
           [](Builder& self, size_t heads, size_t inside, Text activation, bool causal, Text mask,
              Text context) { self.transformer(heads, inside, activation, {causal, mask, context}); })
      .def("matmul", &Builder::matmul, itself)
      .def("delay", &Builder::delay, itself)
      .def("last", &Builder::last, itself)
      .def("first", &Builder::first, itself)
      .def("name", &Builder::name, itself)
      .def("branch", &Builder::from, itself)
      .def("add", &Builder::add, itself)
      .def("multiply", &Builder::multiply, itself)
      .def("concat", &Builder::concat, itself)
      .def("shape", [](const Builder& self) { return sides_of(self.shape()); })
      .def("build", [](const Builder& self, bool float64, std::uint64_t seed, Text start) {
        return self.build({type_of(float64), seed, start_of(start)});
      });
}

template <class T>
void run_stream(Stream& self, const nb::ndarray<const T, nb::c_contig, nb::device::cpu>& inputs,
                const nb::ndarray<T, nb::c_contig, nb::device::cpu>& outputs) {
  const Unlocked others_run;
  self.run(std::span(inputs.data(), inputs.size()), std::span(outputs.data(), outputs.size()));
}

void bind_stream(nb::module_& module) {
  nb::class_<Stream>(module, "Stream")
      .def("__init__",
           [](Stream* self, const Network& network, size_t count, Text device, bool flushes) {
             new (self) Stream(network, {count, Device::named(device), flushes});
           })
      .def("run", run_stream<float>)
      .def("run", run_stream<double>)
      .def("for_small_calls",
           [](Stream& self, bool float64, size_t most_steps) {
             return small_steps(self, type_of(float64), most_steps);
           })
      .def("reset", [](Stream& self, size_t stream) { self.reset(stream); })
      .def("state", &Stream::state)
      .def("set_state", [](Stream& self, const std::vector<double>& state) { self.set_state(state); })
      .def("take_state", &Stream::take_state)
      .def("sizes",
           [](const Stream& self) { return std::array{self.inputs(), self.outputs(), self.state_size()}; });
}

}  // namespace

Labels labels_of(const Names& names) {
  Labels labels{names[0], names[1], names[2], names[3], names[4]};
  for (const std::string& text : names.back()) labels.readings.push_back(reading_from_json(text));
  return labels;
}

void bind_networks(nb::module_& module) {
  bind_network(module);
  bind_builder(module);
  bind_stream(module);
}

}  // namespace flatnet::python
