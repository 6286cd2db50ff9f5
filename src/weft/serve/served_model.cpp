#include "weft/serve/served_model.h"

#include "weft/base/error.h"
#include "weft/base/utf8.h"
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
      usual(loaded.default_request(DecodingCommand::kServe)) {
  try {
    chat.emplace(loaded);
  } catch (const Error& error) {
    if (loaded.options.chat.text.is_set || loaded.options.chat.path.is_set) throw;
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

}  // namespace weft
