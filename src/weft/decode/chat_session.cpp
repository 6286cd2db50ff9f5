#include "weft/decode/chat_session.h"

#include "weft/base/utf8.h"
#include "weft/decode/defaults.h"

namespace weft {
namespace {

SchedulerOptions with_prefix_caching(SchedulerOptions options, const Runner& runner) {
  if (!options.caches_prefixes.is_set) options.caches_prefixes.value = !runner.is_recurrent();
  return options;
}

}  // namespace

ChatSession::ChatSession(LoadedModel& model)
    : model_(model),
      chat_(model),
      usual_(default_request(model, DecodingCommand::kChat)),
      engine_(with_prefix_caching(model.options.scheduler, model.runner), model.runner,
              model.tokenizer, 0),
      images_(model.read_images()) {}

Ending ChatSession::answer(std::string_view said, FunctionRef<void(const Reply&)> show) {
  if (!is_utf8(said)) fail("the input is not UTF-8 text");
  OrderedJson messages = messages_;
  messages.push_back({{"role", "user"}, {"content", said}});
  Request request = usual_;
  ReplySplitter splitter = chat_.ask_after(request, messages, images_);
  const int64_t room = engine_.max_length() - std::ssize(request.prompt);
  if (room <= 0) {
    fail("the conversation has {} tokens; /reset it, or raise {}", request.prompt.size(),
         model_.options.request.max_length.cited);
  }
  request.max_tokens = default_max_tokens(model_, std::ssize(request.prompt), room);
  ++usual_.sampling.seed;
  Reply reply;
  const Progress output = engine_.complete(std::move(request), [&](const Progress& news) {
    Reply piece = split_progress(splitter, news);
    show(piece);
    reply.append(std::move(piece));
  });
  messages.push_back(
      {{"role", "assistant"}, {"content", reply.content}, {"reasoning_content", reply.reasoning}});
  messages_ = std::move(messages);
  return output.ending.value();
}

}  // namespace weft
