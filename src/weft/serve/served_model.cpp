#include "weft/serve/served_model.h"

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/io/json.h"
#include "weft/serve/api_error.h"
#include "weft/tokenizer/codec.h"

namespace weft {

ServedModel::ServedModel(const OfferedModel& offered)
    : model(*offered.model),
      name(offered.name),
      parent(offered.parent),
      max_length(model.runner.max_length()),
      usual(model.default_request(DecodingCommand::kServe)) {
  try {
    chat.emplace(model);
  } catch (const Error& error) {
    if (model.options.chat.text.is_set || model.options.chat.path.is_set) throw;
    chat_obstacle = error.what();
  }
}

void ServedModel::require_short_enough(std::string_view text,
                                       FunctionRef<Tokens(std::string_view)> encode) const {
  constexpr int64_t kLongestMeanToken = 32;
  constexpr size_t kPartBytes = 128 << 10;
  constexpr int64_t kSlackPerCut = 64;
  bool may_fit = std::ssize(text) <= kLongestMeanToken * max_length;
  int64_t tokens = 0;
  for (std::string_view rest = text; may_fit && rest.size() > kPartBytes;) {
    const size_t cut = character_start(rest, kPartBytes);
    tokens += std::ssize(encode(rest.substr(0, cut))) - kSlackPerCut;
    may_fit = tokens <= max_length + max_length / 8;
    rest.remove_prefix(cut);
  }
  if (!may_fit)
    throw TooLong(
        fmt::format("the prompt has {} bytes, which is too many for the limit of {} tokens",
                    text.size(), max_length));
}

const Strings& ServedModel::spellings() const {
  std::call_once(is_spelled_,
                 [&] { spellings_ = read_codec(model.tokenizer.file_contents())->spellings(); });
  return spellings_;
}

Strings ServedModels::names() const {
  Strings names;
  for (const ServedModel& served : all_) names.push_back(served.name);
  return names;
}

const ServedModel& ServedModels::named(const Json& name) const {
  for (const ServedModel& served : all_) {
    if (name.is_null() || name == served.name) return served;
  }
  throw ApiError(404,
                 fmt::format("there is no model {}; this server has \"{}\"",
                             excerpt(dump_json(name)), join(names(), "\", \"")),
                 "model", "model_not_found");
}

}  // namespace weft
