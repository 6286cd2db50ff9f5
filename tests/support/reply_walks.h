#pragma once

#include <algorithm>
#include <random>

#include "support/reply_pieces.h"
#include "weft/base/utf8.h"
#include "weft/chat/reply_grammar.h"
#include "weft/grammar/grammar.h"

// Writes replies that keep to a grammar, and that do their best to confuse the parser.
namespace weft::testing {

class ReplyWalker {
 public:
  ReplyWalker(const ReplyFormat& format, const ReplyRules& rules, const GrammarCompiler& compiler,
              const Tokens& stop_tokens)
      : format_(format),
        rules_(rules),
        tokenizer_(compiler.tokenizer()),
        grammar_(reply_grammar(format, rules, compiler, stop_tokens)) {
    Strings texts = {format.reasoning_start, format.reasoning_end, format.content_start};
    if (const auto& calls = format.calls) {
      texts.insert(texts.end(),
                   {calls->start, calls->close, calls->separator, calls->finish, calls->quote,
                    calls->key_start, calls->value_end, calls->value_end + calls->close,
                    calls->start + R"({"name": "weave", "arguments": {}})" + calls->close});
    }
    if (const auto& channels = format.channels) {
      texts.insert(texts.end(), {channels->message_end, channels->reasoning_header,
                                 channels->content_headers[0]});
    }
    for (const char* text : {"\"", "\",", "\"}", "}", "]", ")", "')", "', a=", "7", "1e999", "true",
                             "None", "[1]", "{}", "<![CDATA[", "織", "\n", R"({"name": "weave")"})
      texts.emplace_back(text);
    for (const std::string& text : texts) {
      // With the special tokens, and spelled out.
      pieces_.push_back(tokenizer_.encode(text));
      Tokens& spelled = pieces_.emplace_back();
      for (std::string_view rest = text; !rest.empty();) {
        const size_t bytes = character_bytes(rest[0]);
        std::ranges::copy(tokenizer_.encode(rest.substr(0, bytes)), std::back_inserter(spelled));
        rest.remove_prefix(bytes);
      }
    }
  }

  bool admits(const Tokens& tokens) const {
    Matcher matcher = grammar_->start();
    for (const int32_t token : tokens) {
      if (matcher.is_finished() || !matcher.allows(token)) return false;
      matcher.consume(token);
    }
    return matcher.is_accepting();
  }

  // Nothing if it has not ended after so many tokens. Throws if the schema is a contradiction.
  std::optional<std::string> walk(std::mt19937& random, size_t most_tokens) const {
    Matcher matcher = grammar_->start();
    Tokens tokens;
    const auto take = [&](int32_t token) {
      if (matcher.is_finished() || !matcher.allows(token)) return false;
      matcher.consume(tokens.emplace_back(token));
      return true;
    };
    // Free text may end anywhere, and calls only between two.
    const auto ends = [&] {
      const bool is_in_text = rules_.leave_content_free() && tokens.size() < 80;
      return matcher.is_accepting() && random() % (is_in_text ? 24 : 2) == 0;
    };
    while (!matcher.is_finished() && !ends()) {
      if (tokens.size() > most_tokens) return std::nullopt;
      const Tokens& piece = pieces_[random() % pieces_.size()];
      if (random() % 4 > 0 && !piece.empty() && take(piece[0])) {
        for (size_t i = 1; i < piece.size() && take(piece[i]);) ++i;
        continue;
      }
      const TokenMask mask = matcher.allowed();
      Tokens allowed;
      for (int32_t token = 0; token < tokenizer_.size(); ++token) {
        if (mask.has(token)) allowed.push_back(token);
      }
      if (allowed.empty()) fail("a dead end after {}", tokenizer_.decode(tokens));
      take(allowed[random() % allowed.size()]);
    }
    return tokenizer_.decode(tokens);
  }

  Reply split(std::string_view text, bool is_streamed) const {
    const std::string prompt = rules_.reasoning == ReasoningState::kOpen ? format_.reasoning_start
                               : rules_.reasoning == ReasoningState::kClosed ? format_.reasoning_end
                                                                             : "";
    ReplySplitter splitter(format_, prompt);
    splitter.expect_grammar(rules_.use.tools, !rules_.content.empty());
    return split_in_pieces(splitter, text, is_streamed);
  }

 private:
  const ReplyFormat& format_;
  ReplyRules rules_;
  const Tokenizer& tokenizer_;
  std::shared_ptr<const Grammar> grammar_;
  std::vector<Tokens> pieces_;
};

}  // namespace weft::testing
