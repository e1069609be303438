#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx/constant.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/onnx/parameters.hpp"

/// An ONNX file as plain data, so that only `model.cpp` and `inlining.cpp` need protobuf.
namespace flatnet::onnx {

/// The keys in the metadata that hold a network's labels and its unknowns.
inline constexpr const char* labels_key = "flatnet.labels";
inline constexpr const char* unknowns_key = "flatnet.unknowns";
/// The domain of the functions that an export defines. Each computes the operator that its name starts with.
inline constexpr const char* own_domain = "flatnet";

/// A number, a string or a list of them. The one named "value" is a tensor, as in Constant.
using Attributes = std::map<std::string, Constant, std::less<>>;

struct Node {
  std::string op;
  std::vector<std::string> inputs{};  ///< An empty name is an optional input that is left out.
  std::vector<std::string> outputs{};
  Attributes attributes{};
  std::string name{};
  std::string domain{};
  bool in_branch = false;  ///< Of an If, so that its failure counts only if that branch is taken.
  std::int64_t opset = 0;  ///< The version of its operator, which is its function's if it comes from one.
  std::string
      traced_call{};  ///< The line of PyTorch's traced program that it comes from, if the file has that.
};

inline bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

struct Port {
  static constexpr std::int64_t any_size = -1;
  std::string name;
  Type type = Type::f32;
  Integers dims{};
  std::int64_t code = 0;  ///< ONNX's for its type. If it is 0, `type` decides.
};

struct Function {
  Node signature;
  std::vector<Node> nodes{};
};

struct Model {
  std::int64_t opset = 17;
  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  std::map<std::string, Constant> initializers{};
  std::vector<Node> nodes{};
  std::vector<Function> functions{};  ///< Those of an export.
  std::map<std::string, std::string> metadata{};
  std::set<std::string> buffers{};          ///< The initialisers that the exporter says are no parameters.
  std::set<std::string> parameters{};       ///< The tensors that it says are.
  std::map<std::string, Lineage> folded{};  ///< The initialisers that it has worked out from parameters.
  bool keeps_equal_tensors = false;  ///< The exporter is known not to merge tensors that are only equal.

  /// Returns the names of the initialisers that may be weights: those that are neither integers nor scalars.
  [[nodiscard]] std::vector<std::string> weight_names() const;
};

/// The model's own functions are written out in its nodes. So are the branches of an If, whose inputs are
/// then its condition, the results of the first branch and those of the second.
Model parse_model(std::string bytes, const WeightFolder& folder, Budget& budget);
std::string serialize(const Model& model);

}  // namespace flatnet::onnx
