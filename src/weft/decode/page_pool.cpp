#include "weft/decode/page_pool.h"

#include <algorithm>
#include <numeric>

#include "weft/base/arithmetic.h"

namespace weft {

int64_t Prefix::in_common(const Prefix& other) const {
  if (adapter != other.adapter || salt != other.salt) return 0;
  return std::ranges::mismatch(tokens, other.tokens).in1 - tokens.begin();
}

PagePool::PagePool(int64_t pages, int64_t page_tokens, int64_t most_idle)
    : page_tokens_(page_tokens), most_idle_(most_idle), pages_(pages), free_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

PagePool::Contents PagePool::next_contents(const PageList& list, const Prefix& prefix) const {
  const auto first = prefix.tokens.begin() + list.known * page_tokens_;
  return {list.prefix,
          {first, first + page_tokens_},
          prefix.adapter,
          std::string(list.known == 0 ? prefix.salt : "")};
}

int64_t PagePool::reuse(PageList& list, const Prefix& prefix) {
  for (; list.known < std::ssize(prefix.tokens) / page_tokens_; ++list.known) {
    const auto found = entries_.find(next_contents(list, prefix));
    if (found == entries_.end()) break;
    Page& page = pages_[found->second.page];
    if (page.users++ == 0) idle_.erase(page.among_idle);
    list.pages.push_back(found->second.page);
    list.prefix = found->second.prefix;
  }
  return list.known * page_tokens_;
}

bool PagePool::grow(PageList& list, int64_t tokens) {
  const int64_t wanted = ceil_div(tokens, page_tokens_);
  if (wanted - std::ssize(list.pages) > available()) return false;
  while (std::ssize(list.pages) < wanted) {
    if (free_.empty()) evict_oldest();
    pages_[list.pages.emplace_back(free_.back())].users = 1;
    free_.pop_back();
  }
  return true;
}

void PagePool::shrink(PageList& list, int64_t tokens) {
  while (std::ssize(list.pages) > ceil_div(tokens, page_tokens_)) {
    pages_[free_.emplace_back(list.pages.back())].users = 0;
    list.pages.pop_back();
  }
}

// If another sequence got there first, its page stays the one to be found.
void PagePool::publish(PageList& list, const Prefix& prefix) {
  for (; most_idle_ > 0 && list.known < std::ssize(prefix.tokens) / page_tokens_; ++list.known) {
    const int32_t page = list.pages[list.known];
    const auto [entry, is_new] =
        entries_.try_emplace(next_contents(list, prefix), Entry{page, ++prefixes_});
    if (is_new) pages_[page].entry = entry;
    list.prefix = entry->second.prefix;
  }
}

// Last page first, since a page is of no use without those before it.
void PagePool::release(PageList& list) {
  for (auto number = list.pages.rbegin(); number != list.pages.rend(); ++number) {
    Page& page = pages_[*number];
    if (--page.users > 0) continue;
    if (page.entry) {
      page.among_idle = idle_.insert(idle_.end(), *number);
    } else {
      free_.push_back(*number);
    }
  }
  while (idle() > most_idle_) evict_oldest();
  list = {};
}

void PagePool::evict_oldest() {
  Page& page = pages_[free_.emplace_back(idle_.front())];
  idle_.pop_front();
  entries_.erase(*page.entry);
  page.entry.reset();
}

}  // namespace weft
