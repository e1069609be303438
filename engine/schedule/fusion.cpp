// Fusion turns a graph into steps. It takes the nodes in order. Each node becomes a step of its own, or joins
// the earliest step that visits the same elements and has its operands, which saves a pass over the rows.
#include <algorithm>
#include <deque>
#include <memory>

#include "expr/parse.hpp"
#include "schedule/elementwise_group.hpp"
#include "schedule/loops.hpp"
#include "schedule/passes.hpp"
#include "schedule/thresholds.hpp"
#include "schedule/whole_sequences.hpp"

namespace flatnet {
namespace {

using ir::Value;

class Fusion {
 public:
  Fusion(Plan& plan, const ir::Graph& graph, const Schedule& schedule, bool on_one_device)
      : plan_(plan),
        schedule_(schedule),
        on_one_device_(on_one_device),
        looped_(in_order(live_part_of(graph))),
        graph_(looped_.graph),
        readers_(graph_.size()),
        needed_(graph_.size()),
        step_of_(graph_.size(), none) {}

  void run() {
    find_stages();
    for (Value value = 0; value < graph_.size(); ++value) {
      const ir::Node& node = graph_[value];
      plan_.slots.push_back({node.width});
      for (const Value operand : node.operands) {
        if (!has_role(node, ir::Pool::Role::winners)) ++readers_[operand];
      }
    }
    for (const bool pass : {false, true}) {
      for (Value value = 0; value < graph_.size(); ++value) {
        here_ = {stage_of_[graph_[value].part], pass, looped_.loops[value]};
        if (looped_.repeated[value] == pass) place(value);
      }
    }
    for (PendingStep& pending : pending_) {
      if (pending.group) pending.group->complete(pending.step, needed_);
      plan_.steps.push_back(std::move(pending.step));
    }
    name_joined_stages();
  }

 private:
  /// A step that later nodes may still join.
  struct PendingStep {
    Step step;
    std::unique_ptr<ElementwiseGroup> group{};  ///< The formula of a map, or of a product's epilogue.
  };

  /// Returns the graph without the nodes that no store or gradient needs, and without the identity maps that
  /// only stop derivatives.
  static ir::Graph live_part_of(const ir::Graph& graph) {
    std::vector<Value> effects;
    for (Value value = 0; value < graph.size(); ++value) {
      if (graph.width(value) == 0) effects.push_back(value);
    }
    const std::vector<bool> live = graph.needed_by(effects);
    ir::Graph lean;
    for (const ir::Part& part : graph.parts()) lean.begin_part(part.layer, part.name);
    std::vector<Value> renamed(graph.size());
    for (Value value = 0; value < graph.size(); ++value) {
      if (!live[value]) continue;
      ir::Node node = graph[value];
      for (Value& operand : node.operands) operand = renamed[operand];
      lean.resume_part(node.part);
      const bool passes = node.as<ir::Map>() && node.as<ir::Map>()->program.is_identity();
      renamed[value] =
          passes ? node.operands[0] : lean.add(std::move(node.primitive), node.operands, node.width);
    }
    for (Value value = 0; value < graph.size(); ++value) {
      if (live[value] && graph[value].next() != none)
        lean.feed_back(renamed[value], renamed[graph[value].next()]);
    }
    return lean;
  }

  /// A GPU computes one large product far sooner than many small ones, and so does any layered path.
  [[nodiscard]] LoopedGraph in_order(ir::Graph graph) const {
    bool has_steps = false;
    for (Value value = 0; value < graph.size(); ++value) has_steps = has_steps || graph[value].steps > 0;
    if (has_steps && schedule_.lanes != Lanes::rows && prefers_whole_sequences(plan_, graph)) {
      if (const std::optional<ir::Graph> whole = on_whole_sequences(graph)) {
        graph = live_part_of(*whole);
        has_steps = false;
      }
    }
    std::vector<bool> repeated(graph.size());
    for (Value value = 0; value < graph.size(); ++value)
      repeated[value] = is_for_each_direction(graph[value]);
    repeated = graph.depending_on(std::move(repeated));
    if (has_steps) return form_loops(graph, repeated, plan_.path() != Path::fused);
    std::vector<Loop> loops(graph.size());
    return {std::move(graph), std::move(loops), std::move(repeated)};
  }

  static bool has_role(const ir::Node& node, ir::Pool::Role role) {
    return node.as<ir::Pool>() && node.as<ir::Pool>()->role == role;
  }

  [[nodiscard]] bool is_for_each_direction(const ir::Node& node) const {
    if (const auto* load = node.as<ir::Load>()) return load->port == ir::Load::Port::direction;
    const bool has_directions =
        plan_.goal.purpose() == Purpose::jacobian || plan_.goal.purpose() == Purpose::weight_jacobian;
    return has_directions && node.as<ir::Store>() &&
           node.as<ir::Store>()->port == ir::Store::Port::derivatives;
  }

  [[nodiscard]] bool goes_to_clblast(const ir::Contract& contract) const {
    return plan_.path() == Path::layered && contract.geometry.is_dense() && !plan_.is_for_host() &&
           schedule_.products == Products::clblast;
  }

  /// The parts of a layer make one stage, unless fusion is off or CLBlast computes the layer's product.
  void find_stages() {
    std::vector<bool> clblast(graph_.parts().size());
    for (Value value = 0; value < graph_.size(); ++value) {
      if (const auto* contract = graph_[value].as<ir::Contract>())
        clblast[graph_[value].part] = goes_to_clblast(*contract);
    }
    bool joins = false;
    for (const ir::Part& part : graph_.parts()) {
      const bool same_layer = part.layer != none && plan_.stages.back().layer == part.layer;
      if (!same_layer) joins = schedule_.fuse && !clblast[stage_of_.size()];
      if (same_layer && joins) {
        std::string& name = plan_.stages.back().name;
        name = name == "activation" ? part.name : fmt::format("{} + {}", name, part.name);
      } else {
        plan_.stages.push_back({part.layer, part.name + (clblast[stage_of_.size()] ? " (CLBlast)" : "")});
      }
      stage_of_.push_back(plan_.stages.size() - 1);
    }
  }

  /// A stage that has no step of its own is shown with the one that does its work.
  void name_joined_stages() {
    std::vector<bool> shown(plan_.stages.size());
    for (const Step& step : plan_.steps) shown[step.place.stage] = true;
    for (Value value = 0; value < graph_.size(); ++value) {
      const std::size_t own = stage_of_[graph_[value].part];
      if (shown[own] || step_of_[value] == none) continue;
      plan_.stages[plan_.steps[step_of_[value]].place.stage].name += " + " + plan_.stages[own].name;
      shown[own] = true;
    }
  }

  void place(Value value) {
    const ir::Node& node = graph_[value];
    const auto as_it_is = [&](const auto& primitive) { append(primitive, node.operands, value); };
    std::visit(
        Overloaded{// These three need no step, because each reader computes them.
                   [](const ir::Scalar&) {},
                   [](const ir::Parameter&) {},
                   [](const ir::Broadcast&) {},
                   [&](const ir::Load& each) { as_it_is(each); },
                   [&](const ir::Store& each) { as_it_is(each); },
                   [&](const ir::Mask& each) { as_it_is(each); },
                   [&](const ir::Constant& each) { as_it_is(each); },
                   [&](const ir::Corners& each) { as_it_is(each); },
                   [&](const ir::Delay& each) { as_it_is(each); },
                   [&](const ir::Accumulate& each) {
                     as_it_is(ir::Accumulate{{plan_.place_in_copy(each.weights.start), each.weights.count}});
                   },
                   [&](const ir::Lookup& each) {
                     each.role == ir::Lookup::Role::scatter ? place_scatter(value, each) : as_it_is(each);
                   },
                   [&](const ir::Transpose& each) { as_it_is(each); },
                   [&](const ir::Gather& each) { as_it_is(each); },
                   [&](const ir::MatMul& each) { as_it_is(each); },
                   [&](const ir::Copy& each) { place_copy(value, each); },
                   [&](const ir::Contract& each) { place_product(value, each); },
                   [&](const ir::Scan& each) { place_scan(value, each); },
                   [&](const ir::Pool& each) { place_pool(value, each); },
                   [&](const ir::Reduction& each) { place_elementwise(value, node.operands, each.axis); },
                   [&](const ir::Map& each) {
                     if (ElementwiseGroup::is_uniform(graph_, value) || join_as_bias(value, each) ||
                         join_as_relu(value, each))
                       return;
                     place_elementwise(value, node.operands, {node.width});
                   }},
        node.primitive);
  }

  /// Gives the value a slot, which a broadcast or a parameter has only if a step asks for it.
  void store(Value value) {
    needed_[value] = true;
    if (step_of_[value] == none) place_elementwise(value, {value}, {graph_.width(value)});
  }

  PendingStep& append(Operation operation, const std::vector<Value>& operands, Value result) {
    Step step{.operation = std::move(operation), .place = here_};
    for (const Value operand : operands) {
      store(operand);
      step.in.push_back({operand, graph_.width(operand)});
    }
    if (graph_.width(result) > 0) step.out.push_back({result, graph_.width(result)});
    step_of_[result] = pending_.size();
    return pending_.emplace_back(PendingStep{std::move(step)});
  }

  void place_copy(Value value, const ir::Copy& copy) {
    std::size_t covered = 0;
    for (const ir::Piece& piece : copy.pieces) covered += piece.runs * piece.length;
    if (covered < graph_.width(value)) {
      const expr::Program zero{{expr::Node{}}, {0}};
      append(FusedMap{.program = zero, .axis = {graph_.width(value)}, .reductions = {std::nullopt}}, {},
             value);
    }
    for (std::size_t k = 0; k < copy.pieces.size(); ++k)
      append(copy.pieces[k], {graph_[value].operands[k]}, value);
  }

  void place_scan(Value value, const ir::Scan& scan) {
    const std::vector<Value>& operands = graph_[value].operands;
    const std::size_t from = graph_.width(operands[0]);
    const std::size_t to = graph_.width(value);
    if (scan.role == ir::Scan::Role::each_step) {
      append(ir::Piece{1, to, {from, 0, to}, {to}}, operands, value);
    } else if (scan.role == ir::Scan::Role::all_steps) {
      append(ir::Piece{1, from, {from}, {to, 0, from}}, operands, value);
    } else {
      append(ir::Piece{1, from, {from}, {from}}, {operands[0]}, value).step.out = {{operands[1], from}};
    }
  }

  /// Adds the step that saves a scatter's operand, unless there is one already. That step belongs to the
  /// first stage, which never goes to the host.
  ScatterOperand scatter_operand(Value scatter, Value operand, bool by_element) {
    const auto [known, is_new] = scatter_offsets_.try_emplace({operand, by_element}, plan_.scatter_width);
    const ScatterOperand place{known->second, by_element};
    if (!is_new) return place;
    plan_.scatter_width += graph_.width(operand);
    append(place, {operand}, scatter).step.place.stage = 0;
    return place;
  }

  void place_scatter(Value value, const ir::Lookup& lookup) {
    const std::vector<Value>& operands = graph_[value].operands;
    Scatter& scatter = plan_.scatters.emplace_back(Scatter{lookup});
    scatter.deltas =
        scatter_operand(value, operands.back(),
                        !lookup.reads_sparse_rows() && lookup.features <= thresholds::narrow_features);
    if (lookup.reads_sparse_rows()) return;
    scatter.indexes = scatter_operand(value, operands[0], true);
    scatter.factors = scatter_operand(value, operands[1], true);
  }

  void place_product(Value value, ir::Contract contract) {
    if (contract.role == ir::Contract::Role::gradient)
      contract.weights = plan_.place_in_copy(contract.weights);
    const auto method =
        goes_to_clblast(contract) ? FusedProduct::Method::clblast : FusedProduct::Method::generated;
    PendingStep& pending = append(FusedProduct{contract, {}, none, method}, graph_[value].operands, value);
    if (contract.role == ir::Contract::Role::gradient) return;
    pending.step.out.clear();
    pending.group = std::make_unique<ElementwiseGroup>(graph_, graph_.width(value));
    pending.group->start_from(value);
  }

  void place_pool(Value value, const ir::Pool& pool) {
    if (pool.role != ir::Pool::Role::winners) {
      append(FusedPool{pool}, graph_[value].operands, value);
      return;
    }
    step_of_[value] = step_of_[graph_[value].operands[0]];
    pending_[step_of_[value]].step.out.push_back({value, graph_.width(value)});
  }

  /// A step runs where its stage does. So two stages may share a step only if neither can be sent to the
  /// host.
  [[nodiscard]] bool may_join(const Step& step) const {
    const bool one_place = schedule_.fuse && on_one_device_;
    return step.place.repeated == here_.repeated && step.place.loop.section == here_.loop.section &&
           (one_place || step.place.stage == here_.stage);
  }

  /// Returns the step that computes a map's first operand, if nothing else reads that operand and the map may
  /// join the step. Otherwise it returns null.
  PendingStep* sole_source(Value map) {
    const Value source = graph_[map].operands[0];
    if (readers_[source] != 1 || step_of_[source] == none || !may_join(pending_[step_of_[source]].step))
      return nullptr;
    return &pending_[step_of_[source]];
  }

  bool join_as_bias(Value value, const ir::Map& map) {
    const std::vector<Value>& operands = graph_[value].operands;
    const auto* const contract = graph_[operands[0]].as<ir::Contract>();
    const auto* const bias = graph_[operands.back()].as<ir::Parameter>();
    PendingStep* const pending = sole_source(value);
    if (pending == nullptr || contract == nullptr || bias == nullptr || goes_to_clblast(*contract) ||
        contract->role != ir::Contract::Role::forward || bias->weights.count != contract->geometry.filters ||
        !expr::is_formula(map.program, "a + b"))
      return false;
    std::get<FusedProduct>(pending->step.operation).bias = bias->weights.start;
    pending->group->start_from(value);
    step_of_[value] = step_of_[operands[0]];
    return true;
  }

  bool join_as_relu(Value value, const ir::Map& map) {
    const Value source = graph_[value].operands[0];
    PendingStep* const pending = sole_source(value);
    if (pending == nullptr || !has_role(graph_[source], ir::Pool::Role::max) ||
        !map.program.is(expr::Op::relu))
      return false;
    std::get<FusedPool>(pending->step.operation).rectifies = true;
    pending->step.out[0].slot = value;
    step_of_[value] = step_of_[source];
    return true;
  }

  [[nodiscard]] bool takes_as_epilogue(const PendingStep& pending, const std::vector<Value>& operands) const {
    const FusedProduct& product = *pending.step.product();
    const auto is_own = [&](Value each) { return pending.group->computes(each); };
    const auto is_plain = [&](Value each) {
      return !graph_[each].as<ir::Broadcast>() && !ElementwiseGroup::is_uniform(graph_, each);
    };
    if (!schedule_.fuse || product.method == FusedProduct::Method::clblast ||
        !std::ranges::all_of(operands, is_plain))
      return false;
    // A CPU's convolutions read no other slot, and the transposed one adds to its results.
    // But the host computes the transpose of a pointwise one as a dense product.
    const bool is_like_dense = plan_.is_for_host() && pending.step.is_pointwise() &&
                               product.contract.role == ir::Contract::Role::transposed;
    if (pending.step.slides() && !is_like_dense && !(plan_.is_gpu_style() && on_one_device_) &&
        (product.contract.role != ir::Contract::Role::forward || !std::ranges::all_of(operands, is_own)))
      return false;
    // The host's portable kernels apply only a formula of the sum itself. A formula of that result would be a
    // second pass there anyway.
    if (plan_.is_for_host()) return std::ranges::count(operands, pending.group->results()[0].value) > 0;
    return std::ranges::any_of(operands, is_own);
  }

  /// Gives slots to the operands of an element-wise node, and returns the first step that could compute the
  /// node. A step has one axis, so an operand that is broadcast along another axis is stored in full.
  std::size_t earliest_step(const std::vector<Value>& operands, ir::AxisView& axis) {
    std::size_t first = 0;
    for (const Value operand : operands) {
      if (ElementwiseGroup::is_uniform(graph_, operand)) continue;
      const auto* const broadcast = graph_[operand].as<ir::Broadcast>();
      if (broadcast != nullptr && axis.length == 1) axis = broadcast->axis;
      const Value source =
          broadcast != nullptr && broadcast->axis == axis ? graph_[operand].operands[0] : operand;
      if (step_of_[source] == none) store(source);
      const PendingStep& pending = pending_[step_of_[source]];
      const bool in_registers = source == operand && pending.group && pending.group->computes(source);
      first = std::max(first, step_of_[source] + (in_registers ? 0 : 1));
    }
    return first;
  }

  /// Adds a map or a reduction to an earlier step, or starts a new one. Only the first few candidates and the
  /// last step are tried, which keeps planning linear in the nodes.
  void place_elementwise(Value value, const std::vector<Value>& operands, ir::AxisView axis) {
    const std::size_t first = earliest_step(operands, axis);
    std::size_t reads = 0;
    for (const Value each : operands)
      reads += ElementwiseGroup::is_uniform(graph_, each) ? graph_[each].operands.size() + 1 : 1;
    const auto* const map = graph_[value].as<ir::Map>();
    const auto takes = [&](const PendingStep& pending) {
      return pending.group && may_join(pending.step) &&
             pending.group->fits(axis, reads, map != nullptr ? map->program.nodes.size() : 0) &&
             (pending.step.product() == nullptr ||
              (axis.length == 1 && takes_as_epilogue(pending, operands)));
    };
    std::size_t chosen = first;
    while (chosen < pending_.size() && !takes(pending_[chosen]))
      chosen = std::max(chosen + 1, chosen + 1 < first + thresholds::fusion_reach ? 0 : pending_.size() - 1);
    if (chosen == pending_.size())
      pending_.push_back({{.operation = FusedMap{}, .place = here_},
                          std::make_unique<ElementwiseGroup>(graph_, axis.size())});
    ElementwiseGroup& group = *pending_[chosen].group;
    const std::size_t known_reads = group.reads().size();
    group.add(value, operands, axis);
    for (const ElementwiseGroup::Read& read : std::span(group.reads()).subspan(known_reads))
      needed_[read.value] = true;
    step_of_[value] = chosen;
  }

  Plan& plan_;
  const Schedule& schedule_;
  bool on_one_device_;
  LoopedGraph looped_;
  const ir::Graph& graph_;
  std::vector<std::size_t> stage_of_;  ///< For each part.
  std::vector<std::size_t> readers_;
  std::vector<bool> needed_;  ///< Whether another step reads the value.
  std::vector<std::size_t> step_of_;
  std::map<std::pair<Value, bool>, std::size_t> scatter_offsets_;
  std::deque<PendingStep> pending_;
  Placement here_;  ///< The placement of the node that is being placed.
};

}  // namespace

void fuse(Plan& plan, const ir::Graph& graph, const Schedule& schedule, bool on_one_device) {
  Fusion(plan, graph, schedule, on_one_device).run();
}

}  // namespace flatnet
