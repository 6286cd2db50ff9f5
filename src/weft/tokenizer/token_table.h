#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// A map from bytes to ids, made for the millions of look-ups a second that tokenizing needs.
class TokenTable {
 public:
  static constexpr int32_t kAbsent = -1;

  void set(std::string_view token, int32_t id);

  int32_t find(std::string_view token) const { return slots_[place_of(token)].id; }

 private:
  struct Slot {
    uint64_t head = 0;  // Tells tokens of one length up to eight bytes apart.
    uint32_t offset = 0;
    uint32_t size = 0;
    int32_t id = kAbsent;
  };

  size_t place_of(std::string_view token) const;

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  size_t count_ = 0;
  std::string bytes_;
};

}  // namespace weft
