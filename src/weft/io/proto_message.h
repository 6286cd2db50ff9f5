#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace weft {

// A view of a serialized protocol buffer. Each question reads it through, and throws an Error if it
// is malformed. A field that is absent is zero or empty.
class ProtoMessage {
 public:
  ProtoMessage() = default;
  explicit ProtoMessage(std::string_view bytes) : bytes_(bytes) {}

  int64_t integer(int field) const;
  std::string_view text(int field) const;
  ProtoMessage message(int field) const { return ProtoMessage(text(field)); }
  std::vector<ProtoMessage> messages(int field) const;

 private:
  std::string_view bytes_;
};

}  // namespace weft
