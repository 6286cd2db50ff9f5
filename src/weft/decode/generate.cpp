#include "weft/decode/generate.h"

#include <map>

#include "weft/base/progress.h"
#include "weft/base/utf8.h"
#include "weft/decode/chat.h"
#include "weft/decode/decode.h"

namespace weft {
namespace {

// Prompts often share their instructions. Beside those, little is worth keeping.
SchedulerOptions for_throughput(const LoadedModel& model) {
  constexpr int64_t kMostCachedBytes = int64_t{256} << 20;
  SchedulerOptions options = with_prefix_caching(model.options.scheduler, model.runner);
  if (!options.caches_prefixes.is_set)
    options.prefix_cache_bytes = std::min(options.prefix_cache_bytes, kMostCachedBytes);
  options.interleaves_prefill |= model.runner.has_flat_steps();
  return options;
}

// It drives the scheduler itself, so that every process of a job can take the same steps.
class Generator {
 public:
  Generator(LoadedModel& model, std::span<const Prompt> prompts, const GenerationOptions& options)
      : model_(model),
        prompts_(prompts),
        options_(options),
        usual_(model.default_request(options.command)),
        scheduler_(for_throughput(model), model.runner, model.draft.get()) {
    if (options.sampling) usual_.sampling = *options.sampling;
    if (options.stops) usual_.stops = *options.stops;
    if (options.max_new_tokens && *options.max_new_tokens < 1)
      fail("an answer must be allowed at least one token");
    if (std::ranges::any_of(prompts, [](const Prompt& one) { return !!one.conversation; }))
      chat_.emplace(model);
  }

  void run(FunctionRef<void(size_t, Answer&&)> visit) {
    ProgressBar bar("generating");
    const auto most_open = static_cast<size_t>(2 * model_.runner.cache().batch_slots);
    for (size_t started = 0, visited = 0; visited < prompts_.size();) {
      for (; started < prompts_.size() && open_.size() < most_open; ++started) {
        const std::string& where = prompts_[started].where;
        with_context([&] { start(started); }, "{}",
                     where.empty() ? fmt::format("prompt {}", started + 1) : where);
      }
      for (const std::unique_ptr<Completion>& ended : scheduler_.step()) ended->deliver();
      for (auto one = open_.begin(); one != open_.end();)
        one = take_news(one->first, one->second) ? open_.erase(one) : std::next(one);
      for (; finished_.contains(visited); ++visited)
        visit(visited, std::move(finished_.extract(visited).mapped()));
      const size_t done = started - open_.size();
      bar.show(static_cast<double>(done) / static_cast<double>(prompts_.size()),
               fmt::format("{} of {}", done, prompts_.size()));
    }
  }

 private:
  struct Open {
    std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>(1);
    std::optional<ReplySplitter> splitter;
    Reply reply;
    Answer answer;
  };

  bool should_give_up(size_t index, std::string_view text) const {
    constexpr size_t kSpareBytes = 160;
    if (!options_.gives_up_on_mismatch || !prompts_[index].reference) return false;
    const std::string_view reference = trim(prompts_[index].reference.value());
    return !reference.starts_with(trim(text)) &&
           (index >= options_.kept_answers || text.size() > 2 * reference.size() + kSpareBytes);
  }

  void start(size_t index) {
    const Prompt& prompt = prompts_[index];
    Request request = usual_;
    request.sampling.seed += index;
    Open open;
    if (prompt.conversation) {
      open.splitter = chat_.value().ask_in(request, *prompt.conversation, prompt.images);
    } else {
      if (!is_utf8(prompt.text)) fail("the prompt is not UTF-8 text");
      request.prompt = model_.encode_prompt(prompt.text);
    }
    impose_format(options_.format_rule, request, model_, chat_, open.splitter);
    const int64_t length = open.answer.prompt_tokens = std::ssize(request.prompt);
    if (length == 0) fail("the prompt is empty, so there is nothing to continue");
    const int64_t room = model_.runner.max_length() - length;
    if (room <= 0) {
      finished_[index] = {.ending = Ending::kFailed,
                          .failure = fmt::format("the prompt has {} tokens, which leaves none to "
                                                 "generate; raise {}",
                                                 length, model_.options.request.max_length.cited),
                          .prompt_tokens = length};
      return;
    }
    request.max_tokens = options_.max_new_tokens ? std::min(room, *options_.max_new_tokens)
                                                 : usual_output_tokens(model_, length, room);
    scheduler_.add(std::make_unique<Completion>(std::move(request), model_.tokenizer, open.mailbox,
                                                0, options_.gives_up_on_mismatch));
    open_.emplace(index, std::move(open));
  }

  // True once the request has ended.
  bool take_news(size_t index, Open& open) {
    const Progress news = std::move(open.mailbox->collect(0)[0]);
    if (news.ending == Ending::kFailed) throw Error(news.failure);
    if (news.tokens.empty() && !news.ending) return false;
    open.answer.tokens += std::ssize(news.tokens);
    open.reply.append(open.splitter ? split_progress(*open.splitter, news) : Reply{news.text});
    if (!news.ending) {
      if (should_give_up(index, open.reply.content)) open.mailbox->close();
      return false;
    }
    open.answer.text = std::move(open.reply.content);
    open.answer.reasoning = std::move(open.reply.reasoning);
    open.answer.ending = *news.ending;
    finished_[index] = std::move(open.answer);
    return true;
  }

  LoadedModel& model_;
  std::span<const Prompt> prompts_;
  const GenerationOptions& options_;
  Request usual_;
  std::optional<ChatModel> chat_;
  Scheduler scheduler_;
  std::map<size_t, Open> open_;
  std::map<size_t, Answer> finished_;  // Those that wait for an earlier one.
};

}  // namespace

void generate(LoadedModel& model, std::span<const Prompt> prompts, const GenerationOptions& options,
              FunctionRef<void(size_t, Answer&&)> visit) {
  Generator(model, prompts, options).run(visit);
}

std::vector<Answer> generate(LoadedModel& model, std::span<const Prompt> prompts,
                             const GenerationOptions& options) {
  std::vector<Answer> answers;
  generate(model, prompts, options, [&](size_t index, Answer&& answer) {
    if (answer.ending == Ending::kFailed) fail("prompt {}: {}", index + 1, answer.failure);
    answers.push_back(std::move(answer));
  });
  return answers;
}

}  // namespace weft
