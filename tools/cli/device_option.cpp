#include "device_option.hpp"

#include "device_list.hpp"
#include "internal.hpp"

namespace flatnet::cli {
namespace {

/// Keeps only this rank's devices. The ranks of one machine take the listed devices round-robin.
void keep_own(DeviceList& list, const Ranks& ranks) {
  if (ranks.local_size() == 1) return;
  if (!list.shares.empty())
    fail<UsageError>(
        "ranks get equal parts of the rows, so --device takes shares only with one rank on a machine");
  std::vector<std::string> own;
  for (std::size_t i = ranks.local_rank() % list.names.size(); i < list.names.size(); i += ranks.local_size())
    own.push_back(list.names[i]);
  list.names = std::move(own);
}

}  // namespace

DeviceShares devices_of(const Options& options) {
  DeviceList list = listed_devices(options.device);
  const bool is_choice =
      list.names == std::vector<std::string>{"gpu"} || list.names == std::vector<std::string>{"opencl"};
  if (options.ranks) keep_own(list, *options.ranks);
  std::vector<Device> devices;
  devices.reserve(list.names.size());
  for (const std::string& name : list.names) devices.push_back(Device::named(name));
  if (options.ranks && is_choice) devices[0] = options.ranks->own(devices[0]);
  try {
    return DeviceShares(std::move(devices), std::move(list.shares));
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

Device device_of(const Options& options) {
  const DeviceShares shares = devices_of(options);
  if (shares.devices().size() > 1)
    fail<UsageError>(
        "training takes one device in each process; for several, use mpirun with a rank for each");
  return shares.devices()[0];
}

Evaluator evaluator_for(Network network, const DeviceShares& devices, const Options& options) {
  if (!options.ranks || !devices.devices()[0].is_auto())
    return Evaluator(std::move(network), devices, options.schedule);
  // Left to choose at each call, every rank would take the same GPU.
  const Device device =
      options.ranks->own(choose_device(network.flat(), options.schedule, {options.rows, Usage::many_calls}));
  return Evaluator(std::move(network), device, options.schedule);
}

}  // namespace flatnet::cli
