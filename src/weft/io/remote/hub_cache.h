#pragma once

#include <optional>
#include <string>

namespace weft {

// HF_HOME, or its default.
std::string hub_home();

// The path to read for `name` in a folder, if the folder has it. A file of hf://org/name is first
// downloaded to the cache that Hugging Face's own libraries use, where a broken download resumes.
// One process takes all of a repository's files from one commit.
std::optional<std::string> fetch_from(const std::string& folder, const std::string& name);

}  // namespace weft
