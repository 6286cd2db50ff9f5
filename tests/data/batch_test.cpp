#include "weft/data/batch.h"

#include <gmock/gmock.h>

#include <thread>

#include "support/errors.h"
#include "weft/data/prefetcher.h"

namespace weft::testing {
namespace {

TEST(Batches, TakeAFurtherFieldOfFloats) {
  Batch batch(2, 3);
  batch.add<float>("advantages")[4] = 0.5F;
  const Batch copy = batch;
  EXPECT_EQ(copy.field<float>("advantages"), (std::vector<float>{0, 0, 0, 0, 0.5F, 0}));
}

TEST(Batches, RefuseAFieldThatIsMissingRepeatedOrOfTheOtherType) {
  Batch batch(1, 2);
  EXPECT_THAT(error_of([&] { batch.field<float>("advantages"); }), mentions("no", "'advantages'"));
  EXPECT_THAT(error_of([&] { batch.field<float>(Batch::kInputs); }), mentions("inputs", "float32"));
  EXPECT_THAT(error_of([&] { batch.add<float>(Batch::kInputs); }), mentions("inputs", "already"));
}

class WatchedSource final : public BatchSource {
 public:
  std::optional<Batch> next(int64_t rows) override {
    asked_on = std::this_thread::get_id();
    return Batch(rows, 1);
  }
  DataPosition position() const override { return {}; }
  void seek(const DataPosition& /*position*/) override {}
  std::string fingerprint() const override { return ""; }

  std::thread::id asked_on;
};

TEST(Batches, AreReadOnlyWhenTakenIfThePrefetcherMayNotReadAhead) {
  WatchedSource source;
  Prefetcher prefetcher(source, false);
  prefetcher.request(3);
  EXPECT_EQ(source.asked_on, std::thread::id());
  EXPECT_EQ(prefetcher.take().batch.value().rows, 3);
  EXPECT_EQ(source.asked_on, std::this_thread::get_id());
}

}  // namespace
}  // namespace weft::testing
