#pragma once

#include <cstdint>

#include "weft/graph/attention_pattern.h"

namespace weft {

struct RunnerOptions;

// The KV cache's two pools. Layers with a sliding window or chunks have window pages, of which a
// sequence holds only its last few. It holds a global page for all of its tokens even if no layer
// reads those: they then take no memory, and only stand for its prefixes.
struct CacheSize {
  struct Pool {
    int64_t bytes() const { return pages * page_bytes; }

    int64_t pages = 0;
    int64_t page_bytes = 0;  // On each device.
  };

  bool has_only_windows() const { return window.pages > 0 && global.page_bytes == 0; }
  // The one that pagedattn_num_pages counts.
  const Pool& main() const { return has_only_windows() ? window : global; }
  int64_t bytes() const { return global.bytes() + window.bytes(); }
  // The first window page that a sequence still needs, once so many of its tokens are cached. That
  // is enough to go on from the end of its last full page, too.
  int64_t first_needed(int64_t cached) const;
  // The most pages from there to that end.
  int64_t seen_pages() const;
  // The most window pages that one sequence holds.
  int64_t window_row() const;

  int64_t page_tokens;
  Pool global;
  Pool window;
  AttentionPattern pattern;  // Of the layers with window pages.
  int64_t step_tokens = 1;   // The most that a step adds to a sequence.
  int64_t max_length = 0;    // Of a sequence.
};

struct CacheRoom {
  int64_t bytes;
  int64_t pages;         // That a program can count.
  bool gathers = false;  // A step copies the pages that it reads.
};

// Sets the numbers of pages and the length. Unless the options say otherwise, every batch slot can
// have a whole row, as far as memory allows.
CacheSize sized_cache(const CacheSize& size, const RunnerOptions& options, const CacheRoom& room);

}  // namespace weft
