#include "weft/backend/cpu/placement.h"

#include <gmock/gmock.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <latch>

#include "support/files.h"
#include "support/tags.h"
#include "weft/backend/cpu/local_devices.h"
#include "weft/backend/cpu/parallel.h"
#include "weft/cluster/machine_share.h"

namespace weft::testing {
namespace {

using NodeNumbers = std::vector<std::vector<int>>;

// Two sockets, whose second hardware threads are numbered after all the first.
NodeNumbers nodes_given(const std::set<int>& cores, int devices, int threads_each) {
  const std::vector<cpu::MemoryNode> nodes = {{0, {0, 1, 4, 5}}, {2, {2, 3, 6, 7}}};
  NodeNumbers numbers;
  for (const cpu::Placement& placement : cpu::place_devices(nodes, cores, devices, threads_each)) {
    numbers.emplace_back();
    for (const cpu::MemoryNode& node : placement.node_of_thread) {
      numbers.back().push_back(node.number);
      EXPECT_THAT(node.cores, ::testing::IsSubsetOf(cores));
    }
  }
  return numbers;
}

std::set<int> cores_of_this_thread() { return find_machine_share(Processes::alone()).cores; }

SUITE_THREADED(Placement);

TEST(Placement, ReadsTheKernelsLists) {
  const TempDir root;
  EXPECT_TRUE(cpu::memory_nodes(root.path()).empty());
  root.write("sys/devices/system/node/has_cpu", "0,2\n");
  root.write("sys/devices/system/node/node0/cpulist", "0-1,4-5\n");
  root.write("sys/devices/system/node/node2/cpulist", "2,6\n");
  EXPECT_THAT(cpu::memory_nodes(root.path()),
              ::testing::ElementsAre(::testing::FieldsAre(0, std::set{0, 1, 4, 5}),
                                     ::testing::FieldsAre(2, std::set{2, 6})));
}

TEST(Placement, KeepsADeviceOnAsFewNodesAsItCan) {
  const std::set all = {0, 1, 2, 3, 4, 5, 6, 7};
  EXPECT_EQ(nodes_given(all, 2, 4), NodeNumbers({{0, 0, 0, 0}, {2, 2, 2, 2}}));
  EXPECT_EQ(nodes_given(all, 4, 2), NodeNumbers({{0, 0}, {0, 0}, {2, 2}, {2, 2}}));
  EXPECT_EQ(nodes_given(all, 1, 6), NodeNumbers({{0, 0, 0, 2, 2, 2}}));
  EXPECT_EQ(nodes_given({1, 2, 3}, 3, 1), NodeNumbers({{0}, {2}, {2}}));
  EXPECT_EQ(nodes_given({1, 2}, 4, 1), NodeNumbers({{0}, {0}, {2}, {2}}));
}

TEST(Placement, LeavesOneNodeOrASmallJobToTheKernel) {
  EXPECT_EQ(nodes_given({2, 3, 6, 7}, 2, 2), NodeNumbers(2));
  EXPECT_EQ(nodes_given({0, 1, 2, 3, 4, 5, 6, 7}, 1, 4), NodeNumbers(1));
}

TEST(Placement, BindsEachThreadAndTheWorkspace) {
  const std::set<int> cores = cores_of_this_thread();
  const std::vector<cpu::MemoryNode> real = cpu::memory_nodes();
  if (cores.size() < 2 || real.empty() || syscall(SYS_get_mempolicy, 0, 0, 0, 0, 0) != 0)
    GTEST_SKIP() << "needs two cores, and the right to place memory";
  const std::vector<std::set<int>> wanted = {{*cores.rbegin()}, {*cores.begin()}};
  std::vector<std::set<int>> seen(2);
  int policy = MPOL_DEFAULT;
  std::thread([&] {  // With a pool of its own.
    cpu::LocalDevices devices(Processes::alone(), 1, 2);
    devices.placement(0) = {{{real[0].number, wanted[0]}, {real[0].number, wanted[1]}}};
    devices.run(4096, [&](int /*index*/, cpu::Device& /*device*/, std::byte* workspace) {
      std::latch both(2);  // Or one thread might take both ranges.
      cpu::parallel_ranges(2, 1, [&](int64_t thread, int64_t /*end*/) {
        both.arrive_and_wait();
        seen[thread] = cores_of_this_thread();
      });
      syscall(SYS_get_mempolicy, &policy, 0, 0, workspace, MPOL_F_ADDR);
    });
    EXPECT_EQ(cores_of_this_thread(), cores);
    cpu::release_threads();
  })
      .join();
  EXPECT_EQ(seen, wanted);
  EXPECT_EQ(policy, MPOL_PREFERRED);
}

}  // namespace
}  // namespace weft::testing
