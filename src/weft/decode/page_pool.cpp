#include "weft/decode/page_pool.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "weft/base/arithmetic.h"

namespace weft {

int64_t Prefix::in_common(const Prefix& other) const {
  if (adapter != other.adapter || salt != other.salt) return 0;
  return std::ranges::mismatch(tokens, other.tokens).in1 - tokens.begin();
}

PagePool::Stock::Stock(int64_t count) : pages(count), free(count) {
  std::iota(free.rbegin(), free.rend(), 0);
}

void PagePool::Stock::hold(int32_t number) {
  Page& page = pages[number];
  if (page.users++ == 0) idle_like(page).erase(page.among_idle);
}

void PagePool::Stock::let_go(int32_t number, bool is_promising) {
  Page& page = pages[number];
  page.is_promising |= is_promising;
  if (--page.users > 0) return;
  if (page.entry) {
    page.among_idle = idle_like(page).insert(idle_like(page).end(), number);
  } else {
    free.push_back(number);
  }
}

void PagePool::Stock::unlist(int32_t number) {
  Page& page = pages[number];
  page.entry.reset();
  if (page.users > 0) return;
  idle_like(page).erase(page.among_idle);
  free.push_back(number);
}

PagePool::PagePool(const CacheSize& size, int64_t most_idle_bytes)
    : size_(size),
      most_idle_bytes_(most_idle_bytes),
      shares_pages_(most_idle_bytes >=
                    std::max<int64_t>(1, size.global.page_bytes + size.window.page_bytes)),
      stocks_{Stock(size.global.pages), Stock(size.window.pages)} {}

PagePool::Usage PagePool::usage(Kind kind) const {
  const Stock& stock = stocks_.at(kind);
  return {std::ssize(stock.pages) - stock.available(), stock.idle()};
}

PagePool::Contents PagePool::contents_of(const Prefix& prefix, int64_t page,
                                         uint64_t before) const {
  const auto first = prefix.tokens.begin() + page * size_.page_tokens;
  return {before,
          {first, first + size_.page_tokens},
          prefix.adapter,
          std::string(page == 0 ? prefix.salt : "")};
}

// Where the known prefix ends, one prompt has parted from another, and more may. The next turn of
// a conversation parts near this prompt's end, if its template rewrites the answer.
int64_t PagePool::reuse(PageList& list, const Prefix& prefix) {
  std::vector<const Entry*> found;
  int64_t unbroken = 0;  // From this one on, they all have their window pages.
  while (std::ssize(found) < std::ssize(prefix.tokens) / size_.page_tokens) {
    const auto next = entries_.find(
        contents_of(prefix, std::ssize(found), found.empty() ? 0 : found.back()->prefix));
    if (next == entries_.end()) break;
    found.push_back(&next->second);
    const int64_t count = std::ssize(found);
    if (has_windows() && next->second.pages[kWindow] < 0) unbroken = count;
    if (size_.first_needed(count * size_.page_tokens) >= unbroken) list.known = count;
  }
  list.forks = {std::ssize(found) * size_.page_tokens, std::ssize(prefix.tokens)};
  found.resize(list.known);
  for (const Entry* entry : found) {
    stocks_[kGlobal].hold(list.pages.emplace_back(entry->pages[kGlobal]));
    list.prefix = entry->prefix;
  }
  if (has_windows()) {
    list.passed = size_.first_needed(list.known * size_.page_tokens);
    list.window_pages.assign(list.passed, -1);
    for (const Entry* entry : std::span(found).subspan(list.passed))
      stocks_[kWindow].hold(list.window_pages.emplace_back(entry->pages[kWindow]));
  }
  return list.known * size_.page_tokens;
}

bool PagePool::grow(PageList& list, int64_t tokens, int64_t step_end) {
  const int64_t global = ceil_div(tokens, size_.page_tokens);
  const int64_t window =
      has_windows() ? ceil_div(std::min(tokens, step_end), size_.page_tokens) : 0;
  if (global - std::ssize(list.pages) > stocks_[kGlobal].available() ||
      window - std::ssize(list.window_pages) > stocks_[kWindow].available())
    return false;
  fill(kGlobal, list.pages, global);
  fill(kWindow, list.window_pages, window);
  return true;
}

void PagePool::fill(Kind kind, std::vector<int32_t>& pages, int64_t count) {
  Stock& stock = stocks_.at(kind);
  while (std::ssize(pages) < count) {
    if (stock.free.empty()) evict_oldest(kind);
    stock.pages[pages.emplace_back(stock.free.back())] = {.users = 1};
    stock.free.pop_back();
  }
}

// A page that others use too does not come back when the window passes it.
bool PagePool::can_slide_to(const PageList& list, int64_t tokens) const {
  if (!has_windows()) return true;
  const Stock& stock = stocks_[kWindow];
  const int64_t own =
      std::ranges::count_if(std::span(list.window_pages).subspan(list.passed),
                            [&](int32_t number) { return stock.pages[number].users == 1; });
  return stock.available() >=
         std::min(size_.window_row() - own,
                  ceil_div(tokens, size_.page_tokens) - std::ssize(list.window_pages));
}

void PagePool::shrink(PageList& list, int64_t tokens) {
  for (const Kind kind : {kGlobal, kWindow}) {
    std::vector<int32_t>& pages = kind == kGlobal ? list.pages : list.window_pages;
    for (; std::ssize(pages) > ceil_div(tokens, size_.page_tokens); pages.pop_back())
      stocks_.at(kind).let_go(pages.back(), false);
  }
}

void PagePool::advance(PageList& list, int64_t cached, const Prefix& prefix) {
  for (; shares_pages_ && list.known < std::ssize(prefix.tokens) / size_.page_tokens;
       ++list.known) {
    const auto entry =
        entries_.try_emplace(contents_of(prefix, list.known, list.prefix), Entry{++prefixes_})
            .first;
    offer(kGlobal, list.pages[list.known], entry);
    if (has_windows()) offer(kWindow, list.window_pages[list.known], entry);
    list.prefix = entry->second.prefix;
  }
  if (!has_windows()) return;
  for (; list.passed < size_.first_needed(cached); ++list.passed) {
    stocks_[kWindow].let_go(std::exchange(list.window_pages[list.passed], -1),
                            is_before_a_fork(list, list.passed));
  }
  trim();
}

// If another sequence got there first, its page stays the one to be found while it is in use. An
// idle one gives way, since its eviction would cut off the pages that follow.
void PagePool::offer(Kind kind, int32_t number, Entries::iterator entry) {
  Stock& stock = stocks_.at(kind);
  int32_t& listed = entry->second.pages.at(kind);
  if (listed >= 0) {
    if (stock.pages[listed].users > 0) return;
    stock.pages[number].is_promising = stock.pages[listed].is_promising;
    stock.unlist(listed);
  }
  listed = number;
  stock.pages[number].entry = entry;
}

// A fork may lie up to a page earlier, as when a template drops a prompt's last tokens.
bool PagePool::is_before_a_fork(const PageList& list, int64_t page) const {
  return std::ranges::any_of(list.forks, [&](int64_t fork) {
    return page < fork / size_.page_tokens && page >= size_.first_needed(fork - size_.page_tokens);
  });
}

// Last page first, since a page is of no use without those before it.
void PagePool::release(PageList& list) {
  for (int64_t i = std::ssize(list.pages) - 1; i >= 0; --i)
    stocks_[kGlobal].let_go(list.pages[i], true);
  for (int64_t i = std::ssize(list.window_pages) - 1; i >= list.passed; --i)
    stocks_[kWindow].let_go(list.window_pages[i], true);
  trim();
  list = {};
}

void PagePool::forget_prefixes() {
  for (const Kind kind : {kGlobal, kWindow}) {
    while (stocks_.at(kind).idle() > 0) evict_oldest(kind);
  }
}

void PagePool::evict_oldest(Kind kind) {
  Stock& stock = stocks_.at(kind);
  const int32_t number = (stock.others.empty() ? stock.promising : stock.others).front();
  const auto entry = stock.pages[number].entry.value();
  if (const int32_t window = std::exchange(entry->second.pages[kWindow], -1); window >= 0)
    stocks_[kWindow].unlist(window);
  if (kind == kWindow) return;
  stock.unlist(number);
  entries_.erase(entry);
}

void PagePool::trim() {
  const auto& [global, window] = stocks_;
  while (global.idle() * size_.global.page_bytes + window.idle() * size_.window.page_bytes >
         most_idle_bytes_)
    evict_oldest(window.others.empty() && global.idle() > 0 ? kGlobal : kWindow);
}

}  // namespace weft
