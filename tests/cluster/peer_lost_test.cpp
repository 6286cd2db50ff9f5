#include <gmock/gmock.h>

#include <future>

#include "support/bench.h"
#include "support/tags.h"
#include "weft/backend/devices.h"
#include "weft/base/error.h"
#include "weft/cluster/key_value_store.h"
#include "weft/cluster/tcp/network.h"
#include "weft/graph/collectives.h"

namespace weft::testing {
namespace {

// Two ranks of this process, joined on loopback.
class LostRank : public ::testing::Test {
 protected:
  LostRank() {
    const tcp::Socket listener = tcp::Socket::listen_at(tcp::Address::of("127.0.0.1", 0).at(0));
    std::vector<tcp::Socket> of_first(2);
    std::vector<tcp::Socket> of_second(2);
    of_second[0] = tcp::Socket::connect_to(listener.address(), 60);
    of_first[1] = listener.accept(60);
    first_ = std::make_unique<Processes>(tcp::make_network(0, std::move(of_first)),
                                         [this] { ++losses_; });
    second_ = std::make_unique<Processes>(tcp::make_network(1, std::move(of_second)));
  }

  static std::string loss_in(FunctionRef<void()> work) {
    try {
      work();
    } catch (const PeerLost& loss) {
      return loss.what();
    }
    return "no loss";
  }

  // On two devices a rank. Each step adds the number of devices three times, by all-reduces that
  // are in flight together.
  static void take_steps(Processes& processes, int steps, float& total) {
    const DeviceGroup all = {1, {{2 * processes.size(), 1}}};
    const Tensor x = input("x", {DType::kFloat32, {kA(50'000)}});
    const Tensor count = x * 0 + 1;
    const Program program({{"x", x + all_reduce(count, all) + all_reduce(count * 2, all) / 2 +
                                     all_reduce(count * 4, all) / 4}});
    const std::unique_ptr<Backend> backend = make_backend({}, {.cpu_devices = 2}, processes);
    Buffers buffers;
    backend->allocate_missing(program, buffers);
    const std::unique_ptr<Executable> executable = backend->compile(program);
    for (int step = 0; step < steps; ++step) {
      executable->run(buffers);
      total = buffers.at("x")->values<float>(1).back();
    }
  }

  std::atomic<int> losses_ = 0;
  std::unique_ptr<Processes> first_;
  std::unique_ptr<Processes> second_;
};

SUITE_THREADED(LostRank);

TEST_F(LostRank, TheSurvivorGoesOnAlone) {
  auto dying = std::async(std::launch::async, [&] {
    float own = 0;
    take_steps(*second_, 3, own);
    second_.reset();
  });
  float total = 0;
  EXPECT_THAT(loss_in([&] { take_steps(*first_, 100, total); }),
              ::testing::HasSubstr("rank 1 died or stalled"));
  dying.get();
  EXPECT_EQ(total, 3 * 3 * 4);
  EXPECT_EQ(losses_, 1);
  first_ = std::make_unique<Processes>();
  take_steps(*first_, 5, total);
  EXPECT_EQ(total, 5 * 3 * 2);
}

TEST_F(LostRank, AFailureReachesEveryThreadThatWaitsOrCallsLater) {
  const std::string expected = "on rank 1: its disk is full";
  KeyValueStore store(*first_);
  auto getter = std::async(std::launch::async, [&] { return store.get("absent", 3600); });
  auto reader = std::async(std::launch::async, [&] {
    return loss_in([&] { first_->gather_results(Channel::kData, [] { return ""; }); });
  });
  EXPECT_EQ(loss_in([&] { second_->guard([] { fail("its disk is full"); }); }), expected);
  EXPECT_EQ(reader.get(), expected);
  EXPECT_EQ(getter.get(), std::nullopt);
  EXPECT_EQ(loss_in([&] { first_->minimum(1); }), expected);
  EXPECT_EQ(loss_in([&] { first_->leave(); }), expected);
  EXPECT_EQ(losses_, 1);
}

}  // namespace
}  // namespace weft::testing
