#include "formats/safetensors.hpp"

#include <zlib.h>

#include <bit>
#include <cstring>

#include "core/basics.hpp"
#include "core/fail.hpp"
#include "core/pages.hpp"
#include "formats/file.hpp"
#include "formats/json.hpp"

namespace flatnet {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::size_t length_bytes = 8;
/// The format's own limit.
constexpr std::size_t largest_header = 100'000'000;
/// flatnet writes a few dozen, since its layers and labels are strings there.
constexpr std::size_t most_header_values = std::size_t{1} << 16;

/// CRC-32 of each metadata key and value, in order and each followed by a zero byte, and then of the data.
std::string checksum(const std::map<std::string, std::string>& metadata, std::string_view data) {
  uLong crc = 0;
  const auto take = [&](const char* bytes, std::size_t count) {
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(bytes), count);
  };
  for (const auto& [key, value] : metadata) {
    take(key.c_str(), key.size() + 1);
    take(value.c_str(), value.size() + 1);
  }
  take(data.data(), data.size());
  return fmt::format("crc32:{:08x}", crc);
}

std::vector<double> read_array(const json& entry, std::span<char> data, DType type) {
  const std::size_t start = count_in(entry.at("data_offsets").at(0));
  const std::size_t end = count_in(entry.at("data_offsets").at(1));
  const std::size_t count = count_in(entry.at("shape").at(0));
  if (start > end || end > data.size() || saturating_product({count, size_of(type)}) != end - start) {
    fail("an array's size does not match its place in the file");
  }
  return with_real(type, [&]<class T>(T) { return drain_as_doubles<T>(data.subspan(start, end - start)); });
}

/// Returns the header, with its length in front, and the data.
std::pair<std::string, std::string> serialize(const Archive& archive, const std::filesystem::path& path) {
  json header;
  std::string data;
  for (const auto& [name, array] : archive.arrays) {
    const std::size_t start = data.size();
    const DType type = name == Archive::always_float64 ? DType::f64 : archive.type;
    with_real(type, [&, &source = array]<class T>(T) {
      const std::vector<T> values(source.begin(), source.end());
      data.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
    });
    header[name] = {{"dtype", type == DType::f32 ? "F32" : "F64"},
                    {"shape", {array.size()}},
                    {"data_offsets", {start, data.size()}}};
  }
  header["__metadata__"] = archive.metadata;
  header["__metadata__"]["checksum"] = checksum(archive.metadata, data);
  std::string text = header.dump();
  text.resize(round_up(text.size(), length_bytes), ' ');
  if (text.size() > largest_header || length_bytes + text.size() + data.size() > largest_file) {
    fail("cannot write {}: it would be too large to read back", printable(path.string()));
  }
  const auto length = std::bit_cast<std::array<char, length_bytes>>(std::uint64_t{text.size()});
  return {text.insert(0, length.data(), length.size()), std::move(data)};
}

}  // namespace

void write_archive(const Archive& archive, const std::filesystem::path& path) {
  const auto [header, data] = serialize(archive, path);
  FileWriter file(path);
  file.write(header);
  file.write(data);
  file.commit();
}

std::string archive_bytes(const Archive& archive, const std::filesystem::path& path) {
  const auto [header, data] = serialize(archive, path);
  return header + data;
}

Archive parse_archive(std::string content) {
  const std::string_view bytes = content;
  if (bytes.size() <= length_bytes || bytes[length_bytes] != '{') fail("it is not a flatnet model file");
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), length_bytes);
  if (length > largest_header) fail("it is not a flatnet model file");
  if (length > bytes.size() - length_bytes) fail("it is cut short");
  // The JSON parser would stop at a zero byte.
  if (bytes.substr(length_bytes, length).find('\0') != std::string_view::npos) fail("its header is damaged");
  json header = parse_json(bytes.substr(length_bytes, length), most_header_values);
  const std::string_view data = bytes.substr(length_bytes + length);

  Archive archive;
  archive.metadata = header.value("__metadata__", archive.metadata);
  header.erase("__metadata__");
  const auto stored = archive.metadata.extract("checksum");
  if (stored.empty()) fail("it is a safetensors file, but not a flatnet model");
  if (stored.mapped() != checksum(archive.metadata, data))
    fail("it is damaged or cut short: the checksum does not match");
  std::size_t used = 0;
  for (const auto& [name, entry] : header.items()) {
    const auto type = entry.at("dtype").get<std::string>();
    if (type != "F32" && type != "F64") fail("an array has the type {}, not F32 or F64", quote(type));
    const DType own = type == "F32" ? DType::f32 : DType::f64;
    if (name != Archive::always_float64) archive.type = own;
    archive.arrays[name] = read_array(entry, std::span(content).last(data.size()), own);
    used += archive.arrays[name].size() * size_of(own);
    if (used > data.size()) fail("its arrays overlap");
  }
  return archive;
}

bool is_utf8(const std::string& text) {
  const json value = text;
  return value.dump(-1, ' ', false, json::error_handler_t::ignore) ==
         value.dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace flatnet
