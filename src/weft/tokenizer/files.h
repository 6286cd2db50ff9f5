#pragma once

#include <string>
#include <string_view>

#include "weft/tokenizer/tokenizer.h"

// Where a tokenizer's files are, and how several become the one that a checkpoint carries.
namespace weft {

inline constexpr const char* kTokenizerJson = "tokenizer.json";
inline constexpr const char* kTokenizerConfig = "tokenizer_config.json";

// Whether a folder or repository has one.
bool holds_tokenizer(const std::string& folder);

// The contents of the file at `path`, or a bundle of a Hugging Face tokenizer's files.
std::string read_tokenizer_files(const std::string& path);

// The files of a bundle. Any other JSON is a tokenizer.json.
NamedFiles unbundle(std::string_view contents);

}  // namespace weft
