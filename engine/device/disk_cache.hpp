// The cache on disk, in which one process leaves compiled programs and tuned schedules for the next.
// An entry holds its whole key and a checksum, and is replaced atomically, so a reader gets the right bytes
// or none.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace flatnet::disk_cache {

/// The two parts of the cache. Programs are evicted, least recently used first. Schedules stay.
enum class Shelf : bool { programs, schedules };

/// Returns `FLATNET_CACHE_DIR`, or `flatnet` in the user's cache folder. An empty path means no cache.
std::filesystem::path folder();

std::optional<std::string> read(Shelf shelf, std::string_view key);
/// If the entry cannot be written, this throws an error that names the cause.
void write(Shelf shelf, std::string_view key, std::string_view content);
void erase(Shelf shelf, std::string_view key);

}  // namespace flatnet::disk_cache
