#include "schedule/loops.hpp"

#include <map>

#include "core/fail.hpp"
#include "schedule/whole_sequences.hpp"

namespace flatnet {
namespace {

using ir::Scan;
using ir::Value;

}  // namespace

// This is Tarjan's algorithm, without recursion.
std::vector<std::vector<Value>> components_of(const ir::Graph& graph) {
  std::vector<std::vector<Value>> components;
  std::vector<std::size_t> lowest(graph.size(), none);
  std::vector<bool> done(graph.size());
  std::vector<Value> open;
  struct Visit {
    Value value;
    std::size_t place;  ///< In `open`.
    std::size_t edge = 0;
  };
  for (Value root = 0; root < graph.size(); ++root) {
    std::vector<Visit> path;
    const auto enter = [&](Value value) {
      path.push_back({value, lowest[value] = open.size()});
      open.push_back(value);
    };
    if (!done[root]) enter(root);
    while (!path.empty()) {
      auto& [value, place, edge] = path.back();
      const ir::Node& node = graph[value];
      if (edge <= node.operands.size()) {
        const Value read = edge < node.operands.size() ? node.operands[edge] : node.next();
        if (read != none && lowest[read] == none) {
          enter(read);
          continue;
        }
        if (read != none && !done[read]) lowest[value] = std::min(lowest[value], lowest[read]);
        ++edge;
        continue;
      }
      if (lowest[value] == place) {
        std::vector<Value>& members =
            components.emplace_back(open.begin() + static_cast<std::ptrdiff_t>(place), open.end());
        open.resize(place);
        std::ranges::sort(members);
        for (const Value member : members) done[member] = true;
      }
      path.pop_back();
    }
  }
  return components;
}

namespace {

class LoopFormer {
 public:
  LoopFormer(const ir::Graph& graph, const std::vector<bool>& repeated, bool hoists_gradients)
      : graph_(graph),
        repeated_(repeated),
        hoists_(hoists_gradients),
        section_of_(graph.size(), none),
        renamed_(graph.size(), none) {}

  LoopedGraph run() {
    for (const std::vector<Value>& component : components_of(graph_)) assign(component);
    for (const ir::Part& part : graph_.parts()) result_.graph.begin_part(part.layer, part.name);
    for (Value value = 0; value < graph_.size(); ++value) note_imports(value);
    for (std::size_t section = 0; section < sections_.size(); ++section) write(section);
    return std::move(result_);
  }

 private:
  /// A loop, or the nodes between two loops, which have 0 steps.
  struct Section {
    std::size_t steps = 0;
    Scan::Order order = Scan::Order::any;
    bool repeated = false;
    std::vector<Value> nodes{};
  };

  [[nodiscard]] bool is(Value value, Scan::Role role) const {
    return graph_[value].as<Scan>() && graph_[value].as<Scan>()->role == role;
  }

  [[nodiscard]] bool is_hoisted(Value value) const {
    const ir::Node& node = graph_[value];
    const auto* const contract = node.as<ir::Contract>();
    return hoists_ && node.steps > 0 && node.width == 0 &&
           (contract == nullptr || contract->geometry.is_dense());
  }

  /// Returns the steps of the loop that computes a node. A node that leaves a sequence is computed in its
  /// loop.
  [[nodiscard]] std::size_t loop_steps(Value value) const {
    const ir::Node& node = graph_[value];
    return node.as<Scan>() ? node.as<Scan>()->steps : is_hoisted(value) ? 0 : node.steps;
  }

  /// Gives a component the earliest section that suits it and has its operands.
  void assign(const std::vector<Value>& component) {
    Section wanted{.steps = loop_steps(component[0]), .repeated = repeated_[component[0]]};
    std::size_t first = 0;
    for (const Value value : component) {
      const ir::Node& node = graph_[value];
      const Scan::Order order = node.as<Scan>() ? node.as<Scan>()->order : Scan::Order::any;
      if (component.size() > 1 && (node.steps != wanted.steps || !agree(order, wanted.order)))
        fail(
            "layer {} is part of a recurrence that needs other steps than the one before, as a delay of more "
            "than 1 "
            "step does; keep older values in the state",
            graph_.parts()[node.part].layer);
      if (order != Scan::Order::any) wanted.order = order;
      std::vector<Value> reads = node.operands;
      if (node.next() != none) reads.push_back(node.next());
      for (const Value read : reads) {
        if (section_of_[read] == none) continue;
        // What a loop gives to the outside is complete only when the loop has ended.
        const bool waits = graph_[read].steps == 0 && sections_[section_of_[read]].steps > 0;
        first = std::max(first, section_of_[read] + (waits ? 1 : 0));
      }
    }
    const auto suits = [&](const Section& section) {
      return section.steps == wanted.steps && (wanted.steps == 0 || (agree(section.order, wanted.order) &&
                                                                     section.repeated == wanted.repeated));
    };
    while (first < sections_.size() && !suits(sections_[first])) ++first;
    if (first == sections_.size()) sections_.push_back(wanted);
    if (wanted.order != Scan::Order::any) sections_[first].order = wanted.order;
    for (const Value value : component) {
      section_of_[value] = first;
      sections_[first].nodes.push_back(value);
    }
  }

  static bool agree(Scan::Order a, Scan::Order b) {
    return a == b || a == Scan::Order::any || b == Scan::Order::any;
  }

  /// Marks the values of earlier loops that this node reads. Those loops must keep them for all steps.
  void note_imports(Value value) {
    const auto note = [&](Value read) {
      if (read == none || graph_[read].steps == 0) return;
      if (section_of_[read] != section_of_[value] && !is(read, Scan::Role::each_step)) kept_[read] = none;
    };
    std::ranges::for_each(graph_[value].operands, note);
    note(graph_[value].next());
  }

  Value add(ir::Primitive primitive, std::vector<Value> operands, std::size_t width) {
    result_.loops.push_back(loop_);
    result_.repeated.push_back(repeats_);
    return result_.graph.add(std::move(primitive), std::move(operands), width);
  }

  Value copy_of(Value x) {
    const std::size_t width = result_.graph.width(x);
    return add(ir::Copy{{{1, width, {width}, {width}}}}, {x}, width);
  }

  /// Returns the row of a value at all steps.
  [[nodiscard]] Value kept(Value value) const {
    return is(value, Scan::Role::each_step) ? renamed_[graph_[value].operands[0]] : kept_.at(value);
  }

  /// Returns a value as the loop at hand sees it. Each loop copies in what it reads of earlier sequences.
  Value in_this_loop(Value value) {
    const ir::Node& node = graph_[value];
    if (node.steps == 0 || (section_of_[value] == loop_.section && !is(value, Scan::Role::each_step)))
      return renamed_[value];
    const auto [known, is_new] = imported_.try_emplace(value);
    if (is_new) known->second = add(Scan{Scan::Role::each_step, node.steps}, {kept(value)}, node.width);
    return known->second;
  }

  void write_hoisted(const ir::Node& node) {
    std::vector<Value> operands;
    for (const Value operand : node.operands) {
      const std::size_t width = graph_.width(operand);
      operands.push_back(graph_[operand].steps > 0 ? kept(operand)
                                                   : add(ir::Broadcast{{1, node.steps, width}},
                                                         {renamed_[operand]}, node.steps * width));
    }
    ir::Primitive primitive = node.primitive;
    if (const auto* contract = node.as<ir::Contract>()) primitive = for_all_steps(*contract, node.steps);
    add(std::move(primitive), std::move(operands), 0);
  }

  void write_node(Value value) {
    const ir::Node& node = graph_[value];
    result_.graph.resume_part(node.part);
    if (loop_.steps == 0) repeats_ = repeated_[value];
    if (is_hoisted(value)) return write_hoisted(node);
    if (is(value, Scan::Role::all_steps) && kept_.contains(node.operands[0])) {
      renamed_[value] = kept(node.operands[0]);
    } else if (!is(value, Scan::Role::previous) && !is(value, Scan::Role::each_step)) {
      std::vector<Value> operands = node.operands;
      for (Value& operand : operands) operand = in_this_loop(operand);
      // Each iteration overwrites the copy for `last`, and the final one stays.
      renamed_[value] = is(value, Scan::Role::last) ? copy_of(operands[0])
                                                    : add(node.primitive, std::move(operands), node.width);
    }
    if (kept_.contains(value))
      kept_[value] = add(Scan{Scan::Role::all_steps, node.steps}, {renamed_[value]}, node.steps * node.width);
  }

  void write(std::size_t index) {
    const Section& section = sections_[index];
    std::vector<Value> carried;
    std::ranges::copy_if(section.nodes, std::back_inserter(carried),
                         [&](Value each) { return is(each, Scan::Role::previous); });
    repeats_ = section.repeated;
    loop_ = {.section = sections_.size() + index};
    for (const Value value : carried) {
      const ir::Node& node = graph_[value];
      result_.graph.resume_part(node.part);
      renamed_[value] =
          node.operands.empty() ? add(ir::Copy{}, {}, node.width) : copy_of(renamed_[node.operands[0]]);
    }
    loop_ = {index, section.steps, section.order == Scan::Order::backward};
    imported_.clear();
    for (const Value value : section.nodes) write_node(value);
    for (const Value value : carried) {
      const ir::Node& node = graph_[value];
      result_.graph.resume_part(node.part);
      const Value next = node.next() == none ? add(ir::Copy{}, {}, node.width) : in_this_loop(node.next());
      add(Scan{Scan::Role::carry, node.steps}, {next, renamed_[value]}, 0);
    }
  }

  const ir::Graph& graph_;
  const std::vector<bool>& repeated_;
  bool hoists_;
  std::vector<Section> sections_;
  std::vector<std::size_t> section_of_;
  std::vector<Value> renamed_;
  std::map<Value, Value> kept_;      ///< For each value that a later section reads, its row of all steps.
  std::map<Value, Value> imported_;  ///< The values of other loops that the loop at hand has copied in.
  Loop loop_;                        ///< This and `repeats_` apply to the nodes that are being written.
  bool repeats_ = false;
  LoopedGraph result_;
};

}  // namespace

LoopedGraph form_loops(const ir::Graph& graph, const std::vector<bool>& repeated, bool hoists_gradients) {
  return LoopFormer(graph, repeated, hoists_gradients).run();
}

}  // namespace flatnet
