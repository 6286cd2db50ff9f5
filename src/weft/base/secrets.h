#pragma once

#include <string>
#include <string_view>

// Keeps tokens and passwords out of messages and records. Any thread may call.
namespace weft {

// Masks the credentials of every URL, the environment's tokens and passwords, and whatever was
// noted.
std::string without_secrets(std::string_view text);
inline bool has_secret(std::string_view text) { return without_secrets(text) != text; }

// One of under 8 bytes is not masked, since it would match ordinary words.
void note_secret(std::string_view secret);

// Notes the secret that an environment variable holds, if any. This process's own are known
// already.
void note_variable(std::string_view name, std::string_view value);

}  // namespace weft
