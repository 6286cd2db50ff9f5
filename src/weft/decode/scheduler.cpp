#include "weft/decode/scheduler.h"

#include <algorithm>
#include <numeric>

#include "weft/base/log.h"

namespace weft {
namespace {

int64_t uncached(const Completion& completion) {
  return std::ssize(completion.tokens()) - completion.cached;
}

bool is_prefilling(const std::unique_ptr<Completion>& completion) {
  return uncached(*completion) > 1;
}

int64_t pages_to_keep(const SchedulerOptions& options, const Runner& runner) {
  if (!options.caches_prefixes.value) return 0;
  if (!runner.is_recurrent())
    return options.prefix_cache_bytes / std::max<int64_t>(1, runner.page_bytes());
  log_warning("enable_prefix_caching has no effect: this model's recurrent state is not in pages");
  return 0;
}

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options, Runner& runner)
    : runner_(runner),
      pool_(runner.cache().pages, runner.cache().page_tokens, pages_to_keep(options, runner)),
      weights_version_(runner.weights().version()),
      interleaves_(options.interleaves_prefill),
      free_slots_(runner.cache().batch_slots) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

Scheduler::Completions Scheduler::step() {
  Completions ended;
  retire(ended);
  drop_stale_pages();
  admit();
  const auto prefilling = std::ranges::find_if(running_, is_prefilling);
  const bool yields = interleaves_ && has_just_prefilled_ && running_.size() > 1;
  has_just_prefilled_ = prefilling != running_.end() && !yields;
  const Stopwatch clock;
  has_just_prefilled_ ? prefill(**prefilling) : decode_step();
  (has_just_prefilled_ ? counts_.prompt_seconds : counts_.generating_seconds) += clock.seconds();
  retire(ended);
  return ended;
}

void Scheduler::drop_stale_pages() {
  if (std::exchange(weights_version_, runner_.weights().version()) == runner_.weights().version())
    return;
  while (!running_.empty()) preempt_newest();
  pool_.forget_prefixes();
}

void Scheduler::preempt_newest() {
  release(*running_.back());
  waiting_.push_front(std::move(running_.back()));
  running_.pop_back();
  ++counts_.preemptions;
}

// One prompt is prefilled at a time, so that the next can reuse its pages.
void Scheduler::admit() {
  while (!waiting_.empty() && !free_slots_.empty() &&
         std::ranges::none_of(running_, is_prefilling)) {
    Completion& next = *waiting_.front();
    const std::span tokens(next.tokens());
    next.cached =
        next.is_scoring() ? 0 : pool_.reuse(next.pages, next.shareable(std::ssize(tokens) - 1));
    // Recomputing would round a recurrent state otherwise, so such a request never has to.
    const int64_t room = runner_.is_recurrent()
                             ? next.most_tokens()
                             : std::min(next.most_tokens(), std::ssize(tokens) + 1);
    if (!pool_.grow(next.pages, room)) return pool_.release(next.pages);
    if (next.generated_tokens() == 0) next.note_reused(next.cached);
    counts_.reused_tokens += next.cached;
    next.batch_slot = free_slots_.back();
    free_slots_.pop_back();
    running_.push_back(std::move(waiting_.front()));
    waiting_.pop_front();
  }
}

void Scheduler::prefill(Completion& completion) {
  run({&completion}, completion.is_scoring() ? LogitsMode::kAllLogits : LogitsMode::kLastLogits);
}

void Scheduler::decode_step() {
  std::vector<Completion*> batch;
  for (size_t i = 0; i < running_.size();) {
    Completion& one = *running_[i];
    if (pool_.grow(one.pages, std::ssize(one.tokens()))) {
      if (uncached(one) == 1) batch.push_back(&one);
      ++i;
    } else {
      preempt_newest();
    }
  }
  if (!batch.empty()) run(batch, LogitsMode::kLastLogits);
}

void Scheduler::run(const std::vector<Completion*>& batch, LogitsMode mode) {
  std::vector<RowStep> rows;
  for (const Completion* one : batch) {
    RowStep& row =
        rows.emplace_back(runner_.next_step(one->tokens(), one->tiles(), one->cached, mode));
    row.pages = one->pages.pages;
    row.batch_slot = one->batch_slot;
  }
  const int64_t count = std::ssize(rows[0].tokens);
  std::span<const float> logits;
  try {
    logits = runner_.run(rows, mode);
  } catch (const std::exception& error) {
    for (Completion* one : batch) one->end(Ending::kFailed, error.what());
    return;
  }
  const int64_t vocab = runner_.model().vocab;
  for (Completion* one : batch) {
    const int64_t generated = one->generated_tokens();
    one->cached += count;
    pool_.publish(one->pages, one->shareable(one->cached));
    for (int64_t left = mode == LogitsMode::kAllLogits ? count : 1; left > 0;
         --left, logits = logits.subspan(vocab)) {
      if (!one->ending()) one->take(one->cached - left, logits.first(vocab));
    }
    if (one->generated_tokens() == generated) continue;
    ++counts_.generated_tokens;
    if (generated > 0) continue;
    ++counts_.first_tokens;
    counts_.first_token_seconds += one->age();
  }
}

void Scheduler::release(Completion& completion) {
  pool_.release(completion.pages);
  if (completion.batch_slot >= 0) free_slots_.push_back(std::exchange(completion.batch_slot, -1));
}

void Scheduler::retire(Completions& ended) {
  for (auto* queue : {&running_, &waiting_}) {
    for (std::unique_ptr<Completion>& one : *queue) {
      if (!one->ending() && one->is_abandoned()) one->end(Ending::kCancelled);
      if (!one->ending()) continue;
      release(*one);
      ++counts_.endings.at(static_cast<size_t>(*one->ending()));
      counts_.prompt_tokens += one->generated_tokens() > 0 ? one->prompt_tokens() : one->cached;
      ended.push_back(std::move(one));
    }
    std::erase(*queue, nullptr);
  }
}

EngineCounts Scheduler::counts() const {
  EngineCounts now = counts_;
  now.running = std::ssize(running_);
  now.waiting = std::ssize(waiting_);
  now.pages_in_use = pool_.in_use();
  now.idle_pages = pool_.idle();
  return now;
}

}  // namespace weft
