// `Ranks`: the exchanges among the processes that train together, on top of a transport such as MPI. An error
// on one rank reaches the others in their next exchange, so that none waits for ever.
#include "flatnet/ranks.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"

namespace flatnet {
namespace {

/// Every exchange opens with a sum of this size, so that a failed rank can join it without knowing which
/// exchange it is. The first value counts the failures, and the others carry a small sum at no further cost.
using Opening = std::array<double, 8>;

std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    return known.what();
  } catch (...) {
    return "a rank threw an exception of an unknown type";
  }
}

}  // namespace

template <class Transfer>
void Ranks::exchange(std::span<double> few, const Transfer& transfer) {
  if (broken_) flatnet::fail("the ranks have lost touch with each other");
  Opening opening{};
  std::ranges::copy(few, opening.begin() + 1);
  broken_ = true;
  add(opening);
  if (opening[0] > 0) {
    known_error_ = std::make_exception_ptr(RankError(first_failure(false, {})));
    broken_ = false;
    std::rethrow_exception(known_error_);
  }
  std::copy_n(opening.begin() + 1, few.size(), few.begin());
  transfer();
  broken_ = false;
}

std::string Ranks::first_failure(bool failed, std::string message) {
  std::vector<double> failures(size());
  failures[rank()] = failed ? 1 : 0;
  add(failures);
  failed_rank_ = static_cast<std::size_t>(std::ranges::find(failures, 1) - failures.begin());
  spread(message, failed_rank_);
  return message;
}

std::size_t Ranks::fail(const std::exception_ptr& error) {
  if (broken_) return rank();
  if (error == known_error_) return failed_rank_;
  known_error_ = error;
  broken_ = true;
  try {
    Opening opening{1};
    add(opening);
    first_failure(true, message_of(error));
  } catch (const Error&) {
    return rank();
  }
  broken_ = false;
  return failed_rank_;
}

void Ranks::sum(std::span<float> values) {
  exchange({}, [&] { add(values); });
}

void Ranks::sum(std::span<double> values) {
  const bool few = values.size() < Opening().size();
  exchange(few ? values : std::span<double>(), [&] {
    if (!few) add(values);
  });
}

bool Ranks::any(bool holds) {
  double count = holds ? 1 : 0;
  sum({&count, 1});
  return count > 0;
}

std::vector<double> Ranks::from_each(double value) {
  std::vector<double> values(size());
  values[rank()] = value;
  sum(values);
  return values;
}

void Ranks::broadcast(std::string& bytes) {
  exchange({}, [&] { spread(bytes, 0); });
}

std::string Ranks::scatter(std::span<const std::string_view> parts) {
  if (rank() == 0 && parts.size() != size())
    flatnet::fail("scatter: there are {} parts for {} ranks", parts.size(), size());
  std::string own;
  exchange({}, [&] {
    for (std::size_t to = 1; rank() == 0 && to < size(); ++to) send(parts[to], to);
    own = rank() == 0 ? std::string(parts[0]) : receive(0);
  });
  return own;
}

std::vector<std::string> Ranks::gather(std::string_view part) {
  std::vector<std::string> parts;
  exchange({}, [&] {
    if (rank() > 0) return send(part, 0);
    parts.emplace_back(part);
    for (std::size_t from = 1; from < size(); ++from) parts.push_back(receive(from));
  });
  return parts;
}

Device Ranks::own(const Device& device) const {
  if (device.is_auto() || device.info().kind == DeviceKind::host) return device;
  std::vector<Device> alike = Device::all();
  std::erase_if(alike, [&](const Device& other) {
    return other.info().name != device.info().name || other.info().driver != device.info().driver;
  });
  return alike.size() > 1 ? alike[local_rank() % alike.size()] : device;
}

}  // namespace flatnet
