#include "weft/backend/cpu/device.h"

#include <cstring>

namespace weft::cpu {

int64_t Device::start(std::function<void()> communicate) {
  is_waiting_ = false;
  in_flight_.push_back(courier_.submit(std::move(communicate)));
  return ++started_;
}

void Device::finish(int64_t ticket) {
  is_waiting_ = true;
  while (started_ - std::ssize(in_flight_) < ticket) {
    std::future<void> oldest = std::move(in_flight_.front());
    in_flight_.pop_front();
    oldest.get();
  }
  is_waiting_ = in_flight_.empty();
}

void Device::drain() {
  for (; !in_flight_.empty(); in_flight_.pop_front()) in_flight_.front().wait();
}

void Device::swap(const DeviceGroup& group, std::byte* sent, int64_t stride, std::byte* received,
                  int64_t bytes) {
  const auto length = static_cast<size_t>(bytes);
  const int64_t own = group.index_of(number_);
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (int64_t distance = 1; distance < group.size(); ++distance) {
    const int64_t index = (own + distance) % group.size();
    sends.push_back({group.member(number_, index), {sent + index * stride, length}});
    receives.push_back({group.member(number_, index), {received + index * bytes, length}});
  }
  if (sent + own * stride != received + own * bytes)
    std::memcpy(received + own * bytes, sent + own * stride, length);
  links_.exchange(number_, sends, receives, is_waiting_);
}

void Device::shift(const DeviceGroup& group, int64_t places, std::byte* sent, std::byte* received,
                   int64_t bytes) {
  const auto length = static_cast<size_t>(bytes);
  const auto neighbour = [&](int64_t distance) {
    return group.member(
        number_, (group.index_of(number_) + distance % group.size() + group.size()) % group.size());
  };
  links_.exchange(number_, {{neighbour(places), {sent, length}}},
                  {{neighbour(-places), {received, length}}}, is_waiting_);
}

}  // namespace weft::cpu
