#pragma once

#include <map>
#include <vector>

#include "weft/chat/reply_format.h"
#include "weft/chat/schema_types.h"

namespace weft {

struct ToolCall {
  bool operator==(const ToolCall&) const = default;

  std::string name;
  std::string arguments;  // The text of a JSON object.
};

// Reads the calls that a model makes to one request's tools.
class CallParser {
 public:
  // How a text ends. In a complete one, a stop token may stand for the last marker.
  enum class Extent { kGrowing, kCutOff, kComplete };

  // `tools` is a conversation's list of them. Under a grammar, only what that takes for the start
  // of a call is one.
  CallParser(CallSyntax syntax, const OrderedJson& tools, bool has_grammar = false);

  // What calls may start with.
  const Strings& openings() const { return openings_; }
  // Whether this piece of a growing text could be the one that makes a call whole.
  bool may_close(std::string_view piece) const;

  // Moves past the call that starts `text`, unless it is malformed or cut off. A growing text gives
  // only a call that nothing after it could change.
  std::optional<ToolCall> take_call(std::string_view& text, bool follows_call, Extent extent) const;

 private:
  struct ParameterTypes {
    reply::JsonTypes of(std::string_view key) const;

    std::map<std::string, reply::JsonTypes, std::less<>> named;
    reply::JsonTypes others = reply::kAllTypes;
  };

  void find_openings(bool has_grammar);
  std::optional<ToolCall> take_json_call(std::string_view& text) const;
  std::optional<ToolCall> take_named_call(std::string_view& text, Extent extent) const;
  std::optional<std::string> take_keywords(std::string_view& text, Extent extent) const;
  std::optional<std::string> take_parameters(std::string_view& text, std::string_view tool,
                                             Extent extent) const;
  std::optional<std::string> take_parameter_value(std::string_view& text, reply::JsonTypes types,
                                                  Extent extent) const;
  std::optional<std::string_view> take_parameter_text(std::string_view& text, Extent extent) const;

  CallSyntax syntax_;
  std::map<std::string, ParameterTypes, std::less<>> tools_;
  Strings openings_;
};

}  // namespace weft
