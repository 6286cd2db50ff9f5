#include "weft/serve/model_list.h"

#include "weft/io/json.h"
#include "weft/serve/api_error.h"

namespace weft {

void require_model(const Json& name, const ServedModel& served) {
  if (name.is_null() || name == served.name) return;
  throw ApiError(404,
                 fmt::format("there is no model {}; this server has \"{}\"",
                             excerpt(dump_json(name)), served.name),
                 "model", "model_not_found");
}

Json list_models(const ServedModel& served, int64_t created) {
  return {{"object", "list"},
          {"data", Json::array({describe_model(served.name, served, created)})}};
}

Json describe_model(const std::string& name, const ServedModel& served, int64_t created) {
  require_model(name, served);
  return {{"id", name},
          {"object", "model"},
          {"created", created},
          {"owned_by", "weft"},
          {"max_model_len", served.max_length},
          {"has_chat_template", served.chat.has_value()}};
}

}  // namespace weft
