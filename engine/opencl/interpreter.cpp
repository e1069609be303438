// The host's side of cl/interpreter.cl: builds that program, uploads a network's arrays, and launches it.
#include <algorithm>
#include <map>

#include "core/basics.hpp"
#include "core/random.hpp"
#include "expr/activation.hpp"
#include "network/layers.hpp"
#include "network/network_graph.hpp"
#include "opencl/generator.hpp"
#include "opencl/pipelines.hpp"

namespace flatnet::opencl {
namespace {

/// The macros that number a layer's attributes, in the order of `attributes_of`.
constexpr std::array<std::string_view, 9> attribute_names{"KIND",           "FIRST_SOURCE", "SOURCE_COUNT",
                                                          "HAS_BIAS",       "FORMULA",      "CHANNELS",
                                                          "SOFTMAX_LENGTH", "SOFTMAX_STEP", "THRESHOLD"};

struct ActivationPrograms {
  expr::Program forward;
  expr::Program backward;  ///< Gives x's delta from x, y and y's delta.

  bool operator==(const ActivationPrograms&) const = default;
};

/// The activations in a program: every built-in, so that most networks share one, and then the user's own.
class Formulas {
 public:
  explicit Formulas(std::span<const FlatNetwork> networks) {
    for (const std::string& name : Activation::built_in_names()) place_of(name, expr::Sign::any);
    for (const FlatNetwork& network : networks) of_layers(network);
  }

  [[nodiscard]] const std::vector<ActivationPrograms>& programs() const { return programs_; }

  /// Returns the index in `programs` of each layer's activation, and adds any that is new.
  std::vector<std::size_t> of_layers(const FlatNetwork& network) {
    const std::vector<expr::Sign> signs = activation_input_signs(network);
    std::vector<std::size_t> places(network.layers.size());
    for (std::size_t index = 0; index < places.size(); ++index) {
      const Layer& layer = network.layers[index];
      if (has_activation(layer.kind)) places[index] = place_of(layer.activation, signs[index]);
    }
    return places;
  }

 private:
  std::size_t place_of(const Activation& activation, expr::Sign input) {
    const auto [known, added] = known_.try_emplace({activation.text, activation.parameters, input});
    if (!added) return known->second;
    const expr::Program forward = expr::compile(activation);
    const ActivationPrograms own{forward, expr::chain_rule(forward, 0, {&input, 1}).product};
    known->second = static_cast<std::size_t>(std::ranges::find(programs_, own) - programs_.begin());
    if (known->second == programs_.size()) programs_.push_back(own);
    return known->second;
  }

  std::vector<ActivationPrograms> programs_;
  std::map<std::tuple<std::string, Activation::Parameters, expr::Sign>, std::size_t> known_;
};

std::span<const FlatNetwork> networks_of(const Plan& plan) {
  const auto* const mixed = plan.goal.as<task::MixedOutputs>();
  return mixed != nullptr ? std::span(*mixed->shapes) : std::span(&plan.network, 1);
}

std::array<std::size_t, attribute_names.size()> attributes_of(const Layer& layer, Shape shape,
                                                              std::size_t first_source, std::size_t formula) {
  const std::array lengths{shape.channels, shape.height, shape.width};
  const std::array steps{shape.pixels(), shape.width, std::size_t{1}};
  const auto axis = static_cast<std::size_t>(layer.axis);
  return {static_cast<std::size_t>(layer.kind),
          first_source,
          layer.sources.size(),
          layer.bias ? 1U : 0U,
          formula,
          shape.channels,
          lengths.at(axis),
          steps.at(axis),
          layer.kind == LayerKind::dropout ? random::dropout_threshold(layer.rate) : 0};
}

/// The arrays of `NETWORK_PARAMETERS`, for several networks one after another. Each network takes one entry
/// more than it has layers.
struct NetworkArrays {
  std::array<std::vector<std::uint32_t>, 4> counts_and_indexes;
  std::vector<std::uint32_t> attributes;
  std::vector<std::uint32_t> sources;
  std::vector<double> numbers;
  std::vector<std::uint32_t> directory;
  std::uint32_t weights = 0;

  void append(const FlatNetwork& network, const std::vector<std::size_t>& formulas) {
    const std::size_t start = numbers.size();
    const std::size_t end = start + network.layers.size() + 1;
    directory.insert(directory.end(), {static_cast<std::uint32_t>(start),
                                       static_cast<std::uint32_t>(network.layers.size()), weights});
    weights += network.weight_index.back();
    for (std::size_t index = 0; index < network.layers.size(); ++index) {
      const Layer& layer = network.layers[index];
      for (const std::size_t value :
           attributes_of(layer, network.layer_shapes[index], sources.size(), formulas[index])) {
        attributes.push_back(static_cast<std::uint32_t>(value));
      }
      for (const std::size_t source : layer.sources) sources.push_back(static_cast<std::uint32_t>(source));
      numbers.push_back(layer.kind == LayerKind::dropout ? 1 / (1 - layer.rate) : layer.epsilon);
    }
    numbers.resize(end);
    attributes.resize(end * attribute_names.size());
    const std::array own{&network.layer_counts, &network.layer_feed_counts, &network.layer_index,
                         &network.weight_index};
    for (std::size_t i = 0; i < own.size(); ++i) {
      std::ranges::copy(*own[i], std::back_inserter(counts_and_indexes[i]));
      counts_and_indexes[i].resize(end);
    }
  }
};

class InterpreterPipeline final : public Pipeline {
 public:
  InterpreterPipeline(const Plan& plan, Backend& backend, Runtime& runtime)
      : plan_(plan), backend_(backend), runtime_(runtime), program_(runtime.build(interpreter_source(plan))) {
    Formulas formulas(networks_of(plan));
    NetworkArrays arrays;
    for (const FlatNetwork& network : networks_of(plan)) arrays.append(network, formulas.of_layers(network));
    for (const auto& array : arrays.counts_and_indexes) arrays_.push_back(upload(array));
    arrays_.push_back(upload(arrays.attributes));
    arrays_.push_back(upload(arrays.sources));
    with_real(plan.type(), [&]<class T>(T) {
      arrays_.push_back(upload(std::vector<T>(arrays.numbers.begin(), arrays.numbers.end())));
    });
    directory_ = upload(arrays.directory);
  }

  void load_weights(const Matrix& weights) override { weights_ = weights; }

  void run(const Job& job, Workspace& workspace) override {
    const FlatNetwork& network = plan_.network;
    const std::size_t all_rows = job.rows * job.members.count;
    workspace.slots.resize(1);
    Arguments arguments = job_arguments(job, weights_, {});
    for (const Matrix& uploaded : arrays_) arguments.buffer(uploaded);
    arguments.ints(network.layers.size());
    arguments.buffer(
        workspace.slots[0].matrix(backend_, plan_.type(), all_rows, plan_.interpreter_row_elements()));
    const std::size_t work = all_rows * (plan_.weight_count() + network.layer_index.back());
    const Grid rows = Grid::covering(plan_.tuning, all_rows, work);
    if (plan_.goal.purpose() != Purpose::training) {
      add_members(arguments, job.members).buffer(directory_);
      arguments.ints(plan_.goal.as<task::MixedOutputs>() != nullptr, plan_.interpreter_row_elements(),
                     plan_.goal.purpose() == Purpose::layer_values);
      runtime_.launch(*program_, "interpret_forward", arguments, rows);
      return;
    }
    const std::size_t output = network.layers.size() - 1;
    const bool scaled = has_output_scaling(network);
    const bool stops_short = scaled || plan_.goal.loss_kind() == Loss::cross_entropy;
    arguments.ints(stops_short ? network.layers[output].sources[0] : output);
    Arguments with_loss = arguments;
    with_loss.ints(plan_.goal.loss_kind())
        .real(plan_.type(), plan_.goal.target_loss()->settings.huber_delta)
        .ints(scaled ? network.weight_index[output] : none, plan_.goal.target_loss()->weighted);
    runtime_.launch(*program_, "interpret_backward", with_loss, rows);
    runtime_.launch(*program_, "interpret_gradient", arguments,
                    Grid::covering(plan_.tuning, ceil_div(plan_.weight_count(), plan_.tuning.lanes), work));
  }

 private:
  template <class T>
  Matrix upload(const std::vector<T>& values) {
    // Integers travel as floats, since a copy depends only on the size of an element.
    const DType type = sizeof(T) == 4 ? DType::f32 : DType::f64;
    const Matrix uploaded = memory_.emplace_back().matrix(backend_, type, 1, values.size());
    copy(host_matrix(values.data(), type, uploaded.extent()), uploaded);
    return uploaded;
  }

  const Plan& plan_;
  Backend& backend_;
  Runtime& runtime_;
  std::shared_ptr<Program> program_;
  std::vector<Buffer> memory_;
  std::vector<Matrix> arrays_;
  Matrix directory_;
  Matrix weights_;
};

}  // namespace

std::string interpreter_source(const Plan& plan) {
  Source source = network_library(plan, Team::work_item);
  for (const expr::Op op : {expr::Op::sigmoid, expr::Op::softplus}) source.require(op);
  const Formulas formulas(networks_of(plan));
  std::string forward;
  std::string backward;
  for (std::size_t i = 0; i < formulas.programs().size(); ++i) {
    source.function(fmt::format("activation{}", i), formulas.programs()[i].forward, 1);
    source.function(fmt::format("activation{}_backward", i), formulas.programs()[i].backward, 3);
    forward += fmt::format(" \\\n  id == {0} ? activation{0}(x) :", i);
    backward += fmt::format(" \\\n  id == {0} ? activation{0}_backward(x, y, delta) :", i);
  }
  source.append("\n");
  Macros macros{{"ACTIVATION(id, x)", "(" + forward + " ZERO)"},
                {"ACTIVATION_BACKWARD(id, delta, x, y)", "(" + backward + " ZERO)"},
                {"ATTRIBUTES", std::to_string(attribute_names.size())}};
  for (std::size_t i = 0; i < attribute_names.size(); ++i)
    macros.emplace_back(attribute_names[i], std::to_string(i));
  for (std::size_t i = 0; i < all_layer_types().size(); ++i) {
    std::string name(all_layer_types()[i].name);
    for (char& letter : name) letter = letter == '_' ? letter : static_cast<char>(letter - 'a' + 'A');
    macros.emplace_back("KIND_" + name, std::to_string(i));
  }
  const auto code = [](Loss loss) { return std::to_string(static_cast<int>(loss)); };
  extend(macros, {{"LOSS_MEAN_SQUARED", code(Loss::mean_squared)},
                  {"LOSS_HUBER", code(Loss::huber)},
                  {"LOSS_CROSS_ENTROPY", code(Loss::cross_entropy)},
                  {"LOSS_BINARY_CROSS_ENTROPY", code(Loss::binary_cross_entropy)}});
  source.define(macros);
  for (const std::string_view file : {"interpreter_layers.cl", "interpreter_losses.cl", "interpreter.cl"})
    source.include(file);
  return source.text();
}

std::unique_ptr<Pipeline> interpreter_pipeline(const Plan& plan, Backend& backend, Runtime& runtime) {
  return std::make_unique<InterpreterPipeline>(plan, backend, runtime);
}

}  // namespace flatnet::opencl
