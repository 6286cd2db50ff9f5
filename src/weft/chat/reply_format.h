#pragma once

#include <optional>

#include "weft/base/text.h"
#include "weft/chat/chat_template.h"

namespace weft {

// How tool calls are spelled:  start CALL close (separator CALL close)* finish
struct CallSyntax {
  enum class Style {
    kJsonCall,    // {"name": "f", "arguments": {"k": 1}}
    kObject,      // f after_name {"k": 1}
    kKeywords,    // f(k=1)
    kParameters,  // f after_name (key_start k value_start 1 value_end)*
  };

  // No tag marks a call, so that only a tool's name tells it from other text.
  bool is_bare() const;

  Style style;
  std::string start;
  std::string close;
  std::string separator;
  std::string finish;
  bool takes_several = false;  // Otherwise an answer with a second call could not be sent back.

  std::string name_key;
  std::string arguments_key;
  bool has_id = false;  // As Mistral's, under the key "id".

  Strings after_name;  // There are two if the call's id is between them.
  std::string quote;   // Round a string that has no escapes.

  std::string key_start;
  std::string value_start;
  std::string string_start;  // Some templates say that a value is a string.
  std::string value_end;
};

// An answer that is several messages, each with a header that says what it holds, as GPT-OSS's.
struct Channels {
  std::string message_start;  // Before each header but the first.
  std::string message_end;
  Strings header_ends;
  std::string reasoning_header;
  Strings content_headers;
  std::string recipient;       // What only a call's header has.
  bool names_the_tool = true;  // After that. Otherwise the message itself does.
  std::string before_name;     // A call's header is these two round the tool's name.
  std::string after_name;
};

// Where a prompt leaves the reasoning.
enum class ReasoningState { kMayOpen, kOpen, kClosed };

// How a template writes an answer. A marker that it lacks is empty.
struct ReplyFormat {
  // Renders some answers, and sees what the template puts round their parts.
  static ReplyFormat of(const ChatTemplate& chat_template);

  ReasoningState reasoning_after(std::string_view prompt) const;

  std::string reasoning_start;
  std::string reasoning_end;
  std::string content_start;
  std::optional<Channels> channels;  // In place of those three.
  std::optional<CallSyntax> calls;
  Strings turn_ends;  // A reply ends before any of these.
};

}  // namespace weft
