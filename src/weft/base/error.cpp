#include "weft/base/error.h"

#include <algorithm>

namespace weft {

void Problems::raise_if_any(const std::string& heading) const {
  if (messages_.empty()) return;
  constexpr size_t kMostShown = 100;
  std::string text = heading + ":";
  for (size_t i = 0; i < std::min(messages_.size(), kMostShown); ++i) {
    text += "\n  " + messages_[i];
  }
  if (messages_.size() > kMostShown) {
    text += fmt::format("\n  and {} more", messages_.size() - kMostShown);
  }
  throw Error(text);
}

}  // namespace weft
