#include "formats/onnx/inlining.hpp"

#include <map>

#include "formats/onnx/model.hpp"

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
  Inliner(const ::onnx::ModelProto& model, Budget& budget, const TakeNode& take)
      : budget_(budget), take_(take) {
    for (const FunctionProto& function : model.functions()) {
      // Overloads may be newer than the library, so a name with several is left as an unknown operator.
      const auto [place, is_new] = functions_.try_emplace({function.domain(), function.name()}, &function);
      if (!is_new || function.domain() == own_domain) place->second = nullptr;
    }
  }

  void add(const NodeProto& written, Scope& scope) {
    const auto function = functions_.find({written.domain(), written.op_type()});
    const bool calls = function != functions_.end() && function->second != nullptr;
    if (scope.depth == 0 && !calls && written.op_type() != "If") return take_(written, false, scope.opset);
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
    take_(node, scope.in_branch, scope.opset);
  }

 private:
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
      take_(result, caller.in_branch, scope.opset);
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
      for (const ::onnx::TensorProto& tensor : branch->g().initializer()) {
        NodeProto constant;
        constant.set_op_type("Constant");
        constant.add_output(scope.define(tensor.name()));
        AttributeProto& value = *constant.add_attribute();
        value.set_name("value");
        value.set_type(AttributeProto::TENSOR);
        *value.mutable_t() = tensor;
        take_(constant, true, scope.opset);
      }
      for (const NodeProto& node : branch->g().node()) add(node, scope);
      for (const auto& output : branch->g().output()) choice.add_input(scope.read(output.name()));
    }
    choice.clear_attribute();
  }

  Budget& budget_;
  const TakeNode& take_;
  std::map<std::pair<std::string, std::string>, const FunctionProto*> functions_;
  std::size_t scopes_ = 0;
};

}  // namespace

void inline_nodes(const ::onnx::ModelProto& model, Budget& budget, const TakeNode& take) {
  Inliner inliner(model, budget, take);
  Scope top{.opset = opset_in(model, 0)};
  for (const NodeProto& node : model.graph().node()) inliner.add(node, top);
}

}  // namespace flatnet::onnx
