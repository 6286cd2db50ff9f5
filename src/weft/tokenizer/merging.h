#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <vector>

#include "weft/tokenizer/tokenizer.h"

namespace weft {

// SentencePiece's spelling of a space.
inline constexpr std::string_view kSpaceMark = "▁";

// Cuts a text before each such space that no merge can cross, as the byte before it tells.
template <typename Visit>
void for_each_word(std::string_view text, const std::bitset<256>& merges_before_space,
                   const Visit& visit) {
  size_t start = 0;
  for (size_t at = 0; (at = text.find(kSpaceMark, at + 1)) != std::string_view::npos;) {
    if (merges_before_space[static_cast<unsigned char>(text[at - 1])]) continue;
    visit(text.substr(start, at - start));
    start = at;
  }
  visit(text.substr(start));
}

// What two neighbours become. A negative rank means that they stay apart.
struct Merge {
  int32_t rank = -1;
  int32_t id = -1;
};

// Byte-pair encoding, in place, of the tokens from `first` on: the pair of lowest rank merges
// first, and of equals the leftmost. `merge_of` takes two ids, and the range of first symbols that
// they cover together.
template <typename MergeOf>
void merge_pairs(Tokens& tokens, size_t first, const MergeOf& merge_of) {
  struct Link {
    int32_t previous;
    int32_t next;
    Merge with_next;
  };
  thread_local std::vector<Link> shared_links;
  thread_local std::vector<uint64_t> shared_queue;  // Rank, then place.
  std::vector<Link>& links = shared_links;
  std::vector<uint64_t>& queue = shared_queue;
  int32_t* const ids = tokens.data() + first;
  const auto count = static_cast<int32_t>(tokens.size() - first);

  const auto consider = [&](int32_t left) {
    const int32_t right = links[left].next;
    Merge& merge = links[left].with_next = {};
    if (right < count) merge = merge_of(ids[left], ids[right], left, links[right].next);
    if (merge.rank < 0) return;
    queue.push_back(static_cast<uint64_t>(merge.rank) << 32 | static_cast<uint32_t>(left));
    std::push_heap(queue.begin(), queue.end(), std::greater());
  };
  links.clear();
  for (int32_t i = 0; i < count; ++i) links.push_back({i - 1, i + 1});
  for (int32_t i = 0; i < count; ++i) consider(i);

  while (!queue.empty()) {
    std::pop_heap(queue.begin(), queue.end(), std::greater());
    const auto left = static_cast<int32_t>(queue.back() & 0xFFFFFFFF);
    const auto rank = static_cast<int32_t>(queue.back() >> 32);
    queue.pop_back();
    Link& link = links[left];
    if (link.with_next.rank != rank) continue;  // One of the two has merged since.
    ids[left] = link.with_next.id;
    links[link.next].with_next = {};
    link.next = links[link.next].next;
    if (link.next < count) links[link.next].previous = left;
    if (link.previous >= 0) consider(link.previous);
    consider(left);
  }
  size_t kept = 0;
  for (int32_t i = 0; i < count; i = links[i].next) ids[kept++] = ids[i];
  tokens.resize(first + kept);
}

}  // namespace weft
