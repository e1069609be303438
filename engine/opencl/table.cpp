#include <algorithm>

#include "core/basics.hpp"
#include "core/random.hpp"
#include "expr/activation.hpp"
#include "network/layers.hpp"
#include "opencl/generator.hpp"
#include "opencl/pipelines.hpp"

namespace flatnet::opencl {
namespace {

/// The columns of the attribute table, in order.
constexpr std::array<std::string_view, 9> attribute_names{"KIND",           "FIRST_SOURCE", "SOURCE_COUNT",
                                                          "HAS_BIAS",       "FORMULA",      "CHANNELS",
                                                          "SOFTMAX_LENGTH", "SOFTMAX_STEP", "THRESHOLD"};

/// The activations in a program: every built-in, so that most networks share one, and then the user's own.
struct Formulas {
  std::vector<expr::ActivationPrograms> programs;
  std::vector<std::size_t> of_layer;

  explicit Formulas(const FlatNetwork& network) {
    for (const std::string& name : Activation::built_in_names()) programs.push_back(expr::compile(name));
    for (const Layer& layer : network.layers) {
      const expr::ActivationPrograms own =
          expr::compile(has_activation(layer.kind) ? layer.activation : Activation());
      of_layer.push_back(static_cast<std::size_t>(std::ranges::find(programs, own) - programs.begin()));
      if (of_layer.back() == programs.size()) programs.push_back(own);
    }
  }
};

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

class TablePipeline final : public Pipeline {
 public:
  TablePipeline(const Plan& plan, Backend& backend, Runtime& runtime)
      : plan_(plan), backend_(backend), runtime_(runtime), program_(runtime.build(table_source(plan))) {
    const FlatNetwork& network = plan.network;
    const Formulas formulas(network);
    std::vector<std::uint32_t> attributes;
    std::vector<std::uint32_t> sources;
    std::vector<double> numbers;
    for (std::size_t index = 0; index < network.layers.size(); ++index) {
      const Layer& layer = network.layers[index];
      for (const std::size_t value :
           attributes_of(layer, network.layer_shapes[index], sources.size(), formulas.of_layer[index])) {
        attributes.push_back(static_cast<std::uint32_t>(value));
      }
      for (const std::size_t source : layer.sources) sources.push_back(static_cast<std::uint32_t>(source));
      numbers.push_back(layer.kind == LayerKind::dropout ? 1 / (1 - layer.rate) : layer.epsilon);
    }
    for (const auto* array :
         {&network.layer_counts, &network.layer_feed_counts, &network.layer_index, &network.weight_index}) {
      upload(*array);
    }
    upload(attributes);
    upload(sources);
    with_real(plan.type(), [&]<class T>(T) { upload(std::vector<T>(numbers.begin(), numbers.end())); });
  }

  void load_weights(const Matrix& weights) override { weights_ = weights; }

  void run(const Job& job, Workspace& workspace) override {
    const FlatNetwork& network = plan_.network;
    workspace.slots.resize(1);
    Arguments arguments = job_arguments(job, weights_, {});
    for (const Matrix& table : tables_) arguments.buffer(table);
    arguments.ints(network.layers.size());
    arguments.buffer(workspace.slots[0].matrix(backend_, plan_.type(), job.rows, plan_.table_row_elements()));
    const std::size_t work = job.rows * (plan_.weight_count() + network.layer_index.back());
    const Grid rows = Grid::covering(plan_.tuning, job.rows, work);
    if (plan_.goal.purpose != Purpose::training) {
      runtime_.launch(*program_, "table_evaluate",
                      arguments.ints(plan_.goal.purpose == Purpose::layer_values), rows);
      return;
    }
    const std::size_t output = network.layers.size() - 1;
    const bool scaled = has_output_scaling(network);
    const bool stops_short = scaled || plan_.goal.loss == Loss::cross_entropy;
    arguments.ints(stops_short ? network.layers[output].sources[0] : output);
    Arguments with_loss = arguments;
    with_loss.ints(plan_.goal.loss)
        .real(plan_.type(), plan_.goal.huber_delta)
        .ints(scaled ? network.weight_index[output] : none, plan_.goal.weighted);
    runtime_.launch(*program_, "table_backpropagate", with_loss, rows);
    runtime_.launch(*program_, "table_gradient", arguments,
                    Grid::covering(plan_.tuning, ceil_div(plan_.weight_count(), plan_.tuning.lanes), work));
  }

 private:
  template <class T>
  void upload(const std::vector<T>& values) {
    // To a copy, only the size of an element matters.
    const DType type = sizeof(T) == 4 ? DType::f32 : DType::f64;
    tables_.push_back(memory_.emplace_back().matrix(backend_, type, 1, values.size()));
    copy(host_matrix(values.data(), type, {1, values.size()}), tables_.back());
  }

  const Plan& plan_;
  Backend& backend_;
  Runtime& runtime_;
  std::shared_ptr<Program> program_;
  std::vector<Buffer> memory_;
  std::vector<Matrix> tables_;
  Matrix weights_;
};

}  // namespace

std::string table_source(const Plan& plan) {
  Source source = network_library(plan, Team::item);
  const Formulas formulas(plan.network);
  std::string forward;
  std::string backward;
  for (std::size_t i = 0; i < formulas.programs.size(); ++i) {
    source.function(fmt::format("activation{}", i), formulas.programs[i].forward, 1);
    source.function(fmt::format("activation{}_backward", i), formulas.programs[i].backward, 3);
    forward += fmt::format(" \\\n  id == {0} ? activation{0}(x) :", i);
    backward += fmt::format(" \\\n  id == {0} ? activation{0}_backward(delta, x, y) :", i);
  }
  source.append("\n");
  Macros macros{{"ACTIVATION(id, x)", "(" + forward + " ZERO)"},
                {"ACTIVATION_BACKWARD(id, delta, x, y)", "(" + backward + " ZERO)"},
                {"ATTRIBUTES", std::to_string(attribute_names.size())}};
  for (std::size_t i = 0; i < attribute_names.size(); ++i)
    macros.emplace_back(attribute_names[i], std::to_string(i));
  for (std::size_t i = 0; i < layer_kind_names.size(); ++i) {
    std::string name(layer_kind_names[i]);
    for (char& letter : name) letter = letter == '_' ? letter : static_cast<char>(letter - 'a' + 'A');
    macros.emplace_back("KIND_" + name, std::to_string(i));
  }
  source.define(macros);
  source.include("table.cl");
  return source.text();
}

std::unique_ptr<Pipeline> table_pipeline(const Plan& plan, Backend& backend, Runtime& runtime) {
  return std::make_unique<TablePipeline>(plan, backend, runtime);
}

}  // namespace flatnet::opencl
