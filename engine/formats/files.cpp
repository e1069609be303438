// `load` and `save` for networks. Loading picks the format by a file's first bytes, and saving by its
// extension.
#include "flatnet/files.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "expr/parse.hpp"
#include "flatnet/embed.hpp"
#include "formats/encog.hpp"
#include "formats/file.hpp"
#include "formats/model_file.hpp"
#include "formats/numbers.hpp"
#include "formats/onnx/onnx.hpp"
#include "formats/saving.hpp"
#include "network/features.hpp"
#include "network/layers.hpp"

namespace flatnet {
namespace {

/// An ONNX file starts with the tag of its version field. A safetensors file may start with that byte too, in
/// its header's length.
bool is_onnx(std::string_view bytes) {
  return bytes.starts_with('\x08') &&
         (bytes.size() <= 8 || bytes.substr(5, 4) != std::string_view("\0\0\0{", 4));
}

/// Returns the result of `work`, and puts the file's name in any error.
template <class Work>
auto naming(const char* action, const std::filesystem::path& path, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("cannot {} {}: {}", action, printable(path.string()), error.what());
  }
}

/// Returns the file's name as a C identifier.
std::string identifier_of(const std::filesystem::path& path) {
  std::string name = path.stem().string().substr(0, 60);
  for (char& letter : name) {
    if (!expr::is_name(std::string{'a', letter})) letter = '_';
  }
  return expr::is_name(name) && name[0] != '_' ? name : fmt::format("net_{}", name);
}

std::string raw_weights(const Network& network) {
  require_finite_weights(network.flat());
  return with_real(network.precision(), [&]<class T>(T) {
    const std::vector<T> values(network.flat().weights.begin(), network.flat().weights.end());
    return std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  });
}

/// An ONNX graph may come back as a network without a sequence, which the names of a step would not fit. So
/// the file has a name for each value of the window, such as `valve_step_3`.
std::string onnx_with_window_names(const Network& network) {
  Labels labels = row_labels(network);
  if (labels == network.labels()) return export_onnx(network);
  if (labels.inputs != network.labels().inputs) labels.inputs = network.input_names();
  if (labels.targets != network.labels().targets) labels.targets = network.output_names();
  Network renamed = network;
  renamed.set_labels(std::move(labels));
  return export_onnx(renamed);
}

/// Undoes that, where the inputs or the outputs are a sequence again.
Network with_step_names(Network network) {
  const auto shorten = [](std::vector<std::string>& names, Shape shape) {
    if (shape.steps <= 1 || names.size() != shape.size()) return;
    std::vector<std::string> step(shape.step().size());
    for (std::size_t at = 0; at < names.size(); ++at) {
      std::string& name = step[at % step.size()];
      if (at < step.size()) name = names[at].substr(0, names[at].rfind("_step_"));
      if (names[at] != name_at_step(name, at / step.size())) return;
    }
    if (std::set(step.begin(), step.end()).size() == step.size()) names = std::move(step);
  };
  Labels labels = network.labels();
  if (labels.categories.empty() && labels.readings.empty())
    shorten(labels.inputs, network.flat().layer_shapes.front());
  shorten(labels.targets, network.flat().layer_shapes.back());
  network.set_labels(std::move(labels));
  return network;
}

/// Returns the bytes to save, if the extension names a format other than flatnet's own.
std::optional<std::string> exported(const Network& network, const std::filesystem::path& path) {
  const auto is = [&](std::string_view extension) {
    return equal_ignoring_case(path.extension().string(), extension);
  };
  if (is(".eg"))
    fail("flatnet reads Encog networks, but writes only .flatnet, .onnx, .cl, .c, .h and .weights");
  if (names_source_code(path) && !is(".cl") && !is(".c") && !is(".h"))
    fail(
        "its name promises source code, which flatnet writes only as .c or .h (C and C++), or as .cl (OpenCL "
        "C)");
  if (is(".onnx")) return onnx_with_window_names(network);
  if (is(".cl")) return to_opencl_c(network, identifier_of(path));
  if (is(".c")) return to_c_source(network, identifier_of(path));
  if (is(".h")) return to_c_header(network, identifier_of(path));
  if (is(".weights")) return raw_weights(network);
  return std::nullopt;
}

/// `path` is for messages.
Network network_in(std::string bytes, const std::filesystem::path& path, const WeightFolder& folder,
                   const LoadOptions& options) {
  if (is_onnx(bytes))
    return naming("load", path,
                  [&] { return with_step_names(import_onnx(std::move(bytes), folder, options)); });
  if (!options.outputs.empty())
    fail<UsageError>("`outputs` chooses among those of an ONNX graph, which {} is not",
                     printable(path.string()));
  if (!options.state.empty() || !options.shapes.empty() || !options.constants.empty())
    fail<UsageError>("`state`, `shapes` and `constants` name inputs of an ONNX graph, which {} is not",
                     printable(path.string()));
  if (is_encog(bytes)) return naming("load", path, [&] { return import_encog(bytes); });
  if (bytes.starts_with("PK\3\4")) {
    fail("cannot load {}: it is a zip archive, such as PyTorch and Keras save; export the model to ONNX",
         printable(path.string()));
  }
  return read_model(path, std::move(bytes));
}

}  // namespace

bool names_source_code(const std::filesystem::path& path) {
  constexpr auto extensions = std::to_array<std::string_view>(
      {".c",   ".c++",   ".cc",   ".cl",  ".cpp",   ".cs",  ".cu",   ".cuh", ".cxx",  ".f",
       ".f03", ".f08",   ".f77",  ".f90", ".f95",   ".for", ".glsl", ".go",  ".h",    ".h++",
       ".hh",  ".hip",   ".hlsl", ".hpp", ".hxx",   ".inc", ".inl",  ".ino", ".java", ".jl",
       ".js",  ".metal", ".py",   ".rs",  ".swift", ".ts",  ".wgsl"});
  return std::ranges::count(extensions, lower_case(path.extension().string())) > 0;
}

void check_format_holds(const Network& network, const std::filesystem::path& path) {
  naming("write", path, [&] { return exported(network, path); });
}

void save(const Network& network, const std::filesystem::path& path) {
  const DefaultFloats floats;
  const std::optional<std::string> bytes = naming("write", path, [&] { return exported(network, path); });
  if (!bytes) return write_model(network, path);
  FileWriter file(path);
  file.write(*bytes);
  file.commit();
}

Network load(const std::filesystem::path& path) { return load(path, {}); }

Network load(const std::filesystem::path& path, const LoadOptions& options) {
  const DefaultFloats floats;
  return network_in(read_file(path), path, path.parent_path(), options);
}

Network load_bytes(std::string_view bytes, const LoadOptions& options) {
  const DefaultFloats floats;
  if (bytes.size() > largest_file) fail("cannot load {}; a model may have 4 GiB", bytes_text(bytes.size()));
  return network_in(std::string(bytes), "the model in memory", std::nullopt, options);
}

}  // namespace flatnet
