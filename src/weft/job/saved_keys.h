#pragma once

#include "weft/base/function_ref.h"
#include "weft/checkpoint/reader.h"
#include "weft/config/config.h"
#include "weft/config/key_table.h"
#include "weft/tokenizer/tokenizer.h"

// How a checkpoint's record of its run bears on the configuration of a later job.
namespace weft {

// The supported keys' values, as a manifest holds them.
std::map<std::string, std::string> config_to_save(const Config& config);

// Throws if the checkpoint does not record the key, or not as a value of its type.
Json saved_value(const Checkpoint& checkpoint, const std::string& key);

// Visits each supported key that differs from what config_to_save() gave, with a sentence on it.
void for_each_change(const std::map<std::string, std::string>& saved, const Config& config,
                     FunctionRef<void(const Key&, const std::string&)> visit);

// add_bos; but for a Hugging Face model, unless that is set, what its tokenizer does.
bool starts_prompt_with_bos(const Checkpoint& checkpoint, const Config& config,
                            const Tokenizer& tokenizer);

}  // namespace weft
