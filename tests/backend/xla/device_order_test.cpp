#include "weft/backend/xla/device_order.h"

#include <algorithm>
#include <random>
#include <set>

#include "support/errors.h"
#include "support/files.h"
#include "weft/backend/xla/machine.h"

namespace weft::testing {
namespace {

using Sizes = std::vector<int64_t>;
using xla::Device;

// `torus` is x, y, z and cores. The devices come in no order, and their ids leave gaps.
std::vector<Device> ordered(const Sizes& torus, const Sizes& mesh, int slices = 1) {
  std::vector<Device> devices;
  for (int slice = 0; slice < slices; ++slice) {
    for (int i = 0; i < torus[0] * torus[1] * torus[2] * torus[3]; ++i) {
      const int64_t chip = i / torus[3];
      devices.push_back({100000 * (slices - slice) + i,
                         "TPU",
                         slice,
                         {chip % torus[0], chip / torus[0] % torus[1], chip / torus[0] / torus[1],
                          i % torus[3]}});
    }
  }
  std::shuffle(devices.begin(), devices.end(), std::mt19937(1));
  return xla::order_devices(devices, mesh);
}

// How many places a group takes along each physical axis, largest first.
Sizes extent(const std::vector<Device>& devices, int64_t first, int64_t count, int64_t stride) {
  Sizes sizes;
  for (int axis = 0; axis < 4; ++axis) {
    std::set<int64_t> places;
    for (int64_t i = 0; i < count; ++i)
      places.insert(devices[first + i * stride].coordinates[axis]);
    sizes.push_back(*places.rbegin() - *places.begin() + 1);
  }
  std::sort(sizes.rbegin(), sizes.rend());
  return sizes;
}

TEST(DeviceOrder, GivesEachAxisWholeRings) {
  const std::vector<Device> devices = ordered({4, 8, 16, 1}, {8, 64});
  for (int64_t group = 0; group < 8; ++group)
    EXPECT_THAT(extent(devices, group * 64, 64, 1), ElementsAre(16, 4, 1, 1));
  for (int64_t group = 0; group < 64; ++group)
    EXPECT_THAT(extent(devices, group, 8, 64), ElementsAre(8, 1, 1, 1));
}

TEST(DeviceOrder, GivesTheLastAxisNeighboursWhereNoRingFits) {
  const std::vector<Device> devices = ordered({16, 16, 1, 1}, {64, 4});
  for (int64_t group = 0; group < 64; ++group)
    EXPECT_THAT(extent(devices, group * 4, 4, 1), ElementsAre(4, 1, 1, 1));
}

TEST(DeviceOrder, GivesTheLastAxisAChipsCores) {
  const std::vector<Device> devices = ordered({2, 2, 4, 2}, {16, 2});
  for (size_t i = 0; i < devices.size(); i += 2) EXPECT_EQ(devices[i].id + 1, devices[i + 1].id);
}

TEST(DeviceOrder, WalksATrayAsARing) {
  const std::vector<Device> devices = ordered({2, 4, 1, 1}, {1, 8});
  for (size_t i = 0; i < 8; ++i) {
    const Sizes& a = devices[i].coordinates;
    const Sizes& b = devices[(i + 1) % 8].coordinates;
    EXPECT_EQ(std::abs(a[0] - b[0]) + std::abs(a[1] - b[1]), 1) << i;
  }
}

TEST(DeviceOrder, PutsSlicesOutermostAndAlike) {
  const std::vector<Device> devices = ordered({4, 4, 1, 1}, {2, 8}, 3);
  EXPECT_EQ(xla::count_slices(devices), 3);
  for (int64_t i = 0; i < 48; ++i) {
    EXPECT_EQ(devices[i].slice, i / 16);
    EXPECT_EQ(devices[i].coordinates, devices[i % 16].coordinates);
  }
}

TEST(Machine, FindsTpusAndNotTheirLookAlikes) {
  const TempDir root;
  for (const auto& [slot, id] :
       {std::pair("0", "0x006f\n"), {"1", "0x006f\n"}, {"2", "0x0042\n"}}) {
    const std::string folder = std::string("sys/bus/pci/devices/") + slot;
    make_directories(root.path(folder));
    root.write(folder + "/vendor", "0x1ae0\n");
    root.write(folder + "/device", id);
  }
  make_directories(root.path("dev"));
  root.write("dev/nvidiactl", "");
  const Accelerators found = find_accelerators(root.path());
  EXPECT_EQ(found.tpus, 2);
  EXPECT_EQ(found.tpu_generation, "v6e");
  EXPECT_EQ(found.gpus, 0);
}

}  // namespace
}  // namespace weft::testing
