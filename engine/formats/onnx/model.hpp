#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx/constant.hpp"
#include "formats/onnx/onnx.hpp"

/// An ONNX file as plain data, so that only `model.cpp` and `inlining.cpp` need protobuf.
namespace flatnet::onnx {

/// The key in the metadata that holds a network's labels.
inline constexpr const char* labels_key = "flatnet.labels";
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
};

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
  std::set<std::string> buffers{};  ///< The initialisers that the exporter says are no parameters.
};

/// The model's own functions are written out in its nodes. So are the branches of an If, whose inputs are
/// then its condition, the results of the first branch and those of the second.
Model parse_model(std::string bytes, const WeightFolder& folder, Budget& budget);
std::string serialize(const Model& model);

}  // namespace flatnet::onnx
