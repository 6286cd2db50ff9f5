#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "weft/decode/cache_size.h"

namespace weft {

// A sequence's first tokens, with all else that decides who may share their pages.
struct Prefix {
  // Of the tokens whose pages the two could share.
  int64_t in_common(const Prefix& other) const;

  std::span<const int32_t> tokens;
  int32_t adapter = 0;
  std::string_view salt;
};

// A sequence's pages, in order.
struct PageList {
  std::vector<int32_t> pages;
  std::vector<int32_t> window_pages;  // From the same start.
  int64_t passed = 0;                 // So many of these have left the window, and are -1.
  int64_t known = 0;                  // So many pages hold a prefix that the pool knows of.
  uint64_t prefix = 0;                // The pool's number for that prefix.
  std::vector<int64_t> forks;         // The lengths near which later prompts are likely to part.
};

// Allocates the pages of the KV cache, with prefix caching: a full page that nobody uses stays
// findable by the tokens up to its end, until it is the least recently used and is evicted.
//
// A prefix can be reused only with the window pages before its end. Those are evicted by
// themselves, and first of all the ones that a window passed far from any fork.
class PagePool {
 public:
  struct Usage {
    int64_t in_use = 0;
    int64_t idle = 0;
  };

  // At most `most_idle_bytes` are kept for that. With less than a page, none is ever shared.
  PagePool(const CacheSize& size, int64_t most_idle_bytes);

  bool shares_pages() const { return shares_pages_; }
  Usage global_usage() const { return usage(kGlobal); }
  Usage window_usage() const { return usage(kWindow); }

  // Starts an empty list with the pages that hold the longest usable prefix. Returns its length.
  int64_t reuse(PageList& list, const Prefix& prefix);
  // Gives the list room for so many tokens, or if there is too little, nothing. Its window pages
  // need only reach to the end of its next step.
  bool grow(PageList& list, int64_t tokens, int64_t step_end);
  bool grow(PageList& list, int64_t tokens) { return grow(list, tokens, tokens); }
  // Whether there are the window pages for it to slide that far.
  bool can_slide_to(const PageList& list, int64_t tokens) const;
  // Rolls the list back to that room. The pages that it frees must not have been published.
  void shrink(PageList& list, int64_t tokens);
  // Notes that so many tokens are cached for good, and that they start with the prefix. Frees the
  // window pages that no later token sees.
  void advance(PageList& list, int64_t cached, const Prefix& prefix);
  void release(PageList& list);
  // Of the pages that nobody uses.
  void forget_prefixes();

 private:
  enum Kind { kGlobal, kWindow };

  // The prefix before a page, and the page's own tokens. A first page also has the adapter and the
  // salt, which so go when it does. No hash, so no collision.
  using Contents = std::tuple<uint64_t, std::vector<int32_t>, int32_t, std::string>;
  struct Entry {
    uint64_t prefix;
    std::array<int32_t, 2> pages = {-1, -1};  // By Kind. It lasts as long as its global page.
  };
  using Entries = std::map<Contents, Entry>;
  struct Page {
    int64_t users = 0;
    bool is_promising = false;  // A later prompt is likely to need it.
    std::optional<Entries::iterator> entry;
    std::list<int32_t>::iterator among_idle;
  };
  // The pages of one kind.
  struct Stock {
    explicit Stock(int64_t count);

    int64_t idle() const { return std::ssize(promising) + std::ssize(others); }
    int64_t available() const { return std::ssize(free) + idle(); }
    std::list<int32_t>& idle_like(const Page& page) {
      return page.is_promising ? promising : others;
    }
    void hold(int32_t number);
    void let_go(int32_t number, bool is_promising);
    // Takes it from its entry.
    void unlist(int32_t number);

    std::vector<Page> pages;
    std::vector<int32_t> free;  // The last freed goes first, so that little memory is touched.
    // The idle ones, oldest first.
    std::list<int32_t> promising;
    std::list<int32_t> others;
  };

  Usage usage(Kind kind) const;
  bool has_windows() const { return size_.window.pages > 0; }
  Contents contents_of(const Prefix& prefix, int64_t page, uint64_t before) const;
  void fill(Kind kind, std::vector<int32_t>& pages, int64_t count);
  void offer(Kind kind, int32_t number, Entries::iterator entry);
  bool is_before_a_fork(const PageList& list, int64_t page) const;
  void evict_oldest(Kind kind);
  void trim();

  CacheSize size_;
  int64_t most_idle_bytes_;
  bool shares_pages_;
  std::array<Stock, 2> stocks_;  // By Kind.
  Entries entries_;
  uint64_t prefixes_ = 0;
};

}  // namespace weft
