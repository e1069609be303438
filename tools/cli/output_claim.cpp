#include "output_claim.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

namespace flatnet::cli {

OutputClaim::OutputClaim(const std::filesystem::path& output)
    : lock_(output.parent_path() / fmt::format(".{}.lock", output.filename().string())),
      descriptor_(open(lock_.c_str(), O_CREAT | O_RDWR | O_CLOEXEC | O_NOFOLLOW, 0666)),
      taken_(descriptor_ >= 0 && flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {}

OutputClaim::~OutputClaim() {
  if (descriptor_ < 0) return;
  if (!taken_) unlink(lock_.c_str());
  close(descriptor_);
}

}  // namespace flatnet::cli
