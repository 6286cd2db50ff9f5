#include "weft/decode/decode.h"

#include "weft/base/progress.h"
#include "weft/base/utf8.h"
#include "weft/grammar/lark.h"

namespace weft {
namespace {

int64_t tokens_to_generate(const LoadedModel& model, int64_t prompt_tokens,
                           std::optional<int64_t> asked) {
  const RequestOptions& options = model.options.request;
  const int64_t prefill =
      options.prefill_length.is_set ? options.prefill_length.value : prompt_tokens;
  if (prompt_tokens == 0)
    fail("the prompt is empty and add_bos=false, so there is nothing to continue");
  if (prompt_tokens > prefill) {
    fail("the prompt has {} tokens; raise {}", prompt_tokens, options.prefill_length.cited);
  }
  if (prefill >= model.runner.max_length()) {
    fail("the prompt takes {} tokens, which leaves none to generate; raise {}", prefill,
         options.max_length.cited);
  }
  const int64_t room = model.runner.max_length() - prefill;
  return asked ? std::min(room, *asked) : usual_output_tokens(model, prompt_tokens, room);
}

}  // namespace

int64_t usual_output_tokens(const LoadedModel& model, int64_t prompt_tokens, int64_t room) {
  constexpr int64_t kUsualTokens = 2048;  // A base model may never stop, and its context is long.
  const bool is_unbounded =
      model.options.runner.may_shorten && !model.generation.most_new_tokens(prompt_tokens);
  return model.default_max_tokens(prompt_tokens,
                                  is_unbounded ? std::min(room, kUsualTokens) : room);
}

void impose_format(const std::string& rule, Request& request, const LoadedModel& model,
                   const std::optional<ChatModel>& chat, std::optional<ReplySplitter>& splitter) {
  if (rule.empty()) return;
  const auto compile = [&] {
    return splitter ? chat.value().expect(request, *splitter, {}, rule)()
                    : model.grammars.compile(lark_of_rule(rule, model.tokenizer, false));
  };
  request.grammar = with_context(compile, "{}", "the answer's format");
}

Decoded decode(LoadedModel& model, std::optional<int64_t> max_new_tokens,
               const std::string& format_rule) {
  const RequestOptions& options = model.options.request;
  const std::string& prompt = options.prompt;
  if (!is_utf8(prompt)) fail("the prompt is not UTF-8 text");
  Request request = model.default_request(DecodingCommand::kDecode);
  std::optional<ChatModel> chat;
  std::optional<ReplySplitter> splitter;
  if (const Strings images = model.read_images(); !images.empty() || options.uses_chat_template) {
    splitter =
        chat.emplace(model).ask_after(request, {{{"role", "user"}, {"content", prompt}}}, images);
  } else {
    request.prompt = model.encode_prompt(prompt);
  }
  impose_format(format_rule, request, model, chat, splitter);
  request.max_tokens = tokens_to_generate(model, std::ssize(request.prompt), max_new_tokens);
  if (options.returns_log_probs) request.alternatives = 0;

  ProgressBar bar("decoding");
  size_t done = 0;
  Progress output =
      Engine(model.options.scheduler, model.runner, model.tokenizer, 0, model.draft.get())
          .complete(request, [&](const Progress& news) {
            done += news.tokens.size();
            bar.show(static_cast<double>(done) / static_cast<double>(request.max_tokens),
                     fmt::format("{} tokens", done));
          });
  Reply reply = splitter ? split_progress(*splitter, output) : Reply{output.text};
  return {std::move(reply.content), std::move(reply.reasoning), std::move(output.scores),
          output.ending == Ending::kLimit};
}

}  // namespace weft
