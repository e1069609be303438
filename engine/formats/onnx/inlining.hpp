// Flattens an ONNX graph into one list of nodes, and reads protobuf fields that an older ONNX library lacks.
#pragma once

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <functional>
#include <vector>

#include "core/fail.hpp"
#include "formats/onnx/model.hpp"

namespace flatnet::onnx {

/// Returns the messages in a field that may be newer than the ONNX library. `accessor` can be called only if
/// the library knows the field. If it does not, protobuf has kept the field under its `number`.
template <class Message, class Parent, class Accessor>
std::vector<Message> newer_fields(const Parent& parent, int number, const Accessor& accessor) {
  std::vector<Message> found;
  if constexpr (std::is_invocable_v<Accessor, const Parent&>)
    found.assign(accessor(parent).begin(), accessor(parent).end());
  for (int i = 0; i < parent.unknown_fields().field_count(); ++i) {
    const auto& field = parent.unknown_fields().field(i);
    if (field.number() == number && field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED &&
        !found.emplace_back().ParseFromString(std::string(field.length_delimited())))
      fail("its field {} is damaged", number);
  }
  return found;
}

/// Returns the version of the standard operator set that a model or a function imports, or `otherwise`.
template <class Proto>
std::int64_t opset_in(const Proto& proto, std::int64_t otherwise) {
  std::int64_t version = 0;
  for (const auto& opset : proto.opset_import()) {
    if (opset.domain().empty() || opset.domain() == "ai.onnx") version = std::max(version, opset.version());
  }
  return version > 0 ? version : otherwise;
}

using ReadNode = std::function<Node(const ::onnx::NodeProto&)>;

/// Returns the nodes in order, with the model's functions and the branches of each If inlined.
std::vector<Node> inline_nodes(const ::onnx::ModelProto& model, Budget& budget, const ReadNode& read);

}  // namespace flatnet::onnx
