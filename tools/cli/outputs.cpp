#include "outputs.hpp"

#include <algorithm>
#include <array>

#include "internal.hpp"

namespace flatnet::cli {
namespace {

namespace fs = std::filesystem;

struct OutputKind {
  const char* name;
  const char* formats;
  std::array<std::string_view, 7> extensions;
};

const OutputKind& kind_of(Output output) {
  static constexpr std::array<OutputKind, 5> kinds{
      {{"model",
        ".flatnet, .onnx, .cl, .c, .h or .weights",
        {".flatnet", ".safetensors", ".onnx", ".cl", ".c", ".h", ".weights"}},
       {"checkpoint", "flatnet's own format, such as run.ckpt", {".flatnet", ".safetensors"}},
       {"log", ".csv", {".csv"}},
       {"curve", ".svg", {".svg"}},
       {"predictions", ".csv, .tsv or .npy", {".csv", ".tsv", ".npy"}}}};
  return kinds.at(static_cast<std::size_t>(output));
}

/// The extensions that promise a format. Any other, such as .txt or .v2, leads no program to expect one.
constexpr auto promising_extensions = std::to_array<std::string_view>(
    {".7z",   ".arrow", ".bz2",  ".csv",  ".egb",    ".feather", ".flatnet", ".gguf",    ".gif",
     ".gz",   ".h5",    ".hdf5", ".html", ".jpeg",   ".jpg",     ".json",    ".jsonl",   ".keras",
     ".mat",  ".npy",   ".npz",  ".ods",  ".onnx",   ".pb",      ".parquet", ".pdf",     ".pkl",
     ".png",  ".pt",    ".pth",  ".svg",  ".tflite", ".tsv",     ".xls",     ".weights", ".safetensors",
     ".xlsx", ".xml",   ".xz",   ".zip",  ".zst"});

void check_name(const OutputKind& kind, const std::string& path) {
  if (path == "-")
    fail<UsageError>("the {} cannot go to standard output; give the name of a file", kind.name);
  const std::string extension = lower_case(fs::path(path).extension().string());
  const bool promises = names_source_code(path) || std::ranges::count(promising_extensions, extension) > 0;
  if (promises && std::ranges::count(kind.extensions, extension) == 0) {
    fail<UsageError>("cannot write {}: flatnet writes the {} as {}, not as {}", printable(path), kind.name,
                     kind.formats, extension);
  }
}

}  // namespace

void check_output(Output output, const std::string& path, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    std::error_code absent;
    if (fs::is_regular_file(path, absent) &&
        fs::equivalent(path, input == "-" ? platform::standard_input_path() : input, absent))
      fail<UsageError>("writing {} would replace an input; choose another name", printable(path));
  }
  check_name(kind_of(output), path);
  // Opening and closing a pipe would end its reader.
  if (!fs::is_fifo(path)) const FileWriter trial(path);
}

void check_train_outputs(const Options& options) {
  std::map<fs::path, const char*> seen;
  const auto check = [&](Output output, const std::string& path) {
    // A model may replace the one that it started from, and a checkpoint the one that it continues.
    std::vector<std::string> inputs{options.data,
                                    options.labels,
                                    options.validation,
                                    options.validation_labels,
                                    options.step_weights,
                                    options.validation_step_weights,
                                    output == Output::model ? "" : options.from,
                                    output == Output::checkpoint ? "" : options.resume};
    for (const TermOption& term : options.terms) inputs.push_back(term.file);
    check_output(output, path, inputs);
    if (fs::is_other(path)) return;
    const auto [other, is_new] = seen.emplace(fs::weakly_canonical(fs::absolute(path)), kind_of(output).name);
    if (!is_new) {
      fail<UsageError>("the {} would replace the {}; give them different names", other->second,
                       kind_of(output).name);
    }
  };
  check(Output::model, options.output);
  if (!options.checkpoint.empty()) check(Output::checkpoint, options.checkpoint);
  if (!options.log.empty()) check(Output::log, options.log);
  if (!options.curve.empty()) check(Output::curve, options.curve);
}

}  // namespace flatnet::cli
