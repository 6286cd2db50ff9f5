#pragma once

#include <unordered_map>

#include "weft/backend/profile.h"
#include "weft/base/stopwatch.h"

namespace weft::cpu {

struct Call;

// Times a device's kernel calls.
class Recorder {
 public:
  double now() const { return clock_.seconds(); }
  // For a call that has just ended.
  void note(const Call& call, double start);
  Profile take() { return std::move(profile_); }

 private:
  Stopwatch clock_;
  // With its result, since another program's call may come to lie at the same address.
  std::unordered_map<const Call*, std::pair<Tensor, int>> known_;
  Profile profile_;
};

}  // namespace weft::cpu
