#pragma once

#include "weft/backend/xla/pjrt/client.h"

namespace weft::xla {

using CompilerFlags = std::map<std::string, std::string>;

// From "--name=value --other". Throws an Error that says what is wrong, for the caller to say
// where.
CompilerFlags parse_compiler_flags(const std::string& text);

// A CompileOptionsProto that runs replica i on devices[i]. If `memory_bytes` is positive, the
// compiler plans for that much on each.
std::string compile_options(const std::vector<Device>& devices, const CompilerFlags& flags,
                            int64_t memory_bytes = 0);

}  // namespace weft::xla
