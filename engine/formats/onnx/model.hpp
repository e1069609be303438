// An ONNX file as plain data, so that only `model.cpp` and `inlining.cpp` need protobuf.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx/constant.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/onnx/parameters.hpp"

namespace flatnet::onnx {

/// The keys in the metadata that hold a network's labels, its unknowns, its inputs' range, and the
/// prefixes of the positive layers' tensors, each followed by a space.
inline constexpr const char* labels_key = "flatnet.labels";
inline constexpr const char* unknowns_key = "flatnet.unknowns";
inline constexpr const char* range_key = "flatnet.input_range";
inline constexpr const char* positive_key = "flatnet.positive";
/// The domain of the functions that an export defines. A function's name starts with the standard operator
/// that it computes, as in Conv_0.
inline constexpr const char* own_domain = "flatnet";

/// Each attribute is a number, a string or a list of them. The one named "value" is a tensor, as in a
/// Constant node.
using Attributes = std::map<std::string, Constant, std::less<>>;

struct Body;

struct Node {
  std::string op;
  std::vector<std::string> inputs{};  ///< An empty name is an optional input that is left out.
  std::vector<std::string> outputs{};
  Attributes attributes{};
  std::string name{};
  std::string domain{};
  bool in_branch = false;  ///< It is in a branch of an If, and its failure counts only if that is taken.
  std::int64_t opset = 0;  ///< The version of the operator set: that of its function, if it comes from one.
  /// The line of PyTorch's traced program that the node comes from, if the file records it.
  std::string traced_call{};
  std::shared_ptr<const Body> body{};  ///< Set for a Scan or a Loop.
  /// If the node is a later call of a PyTorch module, the name of the node of its first call.
  std::string first_call{};
};

/// The graph that a Scan or a Loop repeats. Its names differ from all others in the model. The values that it
/// reads from outside are also inputs of its node, where they follow the operator's own.
struct Body {
  std::vector<std::string> inputs{};
  std::vector<std::string> outputs{};
  std::vector<Node> nodes{};
  std::size_t own_inputs = 0;  ///< The count of the node's inputs that the file gives it.
};

inline bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

inline bool is_recurrent(std::string_view op) { return is_among(op, {"GRU", "LSTM", "RNN"}); }

/// An input or an output of the graph.
struct Port {
  static constexpr std::int64_t any_size = -1;
  std::string name;
  Type type = Type::f32;
  Integers dims{};
  std::int64_t code = 0;  ///< ONNX's code for the element type. If it is 0, `type` decides.
  bool has_shape = true;  ///< Without a shape the `dims` are empty, as they are for a scalar.
};

struct Function {
  Node signature;
  std::vector<Node> nodes{};
};

/// The graph that an exported Scan runs at each step. It may use the values and initialisers around it.
struct ScanBody {
  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  std::vector<Node> nodes{};
};

struct Model {
  std::int64_t opset = 17;
  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  std::map<std::string, Constant> initializers{};
  std::vector<Node> nodes{};
  std::vector<Function> functions{};  ///< Only an export has any, since an import inlines them.
  std::map<std::string, std::string> metadata{};
  std::set<std::string> buffers{};     ///< The initialisers that the exporter marks as not trained.
  std::set<std::string> parameters{};  ///< The tensors that the exporter marks as trained.
  /// The tensors of a PyTorch module that may be parameters, where the exporter does not say.
  std::set<std::string> likely_parameters{};
  /// The initialisers that the exporter has computed from parameters.
  std::map<std::string, Provenance> folded{};
  bool keeps_equal_tensors = false;  ///< The exporter is known not to merge tensors that are only equal.
  std::map<std::string, ScanBody> scan_bodies{};  ///< Of an export, by the name of the Scan node.

  /// Returns the names of the initialisers that may be weights: those that are neither integers nor scalars.
  [[nodiscard]] std::vector<std::string> weight_names() const;
};

/// Parses a file, and inlines its functions and the branches of each If. The inputs of an If node are then
/// its condition, the results of the first branch and those of the second.
Model parse_model(std::string bytes, const WeightFolder& folder, Budget& budget);
std::string serialize(const Model& model);

}  // namespace flatnet::onnx
