#include "weft/serve/served_model.h"

#include "weft/base/error.h"
#include "weft/decode/defaults.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

std::string name_of_model(const Checkpoint& checkpoint) {
  const std::string& path = checkpoint.path();
  if (path.starts_with("hf://")) return path.substr(std::string_view("hf://").size());
  const bool is_of_run = base_name(parent_of(path)) == "checkpoints";
  return base_name(is_of_run ? parent_of(parent_of(path)) : path);
}

}  // namespace

ServedModel::ServedModel(const LoadedModel& loaded, std::string given_name)
    : model(loaded),
      name(given_name.empty() ? name_of_model(loaded.checkpoint) : std::move(given_name)),
      max_length(loaded.runner.max_length()),
      usual(default_request(loaded, DecodingCommand::kServe)) {
  try {
    chat.emplace(loaded);
  } catch (const Error& error) {
    if (loaded.options.chat.text.is_set || loaded.options.chat.path.is_set) throw;
    chat_obstacle = error.what();
  }
}

}  // namespace weft
