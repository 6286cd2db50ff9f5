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
  return !completion->ending() &&
         (uncached(*completion) > 1 || completion->generated_tokens() == 0);
}

int64_t bytes_to_keep(const SchedulerOptions& options, const Runner& runner) {
  if (!options.caches_prefixes.value) return 0;
  if (!runner.is_recurrent()) return options.prefix_cache_bytes;
  log_warning("enable_prefix_caching has no effect: this model's recurrent state is not in pages");
  return 0;
}

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options, Runner& runner, Runner* draft)
    : runner_(runner),
      pool_(runner.cache_size(), bytes_to_keep(options, runner)),
      weights_version_(runner.weights().version()),
      interleaves_(options.interleaves_prefill),
      free_slots_(runner.cache().batch_slots) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
  if (options.speculation.method != SpeculationOptions::Method::kNone)
    speculation_.emplace(make_drafter(options, runner, draft), runner);
}

Scheduler::Completions Scheduler::step() {
  Completions ended;
  retire(ended);
  drop_stale_pages();
  admit();
  const bool prefills = !make_room(true).empty();
  std::vector<Completion*> decoding;
  if (!prefills || interleaves_) decoding = make_room(false);
  // Where the two would be separate programs anyway, each is timed by itself.
  if (!runner_.has_flat_steps()) run(std::exchange(decoding, {}), false);
  run(decoding, prefills);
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

// Until the next step has room for more prefill, and until no prompt that is under way will publish
// a page that this one could reuse.
bool Scheduler::should_wait(const Completion& next) const {
  const int64_t page_tokens = runner_.cache().page_tokens;
  int64_t backlog = 0;
  for (const std::unique_ptr<Completion>& one : running_) {
    if (!is_prefilling(one)) continue;
    backlog += uncached(*one);
    if (!pool_.shares_pages()) continue;
    const int64_t common = next.shareable(std::ssize(next.tokens()) - 1)
                               .in_common(one->shareable(std::ssize(one->tokens())));
    if (common / page_tokens > one->cached / page_tokens) return true;
  }
  return backlog >= runner_.longest_step(LogitsMode::kLastLogits);
}

void Scheduler::admit() {
  while (!waiting_.empty() && !free_slots_.empty() && !should_wait(*waiting_.front())) {
    Completion& next = *waiting_.front();
    const std::span tokens(next.tokens());
    const int64_t reused =
        next.is_scoring() ? 0 : pool_.reuse(next.pages, next.shareable(std::ssize(tokens) - 1));
    // Recomputing would round a recurrent state otherwise, so such a request never has to.
    const int64_t room = runner_.is_recurrent()
                             ? next.most_tokens()
                             : std::min(next.most_tokens(), std::ssize(tokens) + 1);
    if (!pool_.can_slide_to(next.pages, room) ||
        !pool_.grow(next.pages, room, reused + runner_.cache_size().step_tokens))
      return pool_.release(next.pages);
    // After a preemption it finds its own pages, which its client must not take for another's.
    if (std::exchange(next.cached, reused) == 0 && next.generated_tokens() == 0)
      next.note_reused(reused);
    counts_.reused_tokens += reused;
    next.batch_slot = free_slots_.back();
    free_slots_.pop_back();
    running_.push_back(std::move(waiting_.front()));
    waiting_.pop_front();
  }
}

bool Scheduler::grow(Completion& completion, int64_t tokens) {
  return pool_.grow(completion.pages, tokens, completion.cached + runner_.cache_size().step_tokens);
}

std::vector<Completion*> Scheduler::make_room(bool to_prefill) {
  std::vector<Completion*> batch;
  for (size_t i = 0; i < running_.size();) {
    Completion& one = *running_[i];
    if (is_prefilling(running_[i]) != to_prefill) {
      ++i;
    } else if (grow(one, std::ssize(one.tokens()))) {
      batch.push_back(&one);
      ++i;
    } else {
      preempt_newest();
    }
  }
  return batch;
}

// A draft takes only pages that are to spare.
void Scheduler::add_decoding(const std::vector<Completion*>& batch, Step& step) {
  if (speculation_ && !batch.empty()) speculation_->propose(batch);
  for (Completion* one : batch) {
    Draft& draft = one->draft;
    if (!grow(*one, std::ssize(one->tokens()) + draft.checked)) draft.checked = 0;
    std::span<const int32_t> tokens = std::span(one->tokens()).last(1);
    if (draft.checked > 0) {
      Tokens& all = step.drafts.emplace_back(1, tokens[0]);
      all.insert(all.end(), draft.tokens.begin(), draft.tokens.begin() + draft.checked);
      tokens = all;
    }
    step.rows.push_back({tokens,
                         one->cached,
                         one->pages.pages,
                         one->batch_slot,
                         {},
                         std::ssize(tokens),
                         one->argmax_vocab(),
                         one->pages.window_pages,
                         one->adapter(),
                         one->allowed()});
    step.decoded_tokens += std::ssize(tokens);
  }
}

// Only in a flat step does a chunk's length change no bit, so only there is one cut to fit.
void Scheduler::add_prefill(Step& step) {
  for (const std::unique_ptr<Completion>& one : running_) {
    const int64_t room = runner_.longest_step(LogitsMode::kLastLogits) - step.prompt_tokens;
    if (room <= 0) return;
    if (!is_prefilling(one)) continue;
    RowStep row =
        runner_.next_step(one->tokens(), one->tiles(), one->cached,
                          one->is_scoring() ? LogitsMode::kAllLogits : LogitsMode::kLastLogits);
    if (runner_.has_flat_steps() && row.pixels.empty())
      row.tokens = row.tokens.first(std::min(room, std::ssize(row.tokens)));
    const int64_t count = std::ssize(row.tokens);
    row.pages = one->pages.pages;
    row.window_pages = one->pages.window_pages;
    row.batch_slot = one->batch_slot;
    row.logits = count == uncached(*one) ? 1 : 0;
    if (one->is_scoring()) row.logits = count;
    row.argmax_vocab = one->argmax_vocab();
    row.adapter = one->adapter();
    row.allowed = one->allowed();
    step.owners.push_back(one.get());
    step.rows.push_back(row);
    step.prompt_tokens += count;
  }
}

void Scheduler::run(const std::vector<Completion*>& decoding, bool prefills) {
  const Stopwatch clock;
  Step step = {decoding};
  try {
    add_decoding(decoding, step);
    if (prefills) add_prefill(step);
    if (step.rows.empty()) return;
    runner_.step(step.rows, [&](size_t row, const Logits& logits) {
      advance(*step.owners[row], step.rows[row], logits);
    });
  } catch (const std::exception& error) {
    for (Completion* one : step.owners) {
      if (!one->ending()) one->end(Ending::kFailed, error.what());
    }
    return;
  }
  const double each =
      clock.seconds() / static_cast<double>(step.prompt_tokens + step.decoded_tokens);
  counts_.prompt_seconds += each * static_cast<double>(step.prompt_tokens);
  counts_.generating_seconds += each * static_cast<double>(step.decoded_tokens);
  ++counts_.steps;
}

// Each token is sampled as if there were no draft. The logits after a draft's token count only if
// that token is what was sampled, so a draft changes nothing but the time.
void Scheduler::advance(Completion& completion, const RowStep& row, const Logits& logits) {
  const Tokens& tokens = completion.tokens();
  const Draft& draft = completion.draft;
  const int64_t known = std::ssize(tokens);
  const int64_t generated = completion.generated_tokens();
  completion.cached += std::ssize(row.tokens) - row.logits;
  for (int64_t i = 0; i < row.logits && !completion.ending(); ++i) {
    if (completion.cached >= known) {
      if (tokens.back() != draft.tokens[completion.cached - known]) break;
      ++counts_.accepted_tokens;
    }
    completion.take(completion.cached++, logits.after(i));
  }
  counts_.drafted_tokens += draft.checked;
  if (draft.checked > 0) pool_.shrink(completion.pages, std::ssize(tokens));
  pool_.advance(completion.pages, completion.cached, completion.shareable(completion.cached));
  if (speculation_) speculation_->learn(completion, std::span(tokens).subspan(known));

  counts_.generated_tokens += completion.generated_tokens() - generated;
  if (generated > 0 || completion.generated_tokens() == 0) return;
  ++counts_.first_tokens;
  counts_.first_token_seconds += completion.age();
}

void Scheduler::release(Completion& completion) {
  pool_.release(completion.pages);
  if (speculation_) speculation_->release(completion);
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
  now.compiled_programs = runner_.compiled_programs();
  const CacheSize& size = runner_.cache_size();
  const PagePool::Usage global = pool_.global_usage();
  const PagePool::Usage window = pool_.window_usage();
  const PagePool::Usage& main = size.has_only_windows() ? window : global;
  now.pages_in_use = main.in_use;
  now.idle_pages = main.idle;
  now.window_pages_in_use = window.in_use;
  now.idle_window_pages = window.idle;
  now.bytes_in_use =
      global.in_use * size.global.page_bytes + window.in_use * size.window.page_bytes;
  return now;
}

}  // namespace weft
