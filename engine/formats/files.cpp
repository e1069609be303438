#include "flatnet/files.hpp"

#include "core/fail.hpp"
#include "formats/encog.hpp"
#include "formats/file.hpp"
#include "formats/model_file.hpp"
#include "formats/numbers.hpp"
#include "formats/onnx/onnx.hpp"

namespace flatnet {
namespace {

/// The first field is the version. A safetensors file may start with that byte too, in its header's length.
bool is_onnx(std::string_view bytes) {
  return bytes.starts_with('\x08') &&
         (bytes.size() <= 8 || bytes.substr(5, 4) != std::string_view("\0\0\0{", 4));
}

/// Puts the file's name in any error.
template <class Work>
auto naming(const char* action, const std::filesystem::path& path, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("cannot {} {}: {}", action, printable(path.string()), error.what());
  }
}

}  // namespace

void save(const Network& network, const std::filesystem::path& path) {
  const std::string extension = path.extension().string();
  if (equal_ignoring_case(extension, ".eg")) {
    fail("cannot write {}: flatnet reads Encog networks, but writes only .flatnet and .onnx",
         printable(path.string()));
  }
  if (!equal_ignoring_case(extension, ".onnx")) return write_model(network, path);
  const std::string bytes = naming("write", path, [&] { return export_onnx(network); });
  FileWriter file(path);
  file.write(bytes);
  file.commit();
}

Network load(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  if (is_onnx(bytes)) return naming("load", path, [&] { return import_onnx(bytes, path.parent_path()); });
  if (is_encog(bytes)) return naming("load", path, [&] { return import_encog(bytes); });
  if (bytes.starts_with("PK\3\4")) {
    fail("cannot load {}: it is a zip archive, such as PyTorch and Keras save; export the model to ONNX",
         printable(path.string()));
  }
  return read_model(path, bytes);
}

}  // namespace flatnet
