#include "weft/backend/cpu/parallel.h"

#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <latch>
#include <limits>
#include <numeric>
#include <semaphore>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/tags.h"
#include "weft/backend/cpu/thread_pool.h"

namespace weft::testing {
namespace {

using TaskOrder = cpu::ThreadPool::Order;

void prepare_nothing(int /*worker*/, int /*threads*/) {}

SUITE_THREADED(ThreadPool);

TEST(ThreadPool, RunsEachTaskOnceAndNoTwoOnOneWorkerAtATime) {
  constexpr int kThreads = 5;
  cpu::ThreadPool pool(kThreads, prepare_nothing);
  for (int region = 0; region < 2000; ++region) {
    std::vector<int> runs(region % 23);
    std::vector<int> of_worker(kThreads);
    pool.run(std::ssize(runs), region % 2 == 0 ? TaskOrder::kOneQueue : TaskOrder::kStretches,
             [&](int64_t task, int worker) {
               ++runs.at(task);
               const int before = of_worker.at(worker);
               // Others join, and those that wait fall asleep.
               if (region % 199 == 0) std::this_thread::sleep_for(std::chrono::microseconds(500));
               of_worker[worker] = before + 1;
             });
    ASSERT_THAT(runs, ::testing::Each(1));
    ASSERT_EQ(std::reduce(of_worker.begin(), of_worker.end()), std::ssize(runs));
  }
}

TEST(ThreadPool, DoesNotWaitForWorkersThatHaveNoCore) {
  static std::counting_semaphore<> may_start(0);
  cpu::ThreadPool pool(3, [](int /*worker*/, int /*threads*/) { may_start.acquire(); });
  for (const TaskOrder order : {TaskOrder::kOneQueue, TaskOrder::kStretches}) {
    std::vector<int64_t> done;
    pool.run(7, order, [&](int64_t task, int /*worker*/) { done.push_back(task); });
    EXPECT_THAT(done, ::testing::ElementsAre(0, 1, 2, 3, 4, 5, 6));
  }
  may_start.release(2);
}

TEST(ThreadPool, WakesEachWorkerForAStretchOfItsOwnInTheOwnersFloatMode) {
  cpu::ThreadPool pool(3, prepare_nothing);
  const auto halved_least_floats = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    std::latch all(3);
    std::vector<int64_t> first_tasks(3, -1);
    std::vector<float> halves(3);
    pool.run(9, TaskOrder::kStretches, [&](int64_t task, int worker) {
      if (first_tasks[worker] >= 0) return;
      first_tasks[worker] = task;
      const volatile float least = std::numeric_limits<float>::min();
      halves[worker] = least / 2;
      all.arrive_and_wait();
    });
    EXPECT_THAT(first_tasks, ::testing::ElementsAre(0, 3, 6));
    return halves;
  };
  const std::vector<float> flushed = [&] {
    const cpu::FlushDenormals flush;
    return halved_least_floats();
  }();
  EXPECT_THAT(flushed, ::testing::Each(0.0F));
  EXPECT_THAT(halved_least_floats(), ::testing::Each(0x1p-127F));
}

TEST(ThreadPool, PassesAFailureOnAndKeepsWorking) {
  std::jthread([] {  // With a pool of its own.
    cpu::set_thread_count(3);
    const auto fail_once = [](int64_t task, int /*worker*/) {
      if (task == 5) throw std::range_error("five");
    };
    EXPECT_THROW(cpu::parallel_tasks(8, fail_once), std::range_error);
    std::atomic<int64_t> covered = 0;
    cpu::parallel_tasks(8, [&](int64_t /*task*/, int /*worker*/) {
      const std::thread::id outer = std::this_thread::get_id();
      cpu::parallel_ranges(10, 3, [&](int64_t begin, int64_t end) {
        EXPECT_EQ(std::this_thread::get_id(), outer);
        covered += end - begin;
      });
    });
    EXPECT_EQ(covered, 80);
  })
      .join();
}

}  // namespace
}  // namespace weft::testing
