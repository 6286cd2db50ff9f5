#include "weft/checkpoint/partial_output.h"

#include <algorithm>

#include "weft/checkpoint/formats/orbax_export.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// It claims the folder, and shows that the files beside it are a conversion's.
constexpr const char* kUnfinishedFile = ".weft-unfinished";

bool is_model_file(const std::string& name) {
  const auto is_like = [&](std::string_view start, std::string_view end) {
    return name.starts_with(start) && name.ends_with(end);
  };
  return is_like("model-0", ".safetensors") || is_like("params.part-", ".safetensors") ||
         contains({"params.safetensors", "manifest.json", "model.safetensors",
                   "model.safetensors.index.json", "config.json", "generation_config.json",
                   "preprocessor_config.json", "processor_config.json", "tokenizer.model",
                   "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                   "chat_template.jinja", "adapter_model.safetensors", "adapter_config.json",
                   "weft_base.json", kOrbaxStep, kMaxTextArgumentsFile},
                  name);
}

void require_free(const std::string& folder) {
  Strings names = list_directory(folder);
  const bool is_leftover = std::erase(names, kUnfinishedFile) > 0;
  if (is_file(folder) || !(is_leftover ? std::ranges::all_of(names, is_model_file) : names.empty()))
    fail("{} exists, and is not an empty folder; remove it, or choose another", folder);
}

}  // namespace

PartialOutput::PartialOutput(const std::string& destination)
    : destination_(absolute_path(expand_home(destination))) {
  require_free(destination_);
  // A folder that exists may be a mount point, which cannot be renamed over.
  const bool is_in_place = is_remote(destination_) || is_directory(destination_);
  folder_ = is_in_place ? destination_ : destination_ + ".partial";
  if (!is_in_place) require_free(folder_);
  claim_.emplace(join_path(folder_, kUnfinishedFile), "wait for it, or choose another folder");
  clear();
}

PartialOutput::~PartialOutput() {
  if (!claim_) return;
  try {
    clear();
    claim_->remove(join_path(folder_, kUnfinishedFile));
    if (folder_ != destination_ && list_directory(folder_).empty()) remove_tree(folder_);
  } catch (const Error&) {
    // The next conversion clears it.
  }
}

void PartialOutput::clear() const {
  for (const std::string& name : list_directory(folder_)) {
    if (is_model_file(name))
      (name == kOrbaxStep ? remove_tree : remove_file)(join_path(folder_, name));
  }
}

void PartialOutput::stop_if_asked() {
  if (const int signal = StopSignal::received(); signal != 0) throw Interrupted(signal);
}

void PartialOutput::finish() {
  stop_if_asked();
  if (folder_ != destination_) rename_durably(folder_, destination_);
  folder_ = destination_;
  claim_->remove(join_path(folder_, kUnfinishedFile));
  claim_.reset();
}

}  // namespace weft
