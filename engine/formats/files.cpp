#include "flatnet/files.hpp"

#include "formats/file.hpp"
#include "formats/model_file.hpp"

namespace flatnet {

void save(const Network& network, const std::filesystem::path& path) { write_model(network, path); }

Network load(const std::filesystem::path& path) { return read_model(path, read_file(path)); }

}  // namespace flatnet
