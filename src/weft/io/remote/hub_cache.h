#pragma once

#include <optional>
#include <string>

#include "weft/io/remote/hub_api.h"

namespace weft {

// HF_HOME, or its default.
std::string hub_home();

// The path to read for `name` in a folder, if the folder has it. A file of hf://org/name is first
// downloaded to the cache that Hugging Face's own libraries use, where a broken download resumes.
// One process takes all of a repository's files from one commit.
std::optional<std::string> fetch_from(const std::string& folder, const std::string& name);

// Makes the local file `blob`, whole or not at all. Other processes may do so at the same time. It
// goes on from what an earlier try has left.
void download_hub_file(const HubPath& path, HubFile file, const std::string& blob);

// For a file that only this process may write.
std::string private_name_beside(const std::string& path);

}  // namespace weft
