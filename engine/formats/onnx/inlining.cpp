#include "formats/onnx/inlining.hpp"

#include <map>

namespace flatnet::onnx {
namespace {

using ::onnx::AttributeProto;
using ::onnx::FunctionProto;
using ::onnx::NodeProto;

/// What names mean inside a function or a branch.
struct Scope {
  const Scope* outer = nullptr;  ///< Set for a branch, which sees the values around it.
  std::string prefix{};
  std::map<std::string, std::string> values{};
  std::map<std::string, AttributeProto> arguments{};
  bool in_branch = false;
  std::size_t depth = 0;
  std::int64_t opset = 0;

  [[nodiscard]] std::string read(const std::string& name) const {
    if (const auto found = values.find(name); found != values.end()) return found->second;
    return outer != nullptr ? outer->read(name) : name.empty() ? name : prefix + name;
  }
  std::string define(const std::string& name) { return name.empty() ? name : values[name] = prefix + name; }
  [[nodiscard]] const AttributeProto* argument(const std::string& name) const {
    const auto found = arguments.find(name);
    return found != arguments.end() ? &found->second : outer != nullptr ? outer->argument(name) : nullptr;
  }
};

class Inliner {
 public:
  Inliner(const ::onnx::ModelProto& model, Budget& budget, const ReadNode& read)
      : budget_(budget), read_(read) {
    for (const FunctionProto& function : model.functions()) {
      // Overloads may be newer than the library, so a name with several is left as an unknown operator.
      const auto [place, is_new] = functions_.try_emplace({function.domain(), function.name()}, &function);
      if (!is_new || function.domain() == own_domain) place->second = nullptr;
    }
  }

  void add(const NodeProto& written, Scope& scope) {
    const auto function = functions_.find({written.domain(), written.op_type()});
    const bool calls = function != functions_.end() && function->second != nullptr;
    const bool loops = written.op_type() == "Loop" || written.op_type() == "Scan";
    if (scope.depth == 0 && !calls && !loops && written.op_type() != "If")
      return take(written, false, scope.opset);
    if (scope.depth > 32) fail("its functions or branches are nested more than 32 deep");
    budget_.spend(256 + written.ByteSizeLong() / 4);
    NodeProto node = written;
    for (std::string& input : *node.mutable_input()) input = scope.read(input);
    for (std::string& output : *node.mutable_output()) output = scope.define(output);
    node.clear_attribute();
    for (const AttributeProto& attribute : written.attribute()) {
      const AttributeProto* const given =
          attribute.ref_attr_name().empty() ? &attribute : scope.argument(attribute.ref_attr_name());
      if (given == nullptr) continue;
      budget_.spend(given->ByteSizeLong() / 4);
      (*node.add_attribute() = *given).set_name(attribute.name());
    }
    if (calls) return add_call(node, *function->second, scope);
    if (node.op_type() == "If") add_branches(node, scope);
    take(node, scope.in_branch, scope.opset);
    if (loops) add_body(node, scope);
  }

  std::vector<Node> finish() { return std::move(nodes_); }

 private:
  void take(const NodeProto& node, bool in_branch, std::int64_t opset) {
    nodes_.push_back(read_(node));
    nodes_.back().in_branch = in_branch;
    nodes_.back().opset = opset;
    if (node.domain() == own_domain) nodes_.back().op = node.op_type().substr(0, node.op_type().find('_'));
  }

  /// Adds a subgraph's initialisers, as Constant nodes, and then its nodes.
  void add_graph(const ::onnx::GraphProto& graph, Scope& scope) {
    for (const ::onnx::TensorProto& tensor : graph.initializer()) {
      NodeProto constant;
      constant.set_op_type("Constant");
      constant.add_output(scope.define(tensor.name()));
      AttributeProto& value = *constant.add_attribute();
      value.set_name("value");
      value.set_type(AttributeProto::TENSOR);
      *value.mutable_t() = tensor;
      take(constant, scope.in_branch, scope.opset);
    }
    for (const NodeProto& node : graph.node()) add(node, scope);
  }

  /// Gives the latest node its body. The nodes of the body that are the same at each step move before the
  /// loop.
  void add_body(const NodeProto& proto, const Scope& around) {
    const auto graph = std::find_if(proto.attribute().begin(), proto.attribute().end(),
                                    [](const AttributeProto& each) { return each.name() == "body"; });
    if (graph == proto.attribute().end()) return;
    Node loop = std::move(nodes_.back());
    nodes_.pop_back();
    Scope scope{.outer = &around,
                .prefix = new_prefix("body"),
                .in_branch = around.in_branch,
                .depth = around.depth + 1,
                .opset = around.opset};
    Body body{.own_inputs = loop.inputs.size()};
    for (const auto& input : graph->g().input()) body.inputs.push_back(scope.define(input.name()));
    // tf2onnx passes a Loop's weights in as carried values that never change. The body may read those from
    // outside.
    std::set<std::size_t> unchanged;
    const auto carried = std::min(
        {body.inputs.size(), body.own_inputs, static_cast<std::size_t>(graph->g().output_size()) + 1});
    for (std::size_t i = 2; i < carried && loop.op == "Loop"; ++i) {
      const std::string& name = graph->g().input(static_cast<int>(i)).name();
      if (graph->g().output(static_cast<int>(i) - 1).name() != name) continue;
      scope.values[name] = loop.inputs[i];
      unchanged.insert(i);
    }
    std::vector<Node> before = std::exchange(nodes_, {});
    add_graph(graph->g(), scope);
    for (const auto& output : graph->g().output()) body.outputs.push_back(scope.read(output.name()));
    for (const std::size_t i : unchanged) body.outputs[i - 1] = body.inputs[i];
    std::set<std::string> inside(body.inputs.begin(), body.inputs.end());
    inside.erase("");
    std::set<std::string> read(body.outputs.begin(), body.outputs.end());
    for (Node& node : std::exchange(nodes_, std::move(before))) {
      if (node.outputs.empty()) continue;
      const bool varies =
          std::ranges::any_of(node.inputs, [&](const std::string& name) { return inside.contains(name); });
      if (varies) inside.insert(node.outputs.begin(), node.outputs.end());
      inside.erase("");
      if (varies) read.insert(node.inputs.begin(), node.inputs.end());
      (varies ? body.nodes : nodes_).push_back(std::move(node));
    }
    for (const std::string& name : read) {
      if (!name.empty() && !inside.contains(name)) loop.inputs.push_back(name);
    }
    loop.body = std::make_shared<Body>(std::move(body));
    nodes_.push_back(std::move(loop));
  }

  std::string new_prefix(const std::string& name) {
    return fmt::format("{}#{}/", name.substr(0, 64), ++scopes_);
  }

  void add_call(const NodeProto& call, const FunctionProto& function, const Scope& caller) {
    constexpr int defaults_field = 11;
    budget_.spend(function.ByteSizeLong() / 4);
    Scope scope{.prefix = new_prefix(function.name()),
                .in_branch = caller.in_branch,
                .depth = caller.depth + 1,
                .opset = opset_in(function, caller.opset)};
    for (int i = 0; i < function.input_size(); ++i)
      scope.values[function.input(i)] = i < call.input_size() ? call.input(i) : "";
    const auto defaults = [](const auto& known) -> decltype(known.attribute_proto()) {
      return known.attribute_proto();
    };
    for (const auto& attribute : newer_fields<AttributeProto>(function, defaults_field, defaults))
      scope.arguments[attribute.name()] = attribute;
    for (const AttributeProto& attribute : call.attribute()) scope.arguments[attribute.name()] = attribute;
    for (const NodeProto& node : function.node()) add(node, scope);
    for (int i = 0; i < std::min(function.output_size(), call.output_size()); ++i) {
      NodeProto result;
      result.set_op_type("Identity");
      result.add_input(scope.read(function.output(i)));
      result.add_output(call.output(i));
      take(result, caller.in_branch, scope.opset);
    }
  }

  void add_branches(NodeProto& choice, const Scope& around) {
    for (const char* name : {"then_branch", "else_branch"}) {
      const auto branch = std::find_if(choice.attribute().begin(), choice.attribute().end(),
                                       [&](const AttributeProto& each) { return each.name() == name; });
      if (branch == choice.attribute().end()) continue;
      Scope scope{.outer = &around,
                  .prefix = new_prefix(name),
                  .in_branch = true,
                  .depth = around.depth + 1,
                  .opset = around.opset};
      add_graph(branch->g(), scope);
      for (const auto& output : branch->g().output()) choice.add_input(scope.read(output.name()));
    }
    choice.clear_attribute();
  }

  Budget& budget_;
  const ReadNode& read_;
  std::vector<Node> nodes_;
  std::map<std::pair<std::string, std::string>, const FunctionProto*> functions_;
  std::size_t scopes_ = 0;
};

}  // namespace

std::vector<Node> inline_nodes(const ::onnx::ModelProto& model, Budget& budget, const ReadNode& read) {
  Inliner inliner(model, budget, read);
  Scope top{.opset = opset_in(model, 0)};
  for (const NodeProto& node : model.graph().node()) inliner.add(node, top);
  return inliner.finish();
}

}  // namespace flatnet::onnx
