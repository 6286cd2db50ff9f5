#include "weft/serve/model_list.h"

#include "weft/io/json.h"
#include "weft/io/locations.h"
#include "weft/io/paths.h"

namespace weft {
namespace {

// vLLM's benchmark loads its tokenizer from there. A bucket's URL is of no use to it.
std::string root_of(const ServedModel& served) {
  constexpr std::string_view kHub = "hf://";
  const std::string& path = served.model.checkpoint.path();
  if (path.starts_with(kHub)) return path.substr(kHub.size());
  return is_remote(path) ? served.name : absolute_path(path);
}

}  // namespace

Json list_models(const ServedModels& models, int64_t created) {
  Json data = Json::array();
  for (const ServedModel& served : models.all()) data.push_back(describe_model(served, created));
  return {{"object", "list"}, {"data", std::move(data)}};
}

Json describe_model(const ServedModel& served, int64_t created) {
  return {{"id", served.name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "weft"},
          {"root", root_of(served)},
          {"parent", served.parent.empty() ? Json() : Json(served.parent)},
          {"max_model_len", served.max_length},
          {"has_chat_template", served.chat.has_value()}};
}

}  // namespace weft
