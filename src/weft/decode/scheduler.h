#pragma once

#include <deque>

#include "weft/decode/completion.h"
#include "weft/decode/runner.h"

namespace weft {

struct EngineCounts {
  // Now.
  int64_t running = 0;
  int64_t waiting = 0;
  int64_t pages_in_use = 0;
  int64_t idle_pages = 0;
  // Since the start.
  int64_t prompt_tokens = 0;
  int64_t reused_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t preemptions = 0;
  std::array<int64_t, 4> endings = {};  // By Ending.
  double prompt_seconds = 0;
  double generating_seconds = 0;
  int64_t first_tokens = 0;
  double first_token_seconds = 0;
};

// Continuous batching: a step is a prefill chunk of one request, or a decode step of all the
// others. Requests start in order. When pages run out, the newest is preempted, and is recomputed
// later.
class Scheduler {
 public:
  using Completions = std::vector<std::unique_ptr<Completion>>;

  Scheduler(const SchedulerOptions& options, Runner& runner);

  void add(std::unique_ptr<Completion> completion) { waiting_.push_back(std::move(completion)); }
  bool is_idle() const { return running_.empty() && waiting_.empty(); }
  // Gives the requests that have ended.
  Completions step();
  EngineCounts counts() const;

 private:
  void drop_stale_pages();
  void preempt_newest();
  void admit();
  void prefill(Completion& completion);
  void decode_step();
  void run(const std::vector<Completion*>& batch, LogitsMode mode);
  void release(Completion& completion);
  void retire(Completions& ended);

  Runner& runner_;
  PagePool pool_;
  int64_t weights_version_;  // What the pages were computed with.
  bool interleaves_;
  bool has_just_prefilled_ = false;
  std::vector<int32_t> free_slots_;
  std::deque<std::unique_ptr<Completion>> running_;  // Oldest first.
  std::deque<std::unique_ptr<Completion>> waiting_;
  EngineCounts counts_;
};

}  // namespace weft
