#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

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
  int64_t known = 0;    // So many of them hold a prefix that the pool knows of.
  uint64_t prefix = 0;  // The pool's number for that prefix.
};

// Allocates the pages of the KV cache, with prefix caching: a full page that nobody uses stays
// findable by the tokens up to its end, until it is the least recently used and is evicted.
class PagePool {
 public:
  // At most `most_idle` are kept for that. With 0, no page is ever shared.
  PagePool(int64_t pages, int64_t page_tokens, int64_t most_idle);

  bool shares_pages() const { return most_idle_ > 0; }
  int64_t in_use() const { return std::ssize(pages_) - available(); }
  int64_t idle() const { return std::ssize(idle_); }
  int64_t available() const { return std::ssize(free_) + idle(); }

  // Starts an empty list with the pages that hold the longest known prefix. Returns its length.
  int64_t reuse(PageList& list, const Prefix& prefix);
  // Gives the list room for so many tokens, or if there is too little, nothing.
  bool grow(PageList& list, int64_t tokens);
  // Rolls the list back to that room. The pages that it frees must not have been published.
  void shrink(PageList& list, int64_t tokens);
  // Notes that the list's pages now hold these tokens.
  void publish(PageList& list, const Prefix& prefix);
  void release(PageList& list);
  // Of the pages that nobody uses.
  void forget_prefixes() {
    while (idle() > 0) evict_oldest();
  }

 private:
  // The prefix before a page, and the page's own tokens. A first page also has the adapter and the
  // salt, which so go when it does. No hash, so no collision.
  using Contents = std::tuple<uint64_t, std::vector<int32_t>, int32_t, std::string>;
  struct Entry {
    int32_t page;
    uint64_t prefix;
  };
  struct Page {
    int64_t users = 0;
    std::optional<std::map<Contents, Entry>::iterator> entry;
    std::list<int32_t>::iterator among_idle;
  };

  Contents next_contents(const PageList& list, const Prefix& prefix) const;
  void evict_oldest();

  int64_t page_tokens_;
  int64_t most_idle_;
  std::vector<Page> pages_;
  std::vector<int32_t> free_;  // The last freed goes first, so that little memory is touched.
  std::list<int32_t> idle_;    // Oldest first.
  std::map<Contents, Entry> entries_;
  uint64_t prefixes_ = 0;
};

}  // namespace weft
