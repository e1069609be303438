#include "layers/losses.hpp"

#include <array>

#include "core/fail.hpp"
#include "expr/activation.hpp"
#include "layers/layer_type.hpp"

namespace flatnet {
namespace {

/// `knee` is Huber's delta in the units of y and t.
ir::Value row_loss(ir::Graph& graph, const LossSettings& loss, ir::Value y, ir::Value t, ir::Value knee,
                   std::size_t steps) {
  const ir::AxisView row{steps, graph.width(y) / steps};
  const auto summed = [&](std::string_view formula, const ir::Graph::Operands& operands) {
    return graph.sum(graph.map(formula, operands), row);
  };
  switch (loss.kind) {
    case Loss::mean_squared: return summed("(y - t) ^ 2", {{"y", y}, {"t", t}});
    case Loss::huber:
      return summed("abs(y - t) <= knee ? 0.5 * (y - t) ^ 2 : knee * (abs(y - t) - 0.5 * knee)",
                    {{"y", y}, {"t", t}, {"knee", knee}});
    case Loss::binary_cross_entropy: return summed("softplus(y) - t * y", {{"y", y}, {"t", t}});
    // A class that is ruled out has the logarithm -infinity, and must not count.
    case Loss::cross_entropy:
      return summed("t == 0 ? 0 : -t * log_p", {{"log_p", log_softmax(graph, y, row)}, {"t", t}});
    case Loss::formula: return graph.sum(graph.map(compile_loss(loss.formula), {y, t}), row);
    case Loss::automatic: break;
  }
  fail("there is no loss with the number {}", static_cast<int>(loss.kind));
}

}  // namespace

RowLosses loss_graph(ir::Graph& graph, const LossSettings& loss, ir::Value predictions, ir::Value targets,
                     const std::optional<OutputScaling>& scaling, std::size_t steps) {
  const ir::Value knee = graph.constant(loss.huber_delta, graph.width(targets));
  if (!scaling) {
    const ir::Value losses = row_loss(graph, loss, predictions, targets, knee, steps);
    return {losses, losses};
  }
  const ir::Graph::Operands all{
      {"y", predictions},
      {"t", targets},
      {"knee", knee},
      {"origin", scaling->origin},
      {"unit", scaling->unit},
      {"scale", graph.add(ir::Scalar{ir::Scalar::Name::report_scale}, {}, graph.width(targets))}};
  const auto loss_of = [&](const char* y, const char* t, const char* own_knee) {
    const std::array values{graph.map(y, all), graph.map(t, all), graph.map(own_knee, all)};
    return row_loss(graph, loss, values[0], values[1], values[2], steps);
  };
  return {loss_of("y", "t / unit + origin", "knee / abs(unit)"),
          loss_of("(y - origin) * (unit * scale)", "t * scale", "knee * scale")};
}

expr::Program compile_loss(const std::string& formula) {
  expr::Program program = expr::compile(formula, std::array<std::string, 2>{"y", "t"});
  if (!program.reads_input(0)) fail("the loss {} does not depend on the output y", quote(formula));
  return program;
}

}  // namespace flatnet
