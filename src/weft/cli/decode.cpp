#include "weft/decode/decode.h"

#include "weft/base/error.h"
#include "weft/base/log.h"
#include "weft/base/stopwatch.h"
#include "weft/cli/commands.h"
#include "weft/decode/answer_file.h"
#include "weft/grammar/lark.h"
#include "weft/grammar/schema.h"
#include "weft/io/file.h"
#include "weft/job/data_argument.h"
#include "weft/job/decoding.h"

namespace weft {
namespace {

std::string format_rule_of(const DecodeFlags& flags) {
  constexpr int64_t kMostFileBytes = 4 << 20;
  if (!flags.choices.empty())
    return with_context([&] { return choice_rule(flags.choices, true); }, "{}", "--choice");
  if (!flags.schema) return "";
  const std::string& given = *flags.schema;
  const std::string text =
      trim(given).starts_with('{') ? given : read_text_file(given, kMostFileBytes);
  return with_context([&] { return json_rule(parse_ordered_json(text)); }, "--schema {}",
                      excerpt(given));
}

const char* length_setting(const DecodeFlags& flags) {
  return flags.max_tokens ? "--max-tokens" : "max_target_length";
}

int decode_prompt(const ConfigSources& sources, const DecodeFlags& flags,
                  const std::string& format_rule) {
  bool has_chosen_form = false;
  const auto prepare = [&](const JobSpec& job) {
    has_chosen_form = job.config.is_set("use_chat_template");
    return int64_t{1};
  };
  return run_decoding(sources, prepare, [&](LoadedModel& model) {
    const RequestOptions& asked = model.options.request;
    if (!has_chosen_form && !asked.uses_chat_template && asked.image_paths.empty() &&
        has_own_chat_template(model.options.chat, model.tokenizer))
      log_info("the prompt is plain text; use_chat_template=true makes it a chat message");
    const Decoded output = decode(model, flags.max_tokens, format_rule);
    if (!output.reasoning.empty()) log_info("reasoning: {}", output.reasoning);
    log_result("Input `{}` -> `{}`", asked.prompt, output.text);
    for (const TokenScore& score : output.scores)
      log_result("token {}: log-probability {:.6f}", score.own.token, score.own.log_probability);
    if (output.is_cut_off && !format_rule.empty())
      fail("the answer was cut off before its format was complete; raise {}",
           length_setting(flags));
    if (!output.text.starts_with(asked.expected_start.value))
      fail("the output does not start with {}", asked.expected_start.cited);
    return 0;
  });
}

int decode_file(const ConfigSources& sources, const DecodeFlags& flags,
                const std::string& format_rule) {
  check_answer_path(flags.output, flags.input);
  PromptRows input;
  const auto prepare = [&](const JobSpec& job) {
    input = read_prompts_for(job, flags.input);
    return offline_batch_slots(job.config);
  };
  return run_decoding(sources, prepare, [&](LoadedModel& model) {
    const Stopwatch clock;
    const AnswerCounts counts =
        answer_file(model, input, flags.output,
                    {.max_new_tokens = flags.max_tokens, .format_rule = format_rule});
    log_info("answered {} prompt(s) with {} tokens in {:.1f}s{}",
             std::ssize(input.prompts) - counts.unanswered, counts.tokens, clock.seconds(),
             flags.output.empty() ? "" : "; wrote " + flags.output);
    if (counts.cut_off > 0)
      log_warning("{} answer(s) were cut off; raise {}", counts.cut_off, length_setting(flags));
    if (counts.unanswered > 0)
      fail("{} prompt(s) have no answer. The first is {}", counts.unanswered, counts.first_failure);
    if (counts.cut_off > 0 && !format_rule.empty())
      fail("the answers that were cut off do not follow the format");
    return 0;
  });
}

}  // namespace

void save_quantized_once(const JobSpec& job, Processes& processes) {
  processes.gather_results(Channel::kMain, [&] {
    if (processes.rank() == 0) save_quantized_weights(job);
    return "";
  });
}

int lead_or_follow(LoadedModel& model, FunctionRef<int(LoadedModel&)> work) {
  if (model.runner.weights().runtime().processes().rank() != 0) {
    model.runner.follow(model.draft.get());
    return 0;
  }
  const int status = work(model);
  model.runner.dismiss_followers();
  return status;
}

int run_decoding(const ConfigSources& sources, FunctionRef<int64_t(const JobSpec&)> prepare,
                 FunctionRef<int(LoadedModel&)> work) {
  return run_job(sources, Job::kDecode, [&](const JobSpec& job, Runtime& runtime) {
    const int64_t batch_slots = prepare(job);
    save_quantized_once(job, runtime.processes());
    return lead_or_follow(*load_model(job, runtime, batch_slots), work);
  });
}

int decode_command(const ConfigSources& sources, const DecodeFlags& flags) {
  return (flags.input.empty() ? decode_prompt : decode_file)(sources, flags, format_rule_of(flags));
}

}  // namespace weft
