#include "weft/job/model_argument.h"

#include "weft/base/error.h"
#include "weft/checkpoint/formats/huggingface_layout.h"
#include "weft/checkpoint/formats/peft.h"
#include "weft/checkpoint/reader.h"
#include "weft/data/catalog/catalog.h"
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
  const std::optional<std::string> match = similar_path(path);
  return fmt::format("there is no run, folder or file {}{}", path,
                     match ? " (did you mean " + *match + "?)" : "");
}

// A folder's name may have an = too.
bool is_assignment(const std::string& argument) {
  const size_t equals = argument.find('=');
  return equals != std::string::npos && equals < argument.find('/') && !is_at_hand(argument);
}

// A file that is no part of a model, such as the pipe that a shell's <(...) names.
bool holds_keys(const std::string& path) {
  if (is_remote(path) || !path_exists(path) || is_directory(path)) return false;
  const std::optional<Format> data = format_by_name(path);
  if (data && *data != Format::kMegatron && *data != Format::kText && !path.ends_with(".json"))
    fail("{} is data; name the model before it", path);
  if (to_lower(path).ends_with(".gguf"))
    fail("{}: Weft writes GGUF, and does not read it; name the model that it was made from", path);
  return !path.ends_with(".safetensors") && locate_checkpoint(path) == path;
}

}  // namespace

std::optional<std::string> similar_path(const std::string& path) {
  const std::string folder = parent_of(path);
  const std::string listed = folder.empty() ? "." : folder;
  const std::optional<std::string> match =
      is_directory(listed) ? closest_match(base_name(path), list_directory(listed)) : std::nullopt;
  return match ? std::optional(join_path(folder, *match)) : std::nullopt;
}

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

void refuse_second_adapter(const Strings& arguments) {
  std::string first;
  for (const std::string& argument : arguments) {
    const std::string key = to_lower(argument.substr(0, argument.find('=') + 1));
    if (!contains({"lora.lora_restore_path=", "hf_lora_adapter_path="}, key)) continue;
    const std::string path = argument.substr(key.size());
    if (!first.empty() && !path.empty() && path != first)
      fail(
          "two adapters are named, {0} and {1}, and that key takes one. To serve both, run `weft "
          "serve BASE --adapter {0} --adapter {1}`",
          first, path);
    first = path;
  }
}

Strings take_bare_words(Strings& arguments, size_t most) {
  Strings words;
  Strings rest;
  for (const std::string& argument : arguments) {
    const std::string name = to_lower(argument);
    if (is_assignment(argument)) {
      rest.push_back(argument);
    } else if (name.ends_with(".yml") || name.ends_with(".yaml") ||
               (words.empty() && rest.empty() && holds_keys(expand_home(argument)))) {
      rest.insert(rest.begin(), argument);
    } else if (words.size() < most) {
      words.push_back(argument);
    } else {
      fail("'{}' is not key=value, and the model is {} already{}", excerpt(argument), words[0],
           most > 1 ? "; put quotes around a pattern of files"
                    : "; `weft decode` takes prompt='some text', or --input FILE");
    }
  }
  arguments = std::move(rest);
  return words;
}

}  // namespace weft
