#include "formats/onnx/inputs.hpp"

#include <algorithm>
#include <numeric>

#include "core/fail.hpp"
#include "formats/onnx/whole_numbers.hpp"

namespace flatnet::onnx {
namespace {

/// Returns the number of input columns that a node's weights are made for, or 0 if they do not tell.
std::size_t width_needed(const Model& model, const Node& node) {
  const auto length = [&](const char* name) {
    return node.attributes.contains(name) ? node.attributes.at(name).values.size() : 0;
  };
  if (node.op.starts_with("Linear") && length("intercepts") > 0)
    return length("coefficients") / length("intercepts");
  if (const std::size_t columns =
          std::max({length("offset"), length("scale"), length("imputed_value_floats")});
      columns > 1)
    return columns;
  const auto weights =
      node.inputs.size() > 1 ? model.initializers.find(node.inputs[1]) : model.initializers.end();
  if ((node.op != "MatMul" && node.op != "Gemm") || weights == model.initializers.end() ||
      weights->second.dims.size() != 2)
    return 0;
  return weights->second.dims[length("transB") == 1 && node.attributes.at("transB").values[0] != 0 ? 1 : 0];
}

/// If an input matrix has a dynamic width, gives it the width that the first weights applied to it need. An
/// input without a shape is taken to be such a matrix.
void fix_open_width(Port& input, const Model& model, const std::vector<const Node*>& nodes) {
  if (input.has_shape && (input.dims.size() != 2 || input.dims[1] != Port::any_size)) return;
  const std::set<std::string_view> keep_width{"Add",
                                              "Cast",
                                              "Clip",
                                              "Div",
                                              "Flatten",
                                              "Identity",
                                              "Imputer",
                                              "Log",
                                              "Mul",
                                              "Normalizer",
                                              "Relu",
                                              "Scaler",
                                              "Sub",
                                              "Tanh",
                                              "Abs",
                                              "Dropout",
                                              "Exp",
                                              "Neg",
                                              "Sigmoid",
                                              "Sqrt",
                                              "BatchNormalization",
                                              "LayerNormalization"};
  std::set<std::string_view> alike{input.name};
  for (const Node* node : nodes) {
    if (node->inputs.empty() || !alike.contains(node->inputs[0])) continue;
    if (const std::size_t width = width_needed(model, *node); width > 0) {
      input.dims.resize(2, Port::any_size);
      input.dims[1] = static_cast<std::int64_t>(width);
      return;
    }
    if (keep_width.contains(node->op)) alike.insert(node->outputs[0]);
  }
}

std::size_t first_axis_of_size(const Port& port, std::int64_t size) {
  const auto found = std::ranges::find(port.dims, size);
  return found == port.dims.end() ? none : static_cast<std::size_t>(found - port.dims.begin());
}

/// Fixes the sizes of an input, all but that of its rows.
void give_shape(Port& port, std::size_t rows_axis, const Dims& given) {
  if (port.dims.empty()) port.dims.resize(given.size() + 1, Port::any_size);
  bool fits = given.size() + 1 == port.dims.size();
  for (std::size_t i = 0; i < given.size() && fits; ++i) {
    std::int64_t& size = port.dims[i < rows_axis ? i : i + 1];
    fits = count(given) > 0 && (size == Port::any_size || std::cmp_equal(size, given[i]));
    size = static_cast<std::int64_t>(given[i]);
  }
  if (!fits)
    fail("`shapes` gives {} to its input {}, which does not fit the {} axes that it has besides the rows",
         dims_text(given), quote(port.name), port.dims.size() - 1);
}

void name_input(Context& context, const Port& port, Value value, std::size_t rows_axis) {
  if (port.type == Type::text || port.type == Type::other)
    fail("its input {} is not float32, float64 or whole numbers", quote(port.name));
  const Constant* const known = constant_in(value);
  context.exactness[port.name] = known != nullptr ? exactness_of(*known, context.builder.precision())
                                                  : exactness_of_input({port.type, port.code});
  context.values[port.name] = std::move(value);
  context.element_types[port.name] = {port.type, port.code};
  context.set_rows_place(port.name, {rows_axis});
}

}  // namespace

bool may_start_with_tokens(const Model& model, const LoadOptions& options) {
  if (model.inputs.empty() || model.inputs[0].dims.size() < 2 || model.inputs[0].dims.size() > 3)
    return false;
  const Port& first = model.inputs[0];
  return first.dims[0] == Port::any_size ? options.shapes.contains(first.name) : first.dims[0] > 1;
}

Inputs::Inputs(Model& model, const std::vector<const Node*>& nodes, const LoadOptions& options,
               bool has_attention, bool tokens_first)
    : options_(options), has_attention_(has_attention) {
  const auto check_names = [&](const char* option, const auto& map) {
    for (const auto& [name, value] : map) {
      if (std::ranges::count(model.inputs, name, &Port::name) == 0)
        fail("`{}` has {}, but its inputs are {}", option, quote(name), quoted_names(model.inputs));
      if (options.constants.contains(name) && option != std::string_view("constants"))
        fail("both `{}` and `constants` have {}", option, quote(name));
    }
  };
  check_names("state", options.state);
  check_names("shapes", options.shapes);
  check_names("constants", options.constants);
  is_recurrent_ =
      std::ranges::any_of(nodes, [](const Node* node) { return is_recurrent(node->op) || node->body; });
  std::map<std::string, InputAxes> axes = guess_input_axes(model, nodes);
  for (Port& port : model.inputs) {
    InputAxes& own = axes[port.name];
    if (tokens_first && (port.dims.size() == 3 || &port == model.inputs.data())) own.rows = 1;
    if (own.has_tokens && own.time == none && (own.rows < 2 || own.rows == none))
      own.time = own.rows == 1 ? 0 : 1;
    if (options.constants.contains(port.name)) {
      constants_.push_back(port);
      continue;
    }
    if (!options.shapes.contains(port.name)) fix_open_width(port, model, nodes);
    (options.state.contains(port.name) ? states_ : row_).push_back({port, own});
  }
  if (row_.empty())
    fail("it has no input{}", model.inputs.empty() ? "" : " besides its states and constants");
  model.inputs.clear();
  for (Input& input : row_) {
    find_rows(input, model.inputs.empty());
    model.inputs.push_back(input.port);
  }
  for (Input& input : states_) find_rows(input, false);
}

// The input that `leads` tells the batch size, and the others have their rows along an axis of that size.
void Inputs::find_rows(Input& input, bool leads) {
  Port& port = input.port;
  std::size_t& axis = input.axes.rows;
  const auto given = options_.shapes.find(port.name);
  if (port.dims.empty() && given == options_.shapes.end())
    fail("its input {} has no shape; give it a value with `constants`, or a shape with `shapes`",
         quote(port.name));
  const auto size_of = [&](std::size_t own) {
    return own < port.dims.size() ? port.dims[own] : Port::any_size;
  };
  const bool is_fixed = !port.dims.empty() && first_axis_of_size(port, Port::any_size) == none;
  // A fixed vector is a single row, and so is a tensor that starts with 1, or that a loop takes apart with no
  // axis left for rows.
  const bool is_one_row =
      is_fixed && (port.dims.size() == 1 || port.dims[0] == 1 || (axis == none && input.axes.time == 0));
  if (leads) {
    if (axis == none || is_one_row) axis = 0;
    batch_ = is_one_row ? 1 : size_of(axis) == Port::any_size ? 0 : static_cast<std::size_t>(size_of(axis));
  } else {
    const std::int64_t size = batch_ == 0 ? Port::any_size : static_cast<std::int64_t>(batch_);
    if (axis == none || size_of(axis) != size) axis = port.dims.empty() ? 0 : first_axis_of_size(port, size);
    const bool may_lack_rows =
        batch_ == 1 && is_fixed && (port.dims.size() == 1 || is_recurrent_ || has_attention_);
    if (axis == none && !may_lack_rows) fail("its inputs differ in their count of rows");
    if (axis == none) axis = 0;
  }
  if (given != options_.shapes.end()) give_shape(port, axis, given->second);
  input.dims.assign(port.dims.begin(), port.dims.end());
  if (batch_ != 1) input.dims[axis] = 1;
  if (std::ranges::count(input.dims, static_cast<std::size_t>(Port::any_size)) > 0)
    fail("its input {} has an open size besides that of the rows{}; fix it with `shapes`", quote(port.name),
         has_attention_ ? ", and flatnet's attention needs a fixed count of tokens" : "");
  count(input.dims);
}

// A network has one input layer, so only a sole input can be a sequence, with its steps one after the other.
bool Inputs::is_window() const {
  const Input& input = row_[0];
  const std::size_t time = input.axes.time;
  return row_.size() == 1 && states_.empty() && time < input.dims.size() && input.dims[time] > 1 &&
         count(std::span(input.dims).first(time)) == 1;
}

void Inputs::assume_window() {
  Input& input = row_[0];
  const bool may_be = input.axes.time == none && input.axes.rows == 0 && input.dims.size() > 2;
  input.axes.time = 1;
  if (!may_be || !is_window()) fail("its input is no window of [rows, steps, values]");
}

Shape Inputs::shape() const {
  std::size_t size = 0;
  for (const Input& input : row_) size += count(input.dims);
  const Dims& dims = row_[0].dims;
  if (!states_.empty()) return {.channels = size, .steps = 1};
  if (is_window()) return {.channels = size / dims[row_[0].axes.time], .steps = dims[row_[0].axes.time]};
  if (row_.size() > 1 || dims.size() < 3 || row_[0].axes.rows != 0) return {size};
  return {dims[1], size / dims[1] / dims.back(), dims.back()};
}

void Inputs::bind_constant(Context& context, const Port& port) const {
  const std::vector<double>& values = options_.constants.at(port.name);
  Constant constant{.type = port.type, .values = values, .code = port.code};
  const std::size_t open = first_axis_of_size(port, Port::any_size);
  for (const std::int64_t size : port.dims)
    constant.dims.push_back(size == Port::any_size ? 1 : static_cast<std::size_t>(size));
  // An open size is that of the rows, unless the count of values shows otherwise.
  const std::size_t size = count(constant.dims);
  if (open != none && values.size() > size) constant.dims[open] = values.size() / size;
  if (values.size() == 1) constant.values.resize(context.budget.spend(size), values[0]);
  if (constant.values.size() != count(constant.dims))
    fail("`constants` has {} values for its input {}, which has {}", values.size(), quote(port.name), size);
  constant.per_row = open != none && constant.dims[open] == 1 && batch_ != 1;
  for (double& value : constant.values) {
    if (port.type == Type::f32) value = static_cast<float>(value);
    if ((port.type == Type::integer &&
         cast_to_whole(value, {Type::f64, float64_code}, {port.type, port.code}) != value) ||
        (port.type == Type::boolean && value != 0 && value != 1))
      fail("`constants` has {} for its input {}, whose type cannot hold that", value, quote(port.name));
  }
  const std::size_t rows_axis = constant.per_row ? open : 0;
  name_input(context, port, share(std::move(constant)), rows_axis);
}

std::vector<flatnet::Port> Inputs::bind(Context& context) {
  LayerBuilder& builder = context.builder;
  std::vector<flatnet::Port> ports;
  const Rows row = stored_in_order(0, {builder[0].shape.size()});
  if (!states_.empty()) builder.set_loop(0);
  for (Input& input : states_) {
    input.state = builder.zero_state(row, input.dims, false);
    name_input(context, input.port, input.state, input.axes.rows);
  }
  for (const Port& port : constants_) bind_constant(context, port);
  std::size_t start = 0;
  for (const Input& input : row_) {
    const Dims& dims = input.dims;
    Rows part = row;
    if (row_.size() > 1) {
      Dims places(context.budget.spend(count(dims)));
      std::iota(places.begin(), places.end(), start);
      part = builder.take(row, 0, places);
    }
    if (input.port.type == Type::f32) part = as_float32_holds(context, input.port.name, part);
    const Rows whole{.dims = dims, .time = is_window() ? input.axes.time : none};
    name_input(context, input.port, builder.reshape(part, whole.step().dims).at_steps_of(whole),
               input.axes.rows);
    const Dims each = dims[input.axes.rows] == 1 ? with_rows_first(dims, input.axes.rows)
                                                 : with_rank(dims, dims.size() + 1);
    ports.push_back({input.port.name, {each.begin(), each.end()}, input.port.code, count(dims)});
    ports.back().dims[0] = Port::any_size;
    start += count(dims);
  }
  return ports;
}

void Inputs::feed_states_back(Context& context) const {
  for (const Input& input : states_) {
    const std::string& name = options_.state.at(input.port.name);
    const Node reader{"Identity", {name}};
    Call call{context, reader};
    call.follow_rows();
    const Rows next = call.as_rows(0);
    if (next.dims != input.dims || context.rows_place_of(name) != context.rows_place_of(input.port.name))
      fail(
          "`state` feeds its output {} of {} back to its input {} of {}, which differ in their shapes or "
          "rows",
          quote(name), dims_text(next.dims), quote(input.port.name), dims_text(input.dims));
    context.builder.remember(input.state, next);
  }
}

}  // namespace flatnet::onnx
