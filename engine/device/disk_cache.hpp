#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

/// What one process leaves for the next. An entry holds its whole key and a checksum, and replaces the last
/// one at a stroke, so a reader gets the right bytes or none.
namespace flatnet::disk_cache {

/// Programs are dropped, least recently used first, when they fill their room. Schedules stay.
enum class Shelf : bool { programs, schedules };

/// `FLATNET_CACHE_DIR`, or `flatnet` in the user's cache folder. Empty if there is to be no cache.
std::filesystem::path folder();

std::optional<std::string> read(Shelf shelf, std::string_view key);
/// Throws an error that names the cause.
void write(Shelf shelf, std::string_view key, std::string_view content);
void erase(Shelf shelf, std::string_view key);

}  // namespace flatnet::disk_cache
