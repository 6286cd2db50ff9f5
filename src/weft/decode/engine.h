#pragma once

#include <thread>

#include "weft/base/error.h"
#include "weft/base/function_ref.h"
#include "weft/decode/scheduler.h"

namespace weft {

// There is no room for a request now. It may be sent again.
class Busy : public Error {
 public:
  using Error::Error;
};

// A prompt and its output would pass the longest row.
class TooLong : public Error {
 public:
  using Error::Error;
};

// Runs requests on a thread of its own. Any thread may call it.
class Engine {
 public:
  // At most `queue` requests wait for a batch slot. `draft` runs the draft model, if there is one.
  // The runner's adapters may each have a tokenizer, with the same ids and other stop tokens.
  Engine(const SchedulerOptions& options, Runner& runner, const Tokenizer& tokenizer, int64_t queue,
         Runner* draft = nullptr, std::vector<Tokenizer> of_adapters = {});
  // Drops what is unfinished.
  ~Engine();

  int64_t max_length() const { return runner_.max_length(); }
  const CacheOptions& cache() const { return runner_.cache(); }
  const CacheSize& cache_size() const { return runner_.cache_size(); }
  EngineCounts counts() const;

  // Takes all of them or none. Closing the mailbox cancels them.
  std::shared_ptr<Mailbox> submit(std::vector<Request> requests, bool wants_each_token);
  // Waits for the end, and shows each piece of progress on the way. Throws if the request fails.
  // If `show` throws, the request is cancelled.
  Progress complete(Request request, FunctionRef<void(const Progress&)> show);

 private:
  void check(const Request& request) const;
  void serve();

  Runner& runner_;
  const Tokenizer& tokenizer_;
  std::vector<Tokenizer> of_adapters_;
  int64_t capacity_;
  Scheduler scheduler_;

  mutable std::mutex mutex_;
  std::condition_variable woken_;
  Scheduler::Completions arrived_;
  int64_t unfinished_ = 0;
  EngineCounts counts_;
  bool is_ending_ = false;
  std::thread thread_;
};

}  // namespace weft
