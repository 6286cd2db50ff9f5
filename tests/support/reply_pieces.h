#pragma once

#include "weft/base/utf8.h"
#include "weft/chat/reply.h"

namespace weft {

// Whole, or a character at a time.
inline Reply split_in_pieces(ReplySplitter splitter, std::string_view text, bool is_streamed) {
  Reply reply;
  for (size_t bytes = 0; !text.empty(); text.remove_prefix(bytes)) {
    bytes = is_streamed ? character_bytes(text[0]) : text.size();
    reply.append(splitter.add(text.substr(0, bytes)));
  }
  reply.append(splitter.finish(true));
  return reply;
}

}  // namespace weft
