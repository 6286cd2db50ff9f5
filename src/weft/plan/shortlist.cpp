#include "weft/plan/search.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/log.h"

namespace weft::plan {
namespace {

// So many are refined even if fewer are shown, so that the winner does not depend on the count.
constexpr int64_t kLeastRefined = 5;
constexpr int kRefiningRounds = 4;
constexpr int kClearingAttempts = 2;
constexpr int kVerifyingAttempts = 5;

// XLA may not find its temporaries one piece of a pool that is fuller.
constexpr double kFullestCleared = 0.975;

class Shortlister {
 public:
  Shortlister(std::vector<Candidate> tried, const ShortlistOptions& options)
      : pool_(std::move(tried)), options_(options) {}

  Shortlist run() {
    std::vector<Candidate> layouts = leaders();
    if (!options_.compile || layouts[0].standing.room == Room::kNone) {
      const Candidate* rival = rival_of(layouts[0]);
      return {std::move(layouts), rival != nullptr ? std::optional(*rival) : std::nullopt};
    }
    for (int attempt = 0; attempt < kClearingAttempts; ++attempt) {
      Candidate* rival = rival_of(layouts[0]);
      if (rival == nullptr) break;
      if (rival->is_rough) options_.refine({rival});
      if (rival->estimate.fits() && verify(*rival, kFullestCleared)) break;
    }
    for (int attempt = 0; !pool_.empty(); ++attempt) {
      layouts = leaders();
      if (layouts[0].verified_bytes > 0) return {std::move(layouts)};
      if (layouts[0].standing.room == Room::kNone || attempt == kVerifyingAttempts) break;
      verify(*std::ranges::find(pool_, layouts[0].arguments, &Candidate::arguments), 1);
    }
    fail(
        "the compiler fits none of the best layouts; plan again with a larger --memory-margin, or "
        "a larger slice");
  }

 private:
  // Each is simulated as it would run.
  std::vector<Candidate> leaders() {
    for (int round = 0; round < kRefiningRounds; ++round) {
      if (!refine_leaders()) break;
    }
    std::vector<Candidate> exact = pool_;
    std::erase_if(exact, [](const Candidate& one) { return one.is_rough; });
    exact = ranked(std::move(exact), options_.margin);
    std::vector<Candidate> chosen;
    for (const size_t place : varied_places(exact, options_.count)) chosen.push_back(exact[place]);
    return chosen;
  }

  // Whether one of them lost room, so that others may take its place.
  bool refine_leaders() {
    pool_ = ranked(std::move(pool_), options_.margin);
    std::vector<Candidate*> rough;
    for (const size_t place : varied_places(pool_, std::max(kLeastRefined, options_.count))) {
      if (pool_[place].is_rough) rough.push_back(&pool_[place]);
    }
    const Room room = pool_[0].standing.room;
    if (!rough.empty()) options_.refine(rough);
    return std::ranges::any_of(
        rough, [&](const Candidate* one) { return room_of(*one, options_.margin) > room; });
  }

  // The winner if devices kept no margin, provided that it is clearly ahead of `first`.
  Candidate* rival_of(const Candidate& first) {
    if (first.standing.room != Room::kToSpare) return nullptr;
    std::vector<Candidate> cleared;
    for (Candidate one : pool_) {
      if (!one.estimate.fits()) continue;
      one.verified_bytes = 1;
      cleared.push_back(std::move(one));
    }
    cleared = ranked(std::move(cleared), options_.margin);
    const auto same = std::ranges::find(cleared, first.arguments, &Candidate::arguments);
    if (same == cleared.end() || are_tied(cleared[0], *same)) return nullptr;
    Candidate& rival = *std::ranges::find(pool_, cleared[0].arguments, &Candidate::arguments);
    return room_of(rival, options_.margin) == Room::kInsideMargin ? &rival : nullptr;
  }

  // If it does not fit as it was simulated, it goes, with every layout that is as large.
  bool verify(Candidate& candidate, double fullest) {
    const auto [peak, available, layers] = options_.compile(candidate);
    const bool falls_back = layers == LayerSchedule::kLoop && candidate.run.layers != layers;
    if (!falls_back && static_cast<double>(peak) <= fullest * static_cast<double>(available)) {
      candidate.verified_bytes = peak;
      return true;
    }
    if (falls_back) {
      log_warning("the compiler fits that only with its layers in a plain loop, if at all");
    } else {
      log_warning("the compiler needs {} for that, of {}", format_bytes(peak),
                  format_bytes(available));
    }
    const int64_t too_large = candidate.estimate.memory.on_device();
    std::erase_if(pool_, [&](const Candidate& one) {
      return one.verified_bytes == 0 && one.estimate.memory.on_device() >= too_large;
    });
    return false;
  }

  std::vector<Candidate> pool_;
  const ShortlistOptions& options_;
};

}  // namespace

Shortlist shortlist_of(std::vector<Candidate> tried, const ShortlistOptions& options) {
  return Shortlister(std::move(tried), options).run();
}

}  // namespace weft::plan
