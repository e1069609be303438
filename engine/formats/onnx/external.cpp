#include "formats/onnx/external.hpp"

#include <algorithm>
#include <fstream>

#include "core/fail.hpp"
#include "formats/numbers.hpp"

namespace flatnet::onnx {

namespace fs = std::filesystem;

fs::path ExternalData::resolve(const std::string& location) const {
  const auto outside = [&] { fail("its weight file {} is outside the model's folder", quote(location)); };
  if (!folder_) fail("its weights are in the file {}, so it must be loaded from a file too", quote(location));
  const fs::path relative(location);
  if (relative.has_root_path() || std::ranges::count(relative, fs::path("..")) > 0) outside();
  std::error_code error;
  const fs::path folder = fs::canonical(folder_->empty() ? "." : *folder_, error);
  fs::path path = error ? fs::path() : fs::canonical(folder / relative, error);
  if (error) fail("its weight file {} must be beside it: {}", quote(location), error.message());
  if (std::ranges::mismatch(folder, path).in1 != folder.end()) outside();
  if (!fs::is_regular_file(path, error)) fail("its weight file {} is not a plain file", quote(location));
  return path;
}

std::string ExternalData::read(const std::map<std::string, std::string>& entries, std::size_t size) {
  const auto number = [&](const char* key, std::size_t fallback) {
    if (!entries.contains(key)) return fallback;
    const auto value = plain_number<std::size_t>(entries.at(key));
    if (!value) fail("its {} in the weight file is {}", key, quote(entries.at(key)));
    return *value;
  };
  if (!entries.contains("location")) fail("it names no weight file");
  const std::string& location = entries.at("location");
  const fs::path path = resolve(location);
  const std::size_t offset = number("offset", 0);
  if (number("length", size) != size)
    fail("it has {} bytes, and its shape needs {}", number("length", 0), size);
  const std::size_t stored = fs::file_size(path);
  if (offset > stored || size > stored - offset) {
    fail("it needs {} bytes at {} of {}, which has only {}", size, offset, quote(location), stored);
  }
  // Tied weights may share their bytes, but a small file must not grow without bound.
  bytes_read_[path] += size;
  if (bytes_read_[path] / 8 > stored) fail("the tensors overlap in {}", quote(location));
  std::string bytes(size, '\0');
  std::ifstream file(path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), static_cast<std::streamsize>(size));
  if (!file) fail("its weight file {} cannot be read", quote(location));
  return bytes;
}

}  // namespace flatnet::onnx
