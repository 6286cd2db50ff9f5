#include "weft/plan/ranking.h"

#include <random>

#include "support/errors.h"
#include "weft/plan/search.h"

namespace weft::plan {
namespace {

using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;

// A layout's made-up figures. Its interval is 10% wide, or 32% with an unmeasured trait, which is
// an extra uncertainty of 20%. The resolution is 5%.
struct MadeUp {
  std::string name;
  double speed;
  int64_t percent_full = 50;
  int complexity = 1;
  Strings unmeasured;
  std::string mesh;  // Its own, if this is empty.
  std::string axes;  // Likewise.
  int64_t host_percent_full = 0;
};

Candidate made_up(const MadeUp& figures) {
  Candidate one = {.arguments = {figures.name}};
  one.run.tokens = 100;
  one.run.mesh = figures.mesh.empty() ? figures.name : figures.mesh;
  one.kind.parts = split(figures.axes.empty() ? one.run.mesh : figures.axes, ' ');
  one.kind.complexity = figures.complexity;
  Estimate& estimate = one.estimate;
  estimate.tokens_per_second = figures.speed;
  estimate.seconds = 100 / figures.speed;
  const double width = contains(figures.unmeasured, kPipelineParallel) ? 1.32 : 1.1;
  estimate.interval = {estimate.seconds / width, estimate.seconds * width, 0.05,
                       figures.unmeasured};
  estimate.capacity = estimate.host_capacity = 100;
  estimate.memory[Use::kWeights] = figures.percent_full;
  estimate.memory[Use::kHost] = figures.host_percent_full;
  return one;
}

std::vector<Candidate> all_made_up(const std::vector<MadeUp>& layouts) {
  std::vector<Candidate> all;
  for (const MadeUp& figures : layouts) all.push_back(made_up(figures));
  return all;
}

std::vector<Candidate> ranking_of(const std::vector<MadeUp>& layouts, double margin = 0.1) {
  return ranked(all_made_up(layouts), margin);
}

std::string names_in(const std::vector<Candidate>& layouts) {
  Strings names;
  for (const Candidate& one : layouts) names.push_back(one.arguments[0]);
  return join(names, " ");
}

const Strings kPiped = {kPipelineParallel};

TEST(Ranking, SpeedDecidesOnlyBeyondTheResolution) {
  const auto close = ranking_of({{"complex", 104, 50, 3}, {"simple", 100}});
  EXPECT_EQ(names_in(close), "simple complex");
  EXPECT_TRUE(are_tied(close[0], close[1]));
  EXPECT_EQ(why_behind(close[1], close[0]),
            "4.0% faster by the estimate, which is a tie; the first is simpler");
  const auto apart = ranking_of({{"complex", 106, 50, 3}, {"simple", 100}});
  EXPECT_EQ(names_in(apart), "complex simple");
  EXPECT_FALSE(are_tied(apart[0], apart[1]));
}

TEST(Ranking, TiesGoToTheMeasuredThenTheSimplerThenTheRoomier) {
  EXPECT_EQ(names_in(ranking_of({{"unmeasured", 104, 10, 1, {kOffloading}},
                                 {"complex", 103, 20, 3},
                                 {"full", 102, 80, 2},
                                 {"roomy", 100, 70, 2}})),
            "roomy full complex unmeasured");
}

TEST(Ranking, OnOneMeshMoreWorkLosesDespiteItsMemory) {
  EXPECT_EQ(names_in(ranking_of({{"kept", 100, 80, 1, {}, "fsdp"},
                                 {"alike", 99.5, 60, 1, {}, "fsdp"},
                                 {"recomputed", 96, 30, 1, {}, "fsdp", "fsdp offload"}})),
            "alike kept recomputed");
}

TEST(Ranking, AChainOfTiesDoesNotCarryASlowLayoutToTheTop) {
  const auto chain =
      ranking_of({{"a", 108, 50, 4}, {"b", 104, 50, 3}, {"c", 100, 50, 2}, {"d", 96, 50, 1}});
  EXPECT_EQ(names_in(chain), "b a c d");
  EXPECT_THAT(why_behind(chain[2], chain[0]), HasSubstr("nearer to the fastest"));
}

TEST(Ranking, AnUnmeasuredKindMustLeadByMoreThanItsExtraUncertainty) {
  const auto near = ranking_of({{"piped", 115, 50, 1, kPiped}, {"plain", 100, 50, 3}});
  EXPECT_EQ(names_in(near), "plain piped");
  EXPECT_THAT(unmeasured_note(near[1], false), HasSubstr("as if it were 20% slower"));
  const auto far = ranking_of({{"piped", 130, 50, 3, kPiped}, {"plain", 100}});
  EXPECT_EQ(names_in(far), "piped plain");
  EXPECT_THAT(unmeasured_note(far[0], true),
              ::testing::AllOf(HasSubstr(kPipelineParallel), HasSubstr("30% ahead"),
                               HasSubstr("uncertainty of 20%")));
}

TEST(Ranking, WhatNoLayoutThatFitsAvoidsCountsAgainstNone) {
  const auto all = ranking_of(
      {{"fast", 110, 50, 3, kPiped}, {"slow", 100, 50, 1, kPiped}, {"too-large", 120, 150}});
  EXPECT_EQ(names_in(all), "fast slow too-large");
  EXPECT_EQ(unmeasured_note(all[0], true), "");
}

TEST(Ranking, KeepsTheMarginOnTheDeviceAndOnTheHost) {
  const std::vector<MadeUp> layouts = {{"huge", 500, 120},
                                       {"over", 400, 101},
                                       {"device", 300, 91},
                                       {.name = "host", .speed = 200, .host_percent_full = 95},
                                       {"safe", 100, 90}};
  EXPECT_EQ(names_in(ranking_of(layouts)), "safe device host over huge");
  EXPECT_EQ(names_in(ranking_of(layouts, 0)), "device host safe over huge");
}

TEST(Ranking, IgnoresTheGivenOrderAndNeverPutsAClearlySlowerLayoutFirst) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<MadeUp> layouts;
    for (int index = 0; index < 20; ++index) {
      layouts.push_back({std::to_string(index), 100.0 + below(40), 40 + 10 * below(5), below(3),
                         below(4) == 0 ? kPiped : Strings(), std::to_string(below(8))});
    }
    const std::vector<Candidate> order = ranking_of(layouts);
    std::ranges::shuffle(layouts, random);
    ASSERT_EQ(names_in(ranking_of(layouts)), names_in(order));
    for (size_t late = 1; late < order.size(); ++late) {
      for (size_t early = 0; early < late; ++early)
        ASSERT_LE(order[late].sure_speed(), order[early].sure_speed() * 1.05);
      ASSERT_TRUE(!are_tied(order[late], order[0]) || are_tied(order[late - 1], order[0]));
    }
  }
}

TEST(Shortlists, ShowOtherKindsBeforeTwinsAndTheFastestEstimateAlways) {
  const auto all = all_made_up({{"fsdp", 100},
                                {"data-2", 99, 51, 2, {}, "", "data"},
                                {"data-4", 99, 52, 2, {}, "", "fsdp data"},
                                {"tensor", 90, 50, 3},
                                {"hopeless", 40, 50, 3},
                                {"piped", 106, 50, 3, kPiped}});
  EXPECT_EQ(names_in(shortlist_of(all, {.count = 2}).layouts), "fsdp piped");
  EXPECT_EQ(names_in(shortlist_of(all, {.count = 4}).layouts), "fsdp data-2 tensor piped");
  EXPECT_EQ(names_in(shortlist_of(all, {.count = 5}).layouts), "fsdp data-2 data-4 tensor piped");
}

TEST(Shortlists, OfferALayoutInsideTheMarginOnlyIfNothingElseFits) {
  const Shortlist mixed = shortlist_of(all_made_up({{"tight", 120, 95}, {"safe", 100}}), {});
  EXPECT_EQ(names_in(mixed.layouts), "safe");
  ASSERT_TRUE(mixed.faster_inside_margin);
  EXPECT_THAT(mixed.faster_inside_margin->arguments, ElementsAre("tight"));
  EXPECT_FALSE(
      shortlist_of(all_made_up({{"tight", 103, 95}, {"safe", 100}}), {}).faster_inside_margin);
  const Shortlist tight = shortlist_of(all_made_up({{"tight", 100, 95}, {"over", 120, 101}}), {});
  EXPECT_EQ(names_in(tight.layouts), "tight");
  EXPECT_EQ(tight.layouts[0].standing.room, Room::kInsideMargin);
}

TEST(Shortlists, RefineOnlyWhatTheyShowAndReplaceWhatThenLacksRoom) {
  std::vector<Candidate> all;
  for (int index = 0; index < 20; ++index) {
    all.push_back(made_up({std::to_string(index), 100 * std::pow(0.9, index)}));
    all.back().is_rough = true;
  }
  int refined = 0;
  const auto refine = [&](const std::vector<Candidate*>& rough) {
    for (Candidate* one : rough) {
      ++refined;
      one->is_rough = false;
      if (one->arguments[0] == "0") one->estimate.memory[Use::kWeights] = 150;
    }
  };
  EXPECT_EQ(names_in(shortlist_of(all, {.refine = refine}).layouts), "1 2 3 4 5");
  EXPECT_EQ(refined, 6);
}

TEST(Shortlists, TakeTheCompilersWordOverTheMargin) {
  const auto all = all_made_up({{.name = "host", .speed = 200, .host_percent_full = 95},
                                {"tight", 130, 95},
                                {"safe", 115, 85},
                                {"small", 100, 60}});
  Strings compiled;
  const auto verified = [&](int64_t more) {
    compiled.clear();
    const auto compile = [&](const Candidate& one) {
      compiled.push_back(one.arguments[0]);
      return CompiledLayout{one.estimate.memory.on_device() + more, 100};
    };
    return shortlist_of(all, {.compile = compile}).layouts;
  };
  EXPECT_EQ(names_in(verified(0)), "tight safe small");
  EXPECT_THAT(compiled, ElementsAre("tight"));
  EXPECT_EQ(verified(4)[0].verified_bytes, 89);
  EXPECT_EQ(names_in(verified(20)), "small");
  EXPECT_THAT(compiled, ElementsAre("tight", "safe", "small"));
  EXPECT_THAT(error_of([&] { verified(60); }), HasSubstr("fits none"));
}

TEST(Shortlists, DoNotClearALayoutThatFitsOnlyInASlowerForm) {
  std::vector<Candidate> all = all_made_up({{"tight", 130, 95}, {"safe", 100, 85}});
  all[0].run.layers = LayerSchedule::kUnrolled;
  const auto in_a_loop = [](const Candidate&) { return CompiledLayout{80, 100}; };
  EXPECT_EQ(names_in(shortlist_of(all, {.compile = in_a_loop}).layouts), "safe");
}

}  // namespace
}  // namespace weft::plan
