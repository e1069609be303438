// What flatnet needs of files, pipes and the terminal beyond the standard library.
// A function here that fails returns null, false or -1, and leaves the cause in `errno`.
#pragma once

#include <array>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "flatnet/export.h"

namespace flatnet::platform {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// Returns a new descriptor of the C runtime, as zlib takes one. The path `-` means standard input.
int open_to_read(const std::filesystem::path& path);
int descriptor_of(const File& file);
/// Returns the size of a regular file of which nothing has been read yet, and nothing for any other file.
std::optional<std::size_t> size_if_unread(int descriptor);
/// Reads at an offset without moving the file's position. Returns the number of bytes, which is 0 at the end.
std::ptrdiff_t read_at(int descriptor, std::size_t offset, std::span<char> bytes);

File open_to_write(const std::filesystem::path& path);
/// Creates a hidden file in `folder`, and sets `name` to its path. The file is locked until it is closed. If
/// its process is killed, a later call for the same folder removes the file.
File create_temporary(const std::filesystem::path& folder, std::filesystem::path& name);
/// Waits until what has been flushed is on the disk.
bool sync_to_disk(const File& file);
void set_permissions(const File& file, std::filesystem::perms permissions);
/// Returns whether the file exists and this user may not write it. `errno` then says so too.
bool is_write_protected(const std::filesystem::path& path);

/// Returns the folder in which this user's programs keep their caches, or an empty path.
std::filesystem::path user_cache_folder();
/// Creates a folder that only this user can enter, unless the folder exists.
void create_private_folder(const std::filesystem::path& path);
/// Returns whether the path is this user's, is not a link, and cannot be written by anyone else.
bool is_private(const std::filesystem::path& path);

/// Returns the reading end and the writing end of a new pipe.
FLATNET_INTERNAL std::array<File, 2> open_pipe();
/// Returns a path by which this process can open a pipe or a nameless file again.
FLATNET_INTERNAL std::string path_of(const File& file);
FLATNET_INTERNAL const char* standard_input_path();
bool make_standard_input(const File& file);
/// Moves the system's position in the file to the start. `std::rewind` may move only that of its own buffer.
void seek_to_start(const File& file);
/// Returns the width of the terminal in characters, or nothing if standard error is not a terminal.
FLATNET_INTERNAL std::optional<std::size_t> terminal_width();

/// Tells other processes that this one is going to write `output`, by a lock on a hidden file beside it.
class FLATNET_INTERNAL OutputClaim {
 public:
  explicit OutputClaim(const std::filesystem::path& output);
  ~OutputClaim();

  /// Returns whether another claim came first. On a file system without locks, this is always false.
  [[nodiscard]] bool is_taken() const { return taken_; }

 private:
  std::filesystem::path path_;
  File lock_;
  bool taken_;
};

}  // namespace flatnet::platform
