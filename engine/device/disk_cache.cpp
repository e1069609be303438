#include "device/disk_cache.hpp"

#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <tuple>
#include <vector>

#include "core/fail.hpp"
#include "core/file_writer.hpp"

namespace flatnet::disk_cache {
namespace {

namespace fs = std::filesystem;

constexpr std::uintmax_t capacity = std::uintmax_t{256} << 20;

fs::path shelf_folder(Shelf shelf) {
  return folder() / (shelf == Shelf::programs ? "programs" : "schedules");
}

fs::path path_of(Shelf shelf, std::string_view key) {
  return shelf_folder(shelf) / fmt::format("{:016x}.entry", std::hash<std::string_view>()(key));
}

/// Returns the bytes that stand before an entry's content. Their length does not depend on the content.
std::string heading(std::string_view key, std::string_view content) {
  const uLong checksum = crc32_z(0, reinterpret_cast<const Bytef*>(content.data()), content.size());
  return fmt::format("flatnet cache 1 {:08x} {:016x} {:016x}\n{}", checksum, key.size(), content.size(), key);
}

/// Removes the least recently used entries until the rest fit the capacity.
void evict(const fs::path& shelf) {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(shelf)) {
    const std::uintmax_t size = entry.file_size(gone);
    if (!gone && entry.path().extension() == ".entry")
      entries.emplace_back(entry.last_write_time(gone), size, entry.path());
  }
  std::ranges::sort(entries, std::greater());
  std::uintmax_t total = 0;
  for (const auto& [time, size, path] : entries) {
    total += size;
    if (total > capacity) fs::remove(path, gone);
  }
}

}  // namespace

fs::path folder() {
  if (const char* given = std::getenv("FLATNET_CACHE_DIR")) return given;
  const fs::path caches = platform::user_cache_folder();
  return caches.empty() ? caches : caches / "flatnet";
}

std::optional<std::string> read(Shelf shelf, std::string_view key) {
  if (folder().empty()) return std::nullopt;
  const fs::path path = path_of(shelf, key);
  std::error_code failure;
  const std::uintmax_t size = fs::file_size(path, failure);
  // A CPU runs a program's bytes as they are, so nobody else may have been able to write them.
  if (failure || size > capacity || !platform::is_private(shelf_folder(shelf))) return std::nullopt;
  std::string bytes(size, '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), static_cast<std::streamsize>(size));
  std::string content = bytes.substr(std::min(bytes.size(), heading(key, {}).size()));
  if (!bytes.starts_with(heading(key, content))) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), failure);
  return content;
}

void write(Shelf shelf, std::string_view key, std::string_view content) {
  if (folder().empty()) fail("there is no cache folder; set FLATNET_CACHE_DIR");
  const fs::path place = shelf_folder(shelf);
  try {
    fs::create_directories(folder());
    platform::create_private_folder(place);
    if (!platform::is_private(place))
      fail("cannot use {}: it must be a folder that only you can write", printable(place.string()));
    FileWriter file(path_of(shelf, key));
    file.write(heading(key, content));
    file.write(content);
    file.commit();
    if (shelf == Shelf::programs) evict(place);
  } catch (const fs::filesystem_error& error) {
    fail("cannot use {}: {}", printable(place.string()), error.code().message());
  }
}

void erase(Shelf shelf, std::string_view key) {
  std::error_code absent;
  if (!folder().empty()) fs::remove(path_of(shelf, key), absent);
}

}  // namespace flatnet::disk_cache
