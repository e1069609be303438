#include "device_list.hpp"

#include <algorithm>

#include "internal.hpp"

namespace flatnet::cli {

DeviceList listed_devices(const std::string& text) {
  DeviceList list;
  for (std::size_t start = 0, end = 0; start <= text.size(); start = end + 1) {
    end = std::min(text.find(',', start), text.size());
    const std::string_view entry = std::string_view(text).substr(start, end - start);
    const std::size_t equals = entry.find('=');
    list.names.emplace_back(trimmed(entry.substr(0, equals)));
    if (equals == std::string_view::npos) continue;
    if (const auto share = plain_number<double>(trimmed(entry.substr(equals + 1)))) {
      list.shares.push_back(*share);
    } else {
      fail<UsageError>("--device has {}; a share is a number, as in opencl:0=3,opencl:1=1", quote(entry));
    }
  }
  if (!list.shares.empty() && list.shares.size() != list.names.size())
    fail<UsageError>("--device is {}; give every device a share, or none", quote(text));
  return list;
}

}  // namespace flatnet::cli
