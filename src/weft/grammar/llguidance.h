#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

// What the module `llguidance` gives: that library's parser, over a vocabulary.
namespace weft::llguidance {

// Before the name of a token that no text matches.
inline constexpr char kSpecialMark = '\xFF';

// After a failure, error() says why, and nothing else has a meaning.
class Parser {
 public:
  virtual ~Parser() = default;

  virtual const char* error() = 0;  // Or null.
  virtual std::unique_ptr<Parser> clone() const = 0;
  // A bit for each token that may come next. They last until the next call.
  virtual const uint32_t* mask() = 0;
  virtual bool allows(uint32_t token) = 0;
  virtual void consume(uint32_t token) = 0;
  virtual bool is_accepting() = 0;
  virtual bool is_stopped() const = 0;
};

class Vocabulary {
 public:
  virtual ~Vocabulary() = default;

  virtual std::unique_ptr<Parser> parser_for(const std::string& lark) const = 0;
};

// The last token stands for the end of the text. Null on failure. The caller owns it.
using OpenVocabulary = Vocabulary*(const std::vector<std::string>& tokens, std::string& error);

}  // namespace weft::llguidance
