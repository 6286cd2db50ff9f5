#include "weft/job/model_argument.h"

#include "weft/base/error.h"
#include "weft/checkpoint/formats/huggingface_layout.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/checkpoint/reader.h"
#include "weft/io/paths.h"
#include "weft/io/remote/hub.h"
#include "weft/io/remote/hub_cache.h"

namespace weft {
namespace {

// owner/name, perhaps with @revision.
bool could_be_hub_name(const std::string& model) {
  const Strings parts = split(model.substr(0, model.find('@')), '/');
  return parts.size() == 2 && !model.starts_with('.') && is_plain_hub_name(parts[0]) &&
         is_plain_hub_name(parts[1]);
}

std::string describe_absent_model(const std::string& path) {
  const std::string folder = parent_of(path);
  const std::string listed = folder.empty() ? "." : folder;
  const std::optional<std::string> match =
      is_directory(listed) ? closest_match(base_name(path), list_directory(listed)) : std::nullopt;
  return fmt::format("there is no run, folder or file {}{}", path,
                     match ? " (did you mean " + join_path(folder, *match) + "?)" : "");
}

}  // namespace

std::string locate_model(const std::string& model) {
  constexpr std::string_view kHubPage = "https://huggingface.co/";
  if (model.empty()) fail("the model's name is empty; give a run, a folder or a Hub name");
  if (model.starts_with(kHubPage))
    return "hf://" + replace_all(model.substr(kHubPage.size()), "/tree/", "@");
  std::string path = expand_home(model);
  if (is_remote(path) || is_at_hand(path)) return path;
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();

  const std::string absent = describe_absent_model(path);
  if (!could_be_hub_name(path)) fail("{}, and a model on the Hub is named as owner/name", absent);
  // A slip in runs/first must not load what a stranger has published under that name.
  if (is_directory(split(path, '/')[0]))
    fail("{}; for the Hub's model of that name, write hf://{}", absent, path);
  std::string url = "hf://" + path;
  try {
    if (fetch_from(url, kModelConfigFile) || fetch_from(url, kPeftConfigFile)) return url;
  } catch (const Error& error) {
    fail("{}, and the Hub gave no model of that name:\n  {}", absent, error.what());
  }
  fail("{}, and the Hub has no {} under that name", absent, kModelConfigFile);
}

std::string use_model(const std::string& model, ConfigSources& sources) {
  for (const std::string& argument : sources.arguments) {
    const std::string key = to_lower(argument.substr(0, argument.find('=') + 1));
    if (contains({"load_parameters_path=", "load_full_state_path="}, key) && key != argument)
      fail("the model is named twice, as {} and by {}; remove one", model, argument);
  }
  set_hub_token(preview_config(sources).text("hf_access_token"));
  std::string path = locate_model(model);
  sources.arguments.insert(sources.arguments.end(),
                           {"load_parameters_path=" + path, "load_full_state_path="});
  return path;
}

bool is_config_argument(const std::string& argument) {
  const std::string name = to_lower(argument);
  if (name.ends_with(".yml") || name.ends_with(".yaml")) return true;
  // Such as the pipe that a shell's <(...) names.
  const std::string path = expand_home(argument);
  return is_at_hand(path) && !is_directory(path) && !name.ends_with(".safetensors") &&
         !name.ends_with(".gguf") && path_exists(path) && locate_checkpoint(path) == path;
}

}  // namespace weft
