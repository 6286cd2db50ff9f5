#pragma once

#include <map>

#include "weft/base/text.h"
#include "weft/tokenizer/tokenizer.h"

namespace weft::reply {

// Collects the definitions of a grammar in llguidance's Lark. Its lexer is greedy and never goes
// back, so a text and the marker that ends it must be one lexeme. A "pattern" is the right side of
// a terminal, and can hold no special token.
class LarkWriter {
 public:
  static constexpr const char* kAnyText = "/(?s:.*)/";
  // For the end of what is ruled out. With kAnyText there, the lexer must search to see that
  // nothing is left, and under a bound on the length it gives up.
  static constexpr const char* kAnyBytes = R"(~/[^\s\S]/)";
  static constexpr const char* kBlanks = R"(/[ \t\r\n]*/)";
  // What a model may put between markers. Without a bound it could go on until max_tokens.
  static constexpr const char* kGap = R"(/[ \t\n]{1,8}/?)";

  explicit LarkWriter(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  // Both give the name of the definition.
  std::string rule(const std::string& body);
  std::string terminal(const std::string& pattern);
  // For a rule that refers to itself, or has options.
  std::string new_name();
  void define(const std::string& head, const std::string& body);

  // The pattern, and then the marker with its special tokens.
  std::string then(const std::string& pattern, std::string_view marker);
  std::string exact(std::string_view marker) { return then("", marker); }
  std::string spaced(std::string_view marker) { return marker.empty() ? "" : then(kGap, marker); }

  // Patterns for the texts that do not hold, or do not start with, any of the markers, however
  // match() may find them spelled.
  std::string lacking(const Strings& markers);
  std::string not_starting(const Strings& markers);

  const std::string& text() const { return text_; }

 private:
  std::string excluding(const char* before, const Strings& markers);

  const Tokenizer& tokenizer_;
  std::map<std::string, std::string> rules_;  // By their bodies.
  std::map<std::string, std::string> terminals_;
  std::map<std::string, std::pair<std::string, std::string>, std::less<>> markers_;
  int64_t names_ = 0;
  std::string text_;
};

// In brackets, with a bar between those that are not empty. Empty if none is left.
std::string any_of(Strings choices);

}  // namespace weft::reply
