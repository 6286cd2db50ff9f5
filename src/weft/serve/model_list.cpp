#include "weft/serve/model_list.h"

#include "weft/io/json.h"

namespace weft {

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
          {"parent", served.parent.empty() ? Json() : Json(served.parent)},
          {"max_model_len", served.max_length},
          {"has_chat_template", served.chat.has_value()}};
}

}  // namespace weft
