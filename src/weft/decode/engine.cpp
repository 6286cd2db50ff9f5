#include "weft/decode/engine.h"

#include "weft/backend/host.h"

namespace weft {

Engine::Engine(const SchedulerOptions& options, Runner& runner, const Tokenizer& tokenizer,
               int64_t queue, Runner* draft, std::vector<Tokenizer> of_adapters)
    : runner_(runner),
      tokenizer_(tokenizer),
      of_adapters_(std::move(of_adapters)),
      capacity_(runner.cache().batch_slots + queue),
      scheduler_(options, runner, draft),
      thread_([this] { serve(); }) {
  cpu::release_threads();
}

Engine::~Engine() {
  {
    const std::lock_guard lock(mutex_);
    is_ending_ = true;
  }
  woken_.notify_one();
  thread_.join();
}

EngineCounts Engine::counts() const {
  const std::lock_guard lock(mutex_);
  EngineCounts now = counts_;
  now.waiting = unfinished_ - now.running;
  return now;
}

void Engine::check(const Request& request) const {
  if (request.adapter < 0 || request.adapter > runner_.adapters())
    fail("there is no adapter {}; the model has {}", request.adapter, runner_.adapters());
  if (request.prompt.empty()) fail("the prompt is empty, so there is nothing to continue");
  if (std::ssize(request.prompt) > max_length() - request.max_tokens) {
    throw TooLong(
        fmt::format("the prompt has {} tokens and the output may have {}, but the limit for both "
                    "together is {}; shorten one, or raise max_target_length",
                    request.prompt.size(), request.max_tokens, max_length()));
  }
  const auto require_known = [&](int32_t token) {
    if (token < 0 || token >= tokenizer_.size())
      fail("there is no token {}; the tokenizer has {}", token, tokenizer_.size());
  };
  for (const int32_t token : request.prompt) require_known(token);
  for (const auto& [token, bias] : request.sampling.bias) require_known(token);
}

std::shared_ptr<Mailbox> Engine::submit(std::vector<Request> requests, bool wants_each_token) {
  if (std::ssize(requests) > capacity_)
    fail("{} completions are more than the {} that can be under way or wait", requests.size(),
         capacity_);
  auto mailbox = std::make_shared<Mailbox>(requests.size());
  Scheduler::Completions fresh;
  for (Request& request : requests) {
    check(request);
    const bool has_own = request.adapter > 0 && !of_adapters_.empty();
    const Tokenizer& tokenizer = has_own ? of_adapters_.at(request.adapter - 1) : tokenizer_;
    fresh.push_back(std::make_unique<Completion>(std::move(request), tokenizer, mailbox,
                                                 fresh.size(), wants_each_token));
  }
  const std::lock_guard lock(mutex_);
  if (unfinished_ + std::ssize(fresh) > capacity_) throw Busy("the queue is full; try again soon");
  unfinished_ += std::ssize(fresh);
  std::ranges::move(fresh, std::back_inserter(arrived_));
  woken_.notify_one();
  return mailbox;
}

Progress Engine::complete(Request request, FunctionRef<void(const Progress&)> show) {
  const std::shared_ptr<Mailbox> mailbox = submit({std::move(request)}, true);
  Progress all;
  while (!all.ending) {
    Progress news = std::move(mailbox->collect(0.2)[0]);
    try {
      show(news);
    } catch (...) {
      mailbox->close();
      // The next request may need this one's room.
      while (!news.ending) news = std::move(mailbox->collect(1)[0]);
      throw;
    }
    all.append(std::move(news));
  }
  if (all.ending == Ending::kFailed) throw Error(all.failure);
  return all;
}

// A reader hears of the end only once the counts show it, and its room is free.
void Engine::serve() {
  constexpr std::chrono::milliseconds kHeartbeat(200);
  for (std::unique_lock lock(mutex_); !is_ending_;) {
    if (scheduler_.is_idle())
      woken_.wait_for(lock, kHeartbeat, [&] { return is_ending_ || !arrived_.empty(); });
    for (std::unique_ptr<Completion>& one : std::exchange(arrived_, {}))
      scheduler_.add(std::move(one));
    lock.unlock();
    try {
      if (scheduler_.is_idle()) runner_.keep_alive();
    } catch (const PeerLost&) {
      // Every later step fails too, and tells its requests.
    }
    const Scheduler::Completions ended = scheduler_.step();
    lock.lock();
    counts_ = scheduler_.counts();
    unfinished_ -= std::ssize(ended);
    for (const std::unique_ptr<Completion>& one : ended) one->deliver();
  }
}

}  // namespace weft
