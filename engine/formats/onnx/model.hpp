#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx/constant.hpp"

/// An ONNX file as plain data, so that only `model.cpp` needs protobuf.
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
};

struct Port {
  static constexpr std::int64_t any_size = -1;
  std::string name;
  Type type = Type::f32;
  Integers dims{};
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
  std::vector<Function> functions{};  ///< Written, but not read.
  std::map<std::string, std::string> metadata{};
};

Model parse_model(std::string bytes, const std::filesystem::path& folder, Budget& budget);
std::string serialize(const Model& model);

}  // namespace flatnet::onnx
