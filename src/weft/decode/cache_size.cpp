#include "weft/decode/cache_size.h"

#include <algorithm>

#include "weft/base/arithmetic.h"
#include "weft/base/error.h"
#include "weft/decode/options.h"

namespace weft {
namespace {

class CacheSizer {
 public:
  CacheSizer(const CacheSize& size, const RunnerOptions& options, const CacheRoom& room)
      : size_(size),
        options_(options),
        room_(room),
        window_row_(size.window.page_bytes > 0 ? size.window_row() : 0),
        has_only_windows_(window_row_ > 0 && size.global.page_bytes == 0) {}

  CacheSize sized() {
    size_.max_length = options_.may_shorten ? affordable_length() : options_.max_length;
    const int64_t row = ceil_div(size_.max_length, size_.page_tokens);
    size_.global.pages = global_pages(row);
    size_.window.pages = window_row_ > 0 ? window_pages(std::min(row, window_row_)) : 0;
    if (std::max(size_.global.pages, size_.window.pages) > room_.pages) {
      fail("a cache has at most {} tokens; lower max_target_length or pagedattn_num_pages",
           room_.pages * size_.page_tokens);
    }
    int64_t longest = size_.global.pages;
    if (size_.window.pages < window_row_) longest = std::min(longest, size_.window.pages);
    if (is_shared()) longest = std::min(longest, own_pages(options_.most_request_pages));
    size_.max_length = std::min(size_.max_length, longest * size_.page_tokens);
    return size_;
  }

 private:
  bool is_shared() const { return options_.batch_slots > 1; }

  int64_t own_pages(int64_t asked) const {
    return std::max<int64_t>(
        1, ceil_div(checked_product(asked, options_.page_tokens), size_.page_tokens));
  }

  // The global pages that fit, if each of the first so many comes with a window page.
  int64_t fitting(int64_t with_window) const {
    const int64_t global = size_.global.page_bytes;
    const int64_t window = size_.window.page_bytes;
    const int64_t pairs = room_.bytes / std::max<int64_t>(1, global + window);
    if (pairs < with_window) return std::min(room_.pages, pairs);
    if (global == 0) return room_.pages;
    return std::min(room_.pages, (room_.bytes - with_window * window) / global);
  }

  // A length that nobody asked for must not run out of memory. Attention's working memory grows
  // with it too, and most of all where a step gathers its pages.
  int64_t affordable_length() const {
    constexpr int64_t kRows = 4;
    constexpr int64_t kShortest = 2048;
    constexpr int64_t kLongestGathered = 8192;
    const bool gathers_few = has_only_windows_ && !options_.pads_steps &&
                             window_row_ * size_.page_tokens <= kLongestGathered;
    const int64_t context = options_.max_length;
    return std::min(
        {context, room_.gathers && !gathers_few ? kLongestGathered : context,
         std::max(fitting(kRows * window_row_) * size_.page_tokens / kRows, kShortest)});
  }

  int64_t global_pages(int64_t row) const {
    const int64_t slots = options_.batch_slots;
    if (has_only_windows_) return std::clamp(room_.pages, row, row * slots);
    if (options_.pages && is_shared()) return own_pages(*options_.pages);
    return std::clamp(fitting(slots * window_row_), row, row * slots);
  }

  // A conversation leaves one at its prompt's end and one at its answer's, and may share a third.
  // Chats and offline generation cache prefixes without being asked.
  int64_t cached_windows() const {
    const Setting<bool>& caches = options_.caches_prefixes;
    if (caches.value) return 3 * options_.batch_slots;
    return caches.is_set ? 0 : 2;
  }

  // The windows of cached prefixes get only the memory that the rows leave.
  int64_t window_pages(int64_t row) const {
    if (options_.window_pages) {
      const int64_t asked = own_pages(*options_.window_pages);
      if (asked < row)
        fail(
            "pagedattn_window_pages={} is less than one request's window and prefill chunk; raise "
            "it to {}, or lower prefill_chunk_size",
            *options_.window_pages, ceil_div(row * size_.page_tokens, options_.page_tokens));
      return asked;
    }
    if (options_.pages && is_shared() && has_only_windows_) return own_pages(*options_.pages);
    const int64_t wanted = options_.batch_slots * row + cached_windows() * (size_.seen_pages() + 1);
    const int64_t left = (room_.bytes - size_.global.bytes()) / size_.window.page_bytes;
    return std::min(size_.global.pages, std::clamp(left, row, wanted));
  }

  CacheSize size_;
  const RunnerOptions& options_;
  const CacheRoom& room_;
  int64_t window_row_;  // 0 if no layer has window pages.
  bool has_only_windows_;
};

}  // namespace

int64_t CacheSize::first_needed(int64_t cached) const {
  return std::max<int64_t>(0, pattern.earliest(cached / page_tokens * page_tokens)) / page_tokens;
}

int64_t CacheSize::seen_pages() const {
  return ceil_div((pattern.window > 0 ? pattern.window : pattern.chunk) - 1, page_tokens);
}

int64_t CacheSize::window_row() const {
  return seen_pages() + ceil_div(page_tokens - 1 + step_tokens, page_tokens);
}

CacheSize sized_cache(const CacheSize& size, const RunnerOptions& options, const CacheRoom& room) {
  return CacheSizer(size, options, room).sized();
}

}  // namespace weft
