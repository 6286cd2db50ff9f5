#include "weft/graph/collectives.h"
#include "support/tags.h"

#include "support/bench.h"
#include "support/errors.h"
#include "weft/graph/autodiff.h"

namespace weft::testing {
namespace {

// Three devices. Device d holds x[a = 2, b = 2] = 10 d + {1, 2, 3, 4}.
class Collectives : public ::testing::Test {
 protected:
  Collectives() {
    for (const float base : {0.0F, 10.0F, 20.0F})
      held_.push_back({base + 1, base + 2, base + 3, base + 4});
  }

  std::vector<Values> run(const Tensor& y) {
    const Program program({{"y", y}});
    Buffers buffers;
    backend_->allocate_missing(program, buffers);
    for (int device = 0; device < 3 && buffers.contains("x"); ++device)
      buffers.at("x")->assign(held_[device], device);
    backend_->run_once(program, buffers);
    return {buffers.at("y")->values<float>(0), buffers.at("y")->values<float>(1),
            buffers.at("y")->values<float>(2)};
  }

  std::unique_ptr<Backend> backend_ = test_backend({.devices = 3});
  std::vector<Values> held_;
  const DeviceGroup group_ = {1, {{3, 1}}};
  const Tensor x_ = input("x", {DType::kFloat32, {kA(2), kB(2)}});
};

SUITE_ON_XLA(Collectives);
SUITE_THREADED(Collectives);

TEST_F(Collectives, MoveWhatTheyShould) {
  EXPECT_EQ(run(all_reduce(x_, group_)), std::vector(3, Values{33, 36, 39, 42}));
  EXPECT_EQ(run(all_gather(x_, kB(5), group_)),
            std::vector(3, Values{1, 2, 11, 12, 21, 3, 4, 13, 14, 23}));
  EXPECT_THAT(run(reduce_scatter(x_, kB, group_)),
              ElementsAre(Values{33, 39}, Values{36, 42}, Values{0, 0}));
  EXPECT_THAT(run(split_among(x_, kA, group_)),
              ElementsAre(Values{1, 2}, Values{13, 14}, Values{0, 0}));
  EXPECT_THAT(run(permute(x_, 1, group_)), ElementsAre(held_[2], held_[0], held_[1]));
  EXPECT_THAT(run(all_to_all(x_, kB(6), kA, group_)),
              ElementsAre(Values{1, 2, 11, 12, 21, 22}, Values{3, 4, 13, 14, 23, 24}, Values(6)));
}

TEST_F(Collectives, HaveGradientsThatMatchFiniteDifferences) {
  const Tensor own_factor = to_float(device_index(group_)) + 1;
  for (const Tensor& y :
       {vary(all_reduce(x_, group_), group_), vary(all_gather(x_, kB(5), group_), group_),
        split_among(sin(all_gather(x_, kA(6), group_)), kB, group_), reduce_scatter(x_, kB, group_),
        permute(x_, 1, group_), all_to_all(x_, kB(6), kA, group_)}) {
    const Tensor loss = all_reduce(sum_all(sin(y * 0.3) * own_factor), group_);
    const std::vector<Values> gradients = run(value_and_gradients({loss}, {x_}).gradients[0]);
    for (int device = 0; device < 3; ++device) {
      for (int i = 0; i < 4; ++i) {
        constexpr float kStep = 1.0F / 64;
        held_[device][i] += kStep;
        const float above = run(loss)[0][0];
        held_[device][i] -= 2 * kStep;
        EXPECT_NEAR(gradients[device][i], (above - run(loss)[0][0]) / (2 * kStep), 1e-3);
        held_[device][i] += kStep;
      }
    }
  }
}

}  // namespace
}  // namespace weft::testing
