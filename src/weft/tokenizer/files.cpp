#include "weft/tokenizer/files.h"

#include <fnmatch.h>

#include <algorithm>

#include "weft/base/environment.h"
#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/io/file.h"
#include "weft/io/json.h"
#include "weft/io/paths.h"
#include "weft/io/remote/hub.h"
#include "weft/io/remote/hub_cache.h"
#include "weft/tokenizer/bundle.h"
#include "weft/tokenizer/generation.h"

namespace weft {
namespace {

std::optional<std::string> main_file_in(const std::string& folder) {
  for (const char* name : {kTokenizerJson, kTokenizerModel, "spiece.model"}) {
    if (std::optional<std::string> path = fetch_from(folder, name)) return path;
  }
  return std::nullopt;
}

void gather(const std::string& folder, const Strings& names, NamedFiles& files) {
  for (const std::string& name : names) {
    if (const std::optional<std::string> found = fetch_from(folder, name))
      files[name] = read_file(*found, kMaxTokenizerBytes);
  }
}

Json model_config_in(const std::string& folder) {
  const std::optional<std::string> path = fetch_from(folder, kModelConfig);
  const Json model = path ? read_json(*path) : Json();
  return model.is_object() ? model : Json::object();
}

// Transformers knows these repositories to state the wrong class.
bool is_known_to_misstate(const std::string& folder) {
  const std::string name = folder.starts_with("hf://") ? HubPath::parse(folder).repository : "";
  return std::ranges::any_of(
      Strings{"deepseek-ai/deepseek-r1-distill-llama-*", "deepseek-ai/deepseek-coder-*",
              "allenai/dolma2-tokenizer", "google/umt5-small"},
      [&](const std::string& known) {
        return fnmatch(known.c_str(), name.c_str(), FNM_CASEFOLD) == 0;
      });
}

// Of config.json, a bundle keeps what bears on the tokenizer.
void add_model_config(const std::string& folder, NamedFiles& files) {
  const Json model = model_config_in(folder);
  const std::string generation = generation_file_from(files[kGenerationConfig], model);
  files[kGenerationConfig] = generation;
  if (generation.empty()) files.erase(kGenerationConfig);
  Json kept = Json::object();
  for (const char* field : {"model_type", "tokenizer_class", "vocab_size"}) {
    if (model.contains(field)) kept[field] = model[field];
  }
  if (const Json text = model.value("text_config", Json()); text.contains("vocab_size"))
    kept["vocab_size"] = text["vocab_size"];
  if (is_known_to_misstate(folder)) kept["_name_or_path"] = HubPath::parse(folder).repository;
  if (!kept.empty()) files[kModelConfig] = dump_json(kept);
}

// A file that was named by itself has companions only if it is JSON, as in MaxText.
std::string with_companions(const std::string& path, const std::string& folder, bool is_named,
                            std::string_view saved) {
  std::string contents = read_file(path, kMaxTokenizerBytes);
  const bool is_json = to_lower(path).ends_with(".json");
  if ((is_json ? !is_utf8(contents) : is_named) || contents == saved ||
      TokenizerBundle::starts(contents) || contents.starts_with("version https://git-lfs"))
    return contents;
  const bool holds_json = is_json || (trim(contents).starts_with('{') && is_utf8(contents));
  const char* name = holds_json ? kTokenizerJson : kTokenizerModel;
  TokenizerBundle bundle = {.files = {{name, std::move(contents)}}};
  gather(folder, {kTokenizerConfig, kSpecialTokensMap, kGenerationConfig, kChatTemplateFile},
         bundle.files);
  if (saved.ends_with(R"("version":1})") && bundle.to_text() == saved) return std::string(saved);

  bundle.version = TokenizerBundle::kAsTransformers5;
  gather(folder,
         {kAddedTokens,
          bundle.files.contains(kChatTemplateFile) ? kToolTemplateFile : kProcessorTemplateFile},
         bundle.files);
  for (auto& [own, text] : bundle.files) {
    if (own != name) text = std::string(as_text(text, join_path(folder, own)));
  }
  add_model_config(folder, bundle.files);
  return bundle.files.size() == 1 ? bundle.files.at(name) : bundle.to_text();
}

// MaxText has moved these between its versions.
std::string find_asset(const std::string& path) {
  const std::string name = base_name(path);
  for (const std::string& root : {parent_of(path), std::string("src/maxtext/assets"),
                                  environment_variable("MAXTEXT_ASSETS_ROOT").value_or("assets")}) {
    for (const std::string& place :
         {join_path(root, name), join_path(root, "tokenizers/" + name)}) {
      if (is_file(place)) return place;
    }
  }
  fail(
      "tokenizer_path: there is no file {}. It comes with MaxText, not with Weft: get {} from "
      "https://github.com/AI-Hypercomputer/maxtext/tree/main/src/maxtext/assets/tokenizers, or "
      "give the model's Hugging Face id, such as meta-llama/Llama-3.1-8B",
      path, name);
}

bool looks_like_hub_id(const std::string& path) {
  const std::string name = to_lower(base_name(path));
  return std::ranges::count(path, '/') == 1 && !path.starts_with('.') && !path.starts_with('/') &&
         !name.empty() && !name.starts_with("tokenizer") && !name.ends_with(".json") &&
         !name.ends_with(".model") && !name.ends_with(".tiktoken");
}

}  // namespace

bool holds_tokenizer(const std::string& folder) { return main_file_in(folder).has_value(); }

std::string read_tokenizer_files(const std::string& path, std::string_view saved) {
  if (path.empty()) {
    fail(
        "tokenizer_path is not set; give a SentencePiece, tiktoken or tokenizer.json file, or a "
        "Hugging Face id. `weft tokenizer train` makes a new one");
  }
  const bool is_hub = path.starts_with("hf://");
  if (is_hub ? !HubPath::parse(path).file.empty() : is_remote(path) || !is_directory(path)) {
    const std::optional<std::string> file = fetch_from(parent_of(path), base_name(path));
    if (file) return with_companions(*file, parent_of(path), true, saved);
    if (!is_remote(path) && path_exists(path))
      return read_file(path, kMaxTokenizerBytes);  // A pipe.
  }
  if (is_hub || is_directory(path)) {
    const std::optional<std::string> file = main_file_in(path);
    if (!file) fail("tokenizer_path: {} has no tokenizer.json or tokenizer.model", path);
    return with_companions(*file, path, false, saved);
  }
  const bool is_asset = !is_remote(path) && ('/' + path).find("/assets/") != std::string::npos;
  if (is_asset) return read_tokenizer_files(find_asset(path), saved);
  if (!looks_like_hub_id(path)) fail("tokenizer_path: there is no file {}", path);
  try {
    return read_tokenizer_files("hf://" + path, saved);
  } catch (const Error& error) {
    fail("tokenizer_path: there is no file {}, and as a Hugging Face id it failed: {}", path,
         error.what());
  }
}

std::string read_generation_file(const std::string& folder) {
  const std::optional<std::string> own = fetch_from(folder, kGenerationConfig);
  return generation_file_from(own ? read_text_file(*own, kMaxTokenizerBytes) : "",
                              model_config_in(folder));
}

}  // namespace weft
