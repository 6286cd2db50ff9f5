#pragma once

#include <deque>

#include "weft/decode/completion.h"
#include "weft/decode/runner.h"
#include "weft/decode/speculation.h"

namespace weft {

struct EngineCounts {
  // Now.
  int64_t running = 0;
  int64_t waiting = 0;
  int64_t pages_in_use = 0;
  int64_t idle_pages = 0;
  int64_t window_pages_in_use = 0;
  int64_t idle_window_pages = 0;
  int64_t bytes_in_use = 0;  // By both kinds of page, on each device.
  // Since the start.
  int64_t prompt_tokens = 0;
  int64_t reused_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  int64_t steps = 0;
  int64_t compiled_programs = 0;
  int64_t preemptions = 0;
  std::array<int64_t, 4> endings = {};  // By Ending.
  // A step that does both is divided by its tokens.
  double prompt_seconds = 0;
  double generating_seconds = 0;
  int64_t first_tokens = 0;
  double first_token_seconds = 0;
};

// Continuous batching: a step has a chunk of the prompts that wait for prefill, or the next token
// of each other request with its draft, or both. Requests start in order. When pages run out, the
// newest is preempted, and is recomputed later.
class Scheduler {
 public:
  using Completions = std::vector<std::unique_ptr<Completion>>;

  Scheduler(const SchedulerOptions& options, Runner& runner, Runner* draft = nullptr);

  void add(std::unique_ptr<Completion> completion) { waiting_.push_back(std::move(completion)); }
  bool is_idle() const { return running_.empty() && waiting_.empty(); }
  // Gives the requests that have ended.
  Completions step();
  EngineCounts counts() const;

 private:
  struct Step {
    std::vector<Completion*> owners;  // Of the rows.
    std::vector<RowStep> rows;
    std::deque<Tokens> drafts;  // Each after its request's own token.
    int64_t prompt_tokens = 0;
    int64_t decoded_tokens = 0;
  };

  void drop_stale_pages();
  void preempt_newest();
  bool should_wait(const Completion& next) const;
  void admit();
  bool grow(Completion& completion, int64_t tokens);
  // For the requests that prefill, or for the others. Gives those that have it.
  std::vector<Completion*> make_room(bool to_prefill);
  void add_decoding(const std::vector<Completion*>& batch, Step& step);
  void add_prefill(Step& step);
  void run(const std::vector<Completion*>& decoding, bool prefills);
  void advance(Completion& completion, const RowStep& row, const Logits& logits);
  void release(Completion& completion);
  void retire(Completions& ended);

  Runner& runner_;
  PagePool pool_;
  int64_t weights_version_;  // What the pages were computed with.
  bool interleaves_;
  std::optional<Speculation> speculation_;
  std::vector<int32_t> free_slots_;
  std::deque<std::unique_ptr<Completion>> running_;  // Oldest first.
  std::deque<std::unique_ptr<Completion>> waiting_;
  EngineCounts counts_;
};

}  // namespace weft
