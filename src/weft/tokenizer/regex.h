#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "weft/base/function_ref.h"

struct pcre2_real_code_8;

namespace weft {

// A pattern as tokenizer files write them. Any thread may use one.
class Regex {
 public:
  // Its classes of characters are Unicode 16's, unless it lists the newer characters itself.
  explicit Regex(const std::string& pattern, bool lists_newer_characters = false);
  static Regex literal(std::string_view text);

  // Gives the start and end of each match in valid UTF-8.
  void for_each_match(std::string_view text, FunctionRef<void(size_t, size_t)> visit) const;

 private:
  Regex() = default;

  std::string pattern_;
  std::shared_ptr<pcre2_real_code_8> code_;  // Null for a literal.
  bool is_machine_code_ = false;
  bool uses_stand_ins_ = true;
};

}  // namespace weft
