#pragma once

#include "weft/chat/lark_writer.h"
#include "weft/chat/reply_format.h"
#include "weft/io/json_fwd.h"

namespace weft::reply {

// The rule for a call's arguments in this syntax, from which CallParser reads an instance of the
// tool's `parameters`. Those are null for a tool that takes none. Throws, naming the keyword, for
// one that would not be enforced.
std::string arguments_rule(LarkWriter& lark, const CallSyntax& syntax,
                           const OrderedJson& parameters);
// The same for any arguments at all.
std::string any_arguments_rule(LarkWriter& lark, const CallSyntax& syntax);

}  // namespace weft::reply
