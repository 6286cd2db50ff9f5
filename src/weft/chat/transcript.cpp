#include "weft/chat/transcript.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/chat/traits.h"

namespace weft {
namespace {

// One flag for each byte of a text.
class ByteMask {
 public:
  ByteMask(size_t size, bool is_set) : flags_(size, is_set ? '1' : '0') {}

  void set(TextSpan span, bool is_set) {
    if (!span.empty()) std::fill_n(&flags_[span.begin], span.end - span.begin, is_set ? '1' : '0');
  }

  std::vector<TextSpan> runs(TextSpan within) const {
    const std::string_view flags = std::string_view(flags_).substr(0, within.end);
    std::vector<TextSpan> runs;
    for (size_t at = within.begin; (at = flags.find('1', at)) != std::string::npos;
         at = runs.back().end)
      runs.push_back({at, std::min(flags.find('0', at), flags.size())});
    return runs;
  }

 private:
  std::string flags_;
};

class Transcriber {
 public:
  Transcriber(const Renderer& renderer, const TemplateTraits& traits,
              const Conversation& conversation, const ScoringOptions& options)
      : renderer_(renderer),
        traits_(traits),
        conversation_(conversation),
        messages_(conversation.messages),
        scores_prompts_(options.scores_prompts),
        first_scored_(options.scores_prompts ? 0 : options.first_scored),
        rendering_(renderer(conversation, false, first_scored_)) {}

  Transcript run() {
    restore_reasoning();
    refuse_omissions(renderer_, traits_, conversation_, rendering_, false, first_scored_);
    if (is_answer(messages_.size() - 1) && !traits_.always_prompts) close_last_answer();

    const bool has_blocks = !scores_prompts_ && !rendering_.generation_blocks.empty();
    ByteMask blocks(text_.size(), scores_prompts_);
    for (const TextSpan& block : rendering_.generation_blocks) blocks.set(block, true);
    ByteMask scored = blocks;
    for (size_t message = 0; message < messages_.size(); ++message) {
      const bool is_context = message < first_scored_ || messages_[message].contains("weight");
      if (!is_answer(message)) {
        if (is_context)
          scored.set(rendering_.turn_of(message).value_or(rendering_.contents[message]), false);
      } else if (scores_prompts_ ? is_context : !is_context || has_blocks) {
        std::vector<TextSpan> spans = spans_of(message);
        if (has_blocks) {
          scored.set({rendering_.turn_of(message).value_or(spans[0]).begin, spans[0].begin}, false);
          if (!is_context) spans = ending_after_blocks(spans.back(), blocks);
        }
        for (const TextSpan& span : spans) scored.set(span, !is_context);
      }
    }
    std::vector<TextSpan> runs = scored.runs({0, text_.size()});
    return {std::move(text_), std::move(runs)};
  }

 private:
  bool is_answer(size_t message) const { return messages_[message]["role"] == "assistant"; }
  bool is_result(size_t message) const {
    return message < messages_.size() && messages_[message]["role"] == "tool";
  }
  const std::string& closer_of(size_t answer) const {
    return messages_[answer].contains("tool_calls") ? traits_.call_closer : traits_.answer_closer;
  }
  std::string_view text_from(size_t offset) const { return std::string_view(text_).substr(offset); }

  void close_last_answer() {
    if (traits_.leaves_turns_open) text_ += closer_of(messages_.size() - 1);
    const jinja::Value* eos = renderer_.special_tokens.find_name("eos_token");
    if (traits_.needs_eos && eos != nullptr && !trim(text_).ends_with(eos->text()))
      text_ += eos->text();
  }

  std::string reasoning_of(const ConversationPart& part) const {
    const OrderedJson& message = messages_[part.message];
    if (part.kind == ConversationPart::kReasoning)
      return to_valid_utf8(trim(message["reasoning_content"].get_ref<const std::string&>()));
    const std::string content = to_valid_utf8(message["content"].get_ref<const std::string&>());
    return std::string(traits_.form.tags.split(content).value().reasoning.of(content));
  }

  // The last answer keeps its reasoning. So do the others where the model always writes a block,
  // since without one they would teach it a form that it must never write.
  void restore_reasoning() {
    if (!traits_.reasoning_block) return;
    std::map<size_t, size_t> lost;  // Parts, by their messages.
    for (size_t index = 0; index < rendering_.parts.size(); ++index) {
      const auto& [kind, message, call] = rendering_.parts[index];
      if ((kind == ConversationPart::kReasoning || kind == ConversationPart::kInlineReasoning) &&
          rendering_.written[index].empty() && is_target(messages_, message, first_scored_) &&
          (traits_.always_reasons || message + 1 == messages_.size()))
        lost[message] = index;
    }
    if (lost.empty()) return;
    const auto& [header, before, after] = *traits_.reasoning_block;
    std::vector<Rendering::Insertion> blocks;
    for (size_t message = traits_.always_reasons ? 0 : messages_.size() - 1;
         message < messages_.size(); ++message) {
      const std::optional<TextSpan> turn = rendering_.turn_of(message);
      if (!turn || !is_target(messages_, message, first_scored_)) continue;
      const size_t at = turn->begin + shared_start(turn->of(text_), header);
      if (text_from(at).starts_with(trim(before)) || (!blocks.empty() && at < blocks.back().offset))
        continue;
      const auto part = lost.find(message);
      const bool has_lost = part != lost.end();
      blocks.push_back(
          {at, before + (has_lost ? reasoning_of(rendering_.parts[part->second]) : "") + after});
      if (has_lost) rendering_.written[part->second] = {at, at + 1};
    }
    rendering_.insert(blocks);
  }

  // A template may start a new turn after a result, though its generation prompt does not.
  const std::optional<std::string>& opening_of(size_t answer, std::string_view turn) const {
    const std::optional<std::string>& usual = traits_.opening;
    if (answer == 0 || !is_result(answer - 1)) return usual;
    const bool starts_anew =
        usual && traits_.opening_after_result == "" &&
        turn.starts_with(usual->substr(0, usual->find(traits_.form.tags.open)));
    return starts_anew ? usual : traits_.opening_after_result;
  }

  // The generation prompt may go on to start the block of reasoning, or to close it. That is
  // context if the answer does the same.
  size_t end_of_prompt(TextSpan turn, std::string_view opening) const {
    const std::string_view text = turn.of(text_);
    const size_t shared = shared_start(text, opening);
    const ReasoningTags& tags = traits_.form.tags;
    const size_t closes = opening.find(tags.close);
    const size_t header = std::min(opening.find(tags.open), closes);
    if (header > shared) return turn.begin + shared;
    if (text.starts_with(opening)) {
      // The blank in an empty block is often one token with the prompt's last line break.
      const size_t next = std::min(text.find_first_not_of('\n', shared), text.size());
      return turn.begin + (text.substr(next).starts_with(tags.close) ? next : shared);
    }
    if (closes != std::string::npos && tags.close[1] == '/' &&
        text.substr(header).starts_with(tags.open)) {
      if (const size_t closed = text.find(tags.close); closed != std::string::npos)
        return turn.begin + closed + shared_start(text.substr(closed), opening.substr(closes));
    }
    return turn.begin + header;
  }

  // The token that ends a turn may be written after it, with the next message or after the last.
  size_t end_of_turn(size_t answer, TextSpan span) const {
    if (answer + 1 == messages_.size() && !traits_.always_prompts) return text_.size();
    const std::string_view rest = text_from(span.end);
    if (!traits_.always_prompts && !traits_.epilogue.empty() && rest.starts_with(traits_.epilogue))
      return span.end + traits_.epilogue.size();
    const size_t gap = std::min(rest.find_first_not_of(" \n"), rest.size());
    const std::string_view tag = leading_tag(rest.substr(gap));
    const std::string& closer = closer_of(answer);
    const bool is_closed = !closer.empty() && trim(span.of(text_)).ends_with(closer);
    const bool is_closer = !is_closed && (traits_.leaves_turns_open || tag == closer);
    return is_closer && !tag.empty() ? span.end + gap + tag.size() : span.end;
  }

  // A template may write tools' results within the turn of the answer that called them.
  std::vector<TextSpan> spans_of(size_t answer) const {
    const std::optional<TextSpan> turn = rendering_.turn_of(answer);
    size_t next = answer + 1;
    while (is_result(next)) ++next;
    const auto holds = [&](size_t other) {
      return other < messages_.size() && !rendering_.contents[other].empty() &&
             turn->holds(rendering_.contents[other].begin);
    };
    if (!turn || holds(answer - 1) || holds(next)) return {span_by_prefixes(answer)};
    const std::optional<std::string>& opening = opening_of(answer, turn->of(text_));
    if (!opening) return {span_by_prefixes(answer)};
    std::vector<TextSpan> spans = {{end_of_prompt(*turn, *opening), turn->end}};
    for (size_t result = answer + 1; result < next; ++result) {
      const std::optional<TextSpan> inner = rendering_.turn_of(result);
      if (!inner && holds(result)) return {span_by_prefixes(answer)};
      if (!inner || !spans.back().holds(inner->begin)) continue;
      spans.back().end = inner->begin;
      spans.push_back({inner->end, turn->end});
    }
    if (spans.size() > 1 && trimmed_span(text_, spans.back()).empty()) spans.pop_back();
    spans[0].end = end_of_turn(answer, spans[0]);
    return spans;
  }

  // The answer lies where the texts of the conversation before it and through it end.
  TextSpan span_by_prefixes(size_t answer) const {
    const auto shared_with = [&](size_t count, bool prompts) {
      const Conversation prefix = {
          OrderedJson(messages_.begin(), messages_.begin() + static_cast<int64_t>(count)),
          conversation_.variables};
      return count == 0 ? 0 : shared_start(text_, renderer_(prefix, prompts, first_scored_).text);
    };
    TextSpan span = {shared_with(answer, true), shared_with(answer + 1, false)};
    if (const TextSpan own = rendering_.contents[answer]; !own.empty()) {
      if (span.begin >= own.end || (answer > 0 && span.begin < rendering_.contents[answer - 1].end))
        span.begin = own.begin;
      if (span.end <= own.end) {
        const bool is_closed = !trailing_tag(trim(own.of(text_))).empty();
        span.end = own.end + (is_closed ? 0 : leading_tag(text_from(own.end)).size());
      }
    }
    if (span.empty())
      fail("{} writes nothing for message {}, so it cannot be scored; remove the message",
           renderer_.program.name, answer + 1);
    return span;
  }

  // Generation tags say what of an answer is scored, but may leave out the token that ends it.
  std::vector<TextSpan> ending_after_blocks(TextSpan span, const ByteMask& blocks) const {
    const std::vector<TextSpan> tagged = blocks.runs(span);
    if (tagged.empty() || contains(traits_.end_tags, trailing_tag(trim(tagged.back().of(text_)))))
      return {};
    const TextSpan rest = trimmed_span(text_, {tagged.back().end, span.end});
    return {{rest.end - trailing_tag(rest.of(text_)).size(), rest.end}};
  }

  const Renderer& renderer_;
  const TemplateTraits& traits_;
  const Conversation& conversation_;
  const OrderedJson& messages_;
  bool scores_prompts_;
  size_t first_scored_;
  Rendering rendering_;
  std::string& text_ = rendering_.text;
};

}  // namespace

Transcript transcript_of(const Renderer& renderer, const TemplateTraits& traits,
                         const Conversation& conversation, const ScoringOptions& options) {
  return Transcriber(renderer, traits, conversation, options).run();
}

}  // namespace weft
