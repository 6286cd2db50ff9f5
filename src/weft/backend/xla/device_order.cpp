#include "weft/backend/xla/device_order.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "weft/backend/lowering.h"

namespace weft::xla {
namespace {

using Sizes = std::vector<int64_t>;

int64_t product(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

// Every way to write `size` as a product of one divisor of each of `room`.
std::vector<Sizes> factorings(int64_t size, std::span<const int64_t> room) {
  if (room.empty()) return size == 1 ? std::vector<Sizes>(1) : std::vector<Sizes>();
  std::vector<Sizes> found;
  for (int64_t factor = 1; factor <= room[0]; ++factor) {
    if (room[0] % factor != 0 || size % factor != 0) continue;
    for (Sizes& rest : factorings(size / factor, room.subspan(1))) {
      rest.insert(rest.begin(), factor);
      found.push_back(std::move(rest));
    }
  }
  return found;
}

// What a mesh axis takes of each physical one. The last physical axis, a chip's cores, is the
// fastest. Then, a part of a ring is slower than a whole one, and more rings carry more.
Sizes best_share(int64_t size, const Sizes& room) {
  const auto merit = [&](const Sizes& share) {
    int cut = 0;
    int used = 0;
    for (size_t axis = 0; axis < room.size(); ++axis) {
      used += share[axis] > 1 ? 1 : 0;
      cut += share[axis] > 1 && share[axis] < room[axis] ? 1 : 0;
    }
    return std::tuple(share.back(), -cut, used, -*std::max_element(share.begin(), share.end()));
  };
  const std::vector<Sizes> shares = factorings(size, room);
  return *std::max_element(shares.begin(), shares.end(),
                           [&](const Sizes& a, const Sizes& b) { return merit(a) < merit(b); });
}

// A device's index along a mesh axis. Two rows with no wrap-around are walked as one ring.
int64_t index_along(const Sizes& share, const Sizes& place, bool wants_ring) {
  if (wants_ring && share[0] == 2 && product(share) == 2 * share[1] * share.back()) {
    const int64_t chip = place[0] == 0 ? place[1] : 2 * share[1] - 1 - place[1];
    return chip * share.back() + place.back();
  }
  int64_t index = 0;
  for (size_t axis = 0; axis < share.size(); ++axis) index = index * share[axis] + place[axis];
  return index;
}

void order_slice(std::span<Device> devices, const Sizes& mesh) {
  constexpr int64_t kLargestTray = 8;
  const size_t rank = devices[0].coordinates.size();
  Sizes origin = devices[0].coordinates;
  Sizes room(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto [low, high] = std::ranges::minmax(
        devices, {}, [&](const Device& device) { return device.coordinates[axis]; });
    origin[axis] = low.coordinates[axis];
    room[axis] = high.coordinates[axis] - origin[axis] + 1;
  }
  if (rank < 3 || product(room) != std::ssize(devices)) return;
  const bool is_tray = product(room) <= kLargestTray * room.back();

  const std::vector<Sizes> shares = torus_shares(room, mesh);
  const auto number = [&](const Device& device) {
    Sizes rest = device.coordinates;
    for (size_t axis = 0; axis < rank; ++axis) rest[axis] -= origin[axis];
    int64_t total = 0;
    int64_t stride = 1;
    for (const Sizes& share : shares) {
      Sizes place(rank);
      for (size_t axis = 0; axis < rank; ++axis) {
        place[axis] = rest[axis] % share[axis];
        rest[axis] /= share[axis];
      }
      total += index_along(share, place, is_tray) * stride;
      stride *= product(share);
    }
    return total;
  };
  std::ranges::sort(devices, {}, number);
}

}  // namespace

std::vector<Sizes> torus_shares(Sizes room, const Sizes& mesh) {
  std::vector<Sizes> shares;
  for (auto size = mesh.rbegin(); size != mesh.rend(); ++size) {
    shares.push_back(best_share(*size, room));
    for (size_t axis = 0; axis < room.size(); ++axis) room[axis] /= shares.back()[axis];
  }
  return shares;
}

int64_t count_slices(const std::vector<Device>& devices) {
  std::set<int64_t> slices;
  for (const Device& device : devices) slices.insert(device.slice);
  return std::ssize(slices);
}

std::vector<Device> order_devices(std::vector<Device> devices, const std::vector<int64_t>& mesh) {
  std::ranges::sort(devices, {},
                    [](const Device& device) { return std::pair(device.slice, device.id); });
  const int64_t per_slice = product(mesh);
  for (int64_t first = 0; first + per_slice <= std::ssize(devices); first += per_slice) {
    const std::span<Device> slice = std::span(devices).subspan(first, per_slice);
    if (slice.front().slice == slice.back().slice) order_slice(slice, mesh);
  }
  return devices;
}

}  // namespace weft::xla
