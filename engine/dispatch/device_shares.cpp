// `DeviceShares`: splits the rows of a call among several devices, in given proportions.
#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/float_environment.hpp"
#include "flatnet/evaluator.hpp"

namespace flatnet {

DeviceShares::DeviceShares(std::vector<Device> devices, std::vector<double> shares)
    : devices_(std::move(devices)), ends_(std::move(shares)) {
  const DefaultVectorFloats floats;
  if (devices_.empty()) fail("the list of devices is empty");
  if (devices_.size() > 1 && std::ranges::any_of(devices_, &Device::is_auto))
    fail("a list of devices must name each one, so auto cannot be among them");
  if (ends_.empty()) ends_.assign(devices_.size(), 1);
  if (ends_.size() != devices_.size())
    fail("there are {} shares for {} devices", ends_.size(), devices_.size());
  for (const double share : ends_) {
    if (!std::isfinite(share) || share < 0)
      fail("a device's share is {}; it must be finite and at least 0", share);
  }
  const double largest = std::ranges::max(ends_);
  if (largest == 0) fail("every device has the share 0");
  double total = 0;
  for (double& end : ends_) end = total += end / largest;
  for (double& end : ends_) end /= total;
}

Range DeviceShares::rows_of(std::size_t device, std::size_t rows) const {
  if (device >= ends_.size()) fail("there is no device {} among {}", device, ends_.size());
  const auto end_of = [&](std::size_t index) {
    const double end = std::round(ends_[index] * static_cast<double>(rows));
    return end < static_cast<double>(rows) ? static_cast<std::size_t>(end) : rows;
  };
  const std::size_t start = device == 0 ? 0 : end_of(device - 1);
  return {start, end_of(device) - start};
}

}  // namespace flatnet
