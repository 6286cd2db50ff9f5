#include "weft/serve/metrics_page.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <optional>

#include "weft/backend/host.h"

namespace weft {
namespace {

// Unlike resident memory, it tells a leak from fragmentation. Only tcmalloc gives it.
std::optional<size_t> heap_bytes() {
  static auto* const property = reinterpret_cast<int (*)(const char*, size_t*)>(
      dlsym(RTLD_DEFAULT, "MallocExtension_GetNumericProperty"));
  size_t bytes = 0;
  if (property == nullptr || property("generic.current_allocated_bytes", &bytes) == 0) return {};
  return bytes;
}

}  // namespace

std::string metrics_page(const Engine& engine, const std::map<int, int64_t>& responses) {
  const EngineCounts counts = engine.counts();
  std::string page;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    page += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
  };
  const auto add = [&](std::string_view name, auto value, std::string_view help) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
    page += fmt::format("{} {}\n", name, value);
  };
  add("weft_requests_running", counts.running, "Completions that have a batch slot.");
  add("weft_requests_waiting", counts.waiting, "Completions in the queue.");
  const CacheSize& cache = engine.cache_size();
  add("weft_cache_pages", cache.main().pages, "Pages in the cache.");
  add("weft_cache_pages_in_use", counts.pages_in_use, "Pages that a completion holds.");
  add("weft_cache_pages_idle", counts.idle_pages, "Pages that are kept for their prefix.");
  add("weft_cache_window_pages", cache.window.pages, "Pages for layers with a sliding window.");
  add("weft_cache_window_pages_in_use", counts.window_pages_in_use,
      "Those that a completion holds.");
  add("weft_cache_window_pages_idle", counts.idle_window_pages,
      "Those that are kept for their prefix.");
  add("weft_cache_bytes", cache.bytes(), "Bytes of all pages, on each device.");
  add("weft_cache_bytes_in_use", counts.bytes_in_use, "Bytes of those that a completion holds.");
  add("weft_prompt_tokens_total", counts.prompt_tokens, "Prompt tokens of completions that ended.");
  add("weft_reused_tokens_total", counts.reused_tokens, "Tokens that the cache already had.");
  add("weft_generated_tokens_total", counts.generated_tokens, "Tokens generated.");
  add("weft_drafted_tokens_total", counts.drafted_tokens, "Draft tokens that the model checked.");
  add("weft_accepted_tokens_total", counts.accepted_tokens, "Draft tokens that it accepted.");
  add("weft_steps_total", counts.steps, "Steps of the model.");
  add("weft_compiled_programs", counts.compiled_programs, "One is kept for each shape of step.");
  add("weft_preemptions_total", counts.preemptions, "Times that a completion was preempted.");
  add("weft_prompt_seconds_total", counts.prompt_seconds, "Time spent in prefill.");
  add("weft_generating_seconds_total", counts.generating_seconds, "Time spent generating.");
  add("process_resident_memory_bytes", cpu::resident_memory(), "Resident memory.");
  if (const std::optional<size_t> bytes = heap_bytes())
    add("process_heap_bytes", *bytes, "Memory that is allocated on the heap, and not yet freed.");

  declare("weft_first_token_seconds", "summary", "Time from a request to its first token.");
  page += fmt::format("weft_first_token_seconds_sum {}\nweft_first_token_seconds_count {}\n",
                      counts.first_token_seconds, counts.first_tokens);
  declare("weft_completions_total", "counter", "Completions, by how they ended.");
  constexpr std::array kEndings = {"stop", "length", "cancelled", "failed"};
  for (size_t i = 0; i < kEndings.size(); ++i)
    page += fmt::format("weft_completions_total{{ending=\"{}\"}} {}\n", kEndings.at(i),
                        counts.endings.at(i));
  declare("weft_responses_total", "counter", "HTTP responses, by status.");
  for (const auto& [status, count] : responses)
    page += fmt::format("weft_responses_total{{status=\"{}\"}} {}\n", status, count);
  return page;
}

}  // namespace weft
