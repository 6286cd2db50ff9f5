#pragma once

#include "weft/base/text.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft {

// Turns tokens into text as they come. It holds back half a character, and what may become a stop
// string; the text ends before the first of those.
class TextStream {
 public:
  // A token's leading space can depend on what comes before it.
  TextStream(const Tokenizer& tokenizer, const Tokens& before, Strings stops);

  // Both give the text that is now certain. Unless `may_stop`, a stop string that ends here is
  // text.
  std::string add(int32_t token, bool may_stop = true);
  std::string finish(bool may_stop = true);

  bool has_stopped() const { return has_stopped_; }

 private:
  std::string release(const std::string& fresh, bool may_stop, bool is_last);

  const Tokenizer& tokenizer_;
  Strings stops_;
  Tokens window_;       // Some tokens whose text is out, and then those whose text is not.
  size_t settled_ = 0;  // The count of the first kind.
  std::string held_;
  bool has_stopped_ = false;
};

}  // namespace weft
