#pragma once

#include "weft/jinja/value.h"
#include "weft/tokenizer/tokenizer.h"

// What Transformers hands to a chat template.
namespace weft {

// The files beside a tokenizer.json, and that file. The other formats have none.
NamedFiles huggingface_files(const Tokenizer& tokenizer);
// One of those that holds a JSON object. It is empty if there is no such file.
jinja::Dict settings_in(const NamedFiles& files, const std::string& name);

// bos_token, eos_token and the like.
jinja::Dict special_tokens(const Tokenizer& tokenizer, const NamedFiles& files);

// Adds Transformers' defaults to the special tokens.
jinja::Dict default_variables(jinja::Dict variables);
// Throws if they ask for something that Transformers does outside the template.
void require_supported(const jinja::Dict& variables);
// The members of a JSON object, over those defaults.
jinja::Dict template_variables(std::string_view json, jinja::Dict tokens);

}  // namespace weft
