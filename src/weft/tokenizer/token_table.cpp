#include "weft/tokenizer/token_table.h"

#include <cstring>
#include <utility>

#include "weft/base/checksum.h"
#include "weft/base/error.h"

namespace weft {
namespace {

constexpr size_t kHeadBytes = sizeof(uint64_t);
constexpr size_t kMaxTableBytes = size_t{1} << 30;  // Unigram adds every start of a token.

uint64_t head_of(std::string_view token) {
  const size_t size = token.size();
  if (size > kHeadBytes) return checksum(token);
  if (size >= 4) {
    uint32_t first = 0;
    uint32_t last = 0;
    std::memcpy(&first, token.data(), 4);
    std::memcpy(&last, token.data() + size - 4, 4);
    return uint64_t{first} << 32 | last;
  }
  const auto at = [&](size_t i) -> uint64_t { return static_cast<unsigned char>(token[i]); };
  return size == 0 ? 0 : at(0) << 16 | at(size / 2) << 8 | at(size - 1);
}

}  // namespace

size_t TokenTable::place_of(std::string_view token) const {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uint64_t head = head_of(token);
  const size_t mask = slots_.size() - 1;
  for (size_t at = ((head ^ head >> 29) + token.size()) * kGoldenRatio >> 32;; ++at) {
    const Slot& slot = slots_[at & mask];
    if (slot.id == kAbsent || (slot.head == head && slot.size == token.size() &&
                               (slot.size <= kHeadBytes ||
                                std::memcmp(&bytes_[slot.offset], token.data(), slot.size) == 0)))
      return at & mask;
  }
}

void TokenTable::set(std::string_view token, int32_t id) {
  if (2 * count_ >= slots_.size()) {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.id != kAbsent)
        slots_[place_of(std::string_view(bytes_).substr(slot.offset, slot.size))] = slot;
    }
  }
  Slot& slot = slots_[place_of(token)];
  if (slot.id == kAbsent) {
    if (bytes_.size() + token.size() > kMaxTableBytes)
      fail("its tokens take more than the limit of {} MiB", kMaxTableBytes >> 20);
    slot = {head_of(token), static_cast<uint32_t>(bytes_.size()),
            static_cast<uint32_t>(token.size())};
    bytes_ += token;
    ++count_;
  }
  slot.id = id;
}

}  // namespace weft
