#include "weft/data/examples/legacy_scoring.h"

#include <algorithm>
#include <set>

#include "weft/base/error.h"
#include "weft/base/utf8.h"
#include "weft/data/examples/token_roles.h"

namespace weft {
namespace {

size_t shared_length(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

struct TokenSpan {
  int64_t start;
  int64_t end;
};

// A message's place is where the renderings of the conversation before and after it end. Some
// templates write the last turn unlike the others, so that these are not the start of the whole;
// a stand-in for the message's content then shows where it lies.
class PrefixedText {
 public:
  PrefixedText(const ChatRenderer& renderer, OrderedJson messages, const OrderedJson& variables)
      : renderer_(renderer),
        messages_(std::move(messages)),
        variables_(variables),
        text_(render(messages_, messages_.size())),
        tokens_(renderer.encode(text_)) {}

  const Tokens& tokens() const { return tokens_; }

  // It takes as long as the conversation is.
  TokenSpan span_of(size_t message) const {
    const TokenSpan span = {start_of(message), end_of(message)};
    if (span.end <= span.start)
      fail("the chat template writes nothing for message {}, so it cannot be scored", message + 1);
    return span;
  }

 private:
  static constexpr std::string_view kStandIn = "\uE000stand-in\uE000";

  int64_t start_of(size_t message) const {
    const std::string prompt = render(messages_, message, true);
    if (text_.starts_with(prompt) || text_.starts_with(render(messages_, message)))
      return common_start(renderer_.encode(prompt), tokens_);
    const std::string probe = render(with_stand_in(message), messages_.size());
    return tokens_before(std::min(find_stand_in(probe, message), shared_length(probe, text_)));
  }

  int64_t end_of(size_t message) const {
    if (message + 1 == messages_.size()) return std::ssize(tokens_);
    if (const std::string so_far = render(messages_, message + 1); text_.starts_with(so_far))
      return tokens_before(so_far.size());
    const auto after_stand_in = [&](size_t count) {
      const std::string probe = render(with_stand_in(message), count);
      return probe.substr(find_stand_in(probe, message) + kStandIn.size());
    };
    const std::string rest = after_stand_in(messages_.size());
    const size_t content_end = text_.size() - std::min(rest.size(), text_.size());
    return std::max(tokens_before(content_end + shared_length(rest, after_stand_in(message + 1))),
                    std::min(tokens_before(content_end) + 1, std::ssize(tokens_)));
  }

  std::string render(const OrderedJson& messages, size_t count, bool asks = false) const {
    OrderedJson variables = variables_;
    variables["messages"] =
        OrderedJson(messages.begin(), messages.begin() + static_cast<int64_t>(count));
    variables["add_generation_prompt"] = asks;
    return renderer_.render(variables.dump(-1, ' ', false, OrderedJson::error_handler_t::replace));
  }

  OrderedJson with_stand_in(size_t message) const {
    OrderedJson changed = messages_;
    changed[message]["content"] = kStandIn;
    return changed;
  }

  static size_t find_stand_in(const std::string& probe, size_t message) {
    const size_t at = probe.find(kStandIn);
    if (at == std::string::npos)
      fail("the chat template leaves out message {}, so it cannot be scored", message + 1);
    return at;
  }

  int64_t tokens_before(size_t offset) const {
    offset = character_start(text_, offset);
    return common_start(renderer_.encode(std::string_view(text_).substr(0, offset)), tokens_);
  }

  const ChatRenderer& renderer_;
  OrderedJson messages_;
  const OrderedJson& variables_;
  std::string text_;
  Tokens tokens_;
};

// Finds each answer in an excerpt of a few turns, where a turn is an answer and the messages up to
// the next. Every excerpt has the turns that templates treat specially: what precedes the first
// answer, the one with the user's last message, and the last.
// Gives nothing unless the excerpts' tokens add up to those of the whole.
std::optional<std::vector<TokenSpan>> spans_by_excerpts(const ChatRenderer& renderer,
                                                        const OrderedJson& messages,
                                                        const OrderedJson& variables,
                                                        const Tokens& whole, size_t first_scored) {
  std::vector<size_t> starts = {0};  // Each turn's first message, and the end.
  size_t last_question = 0;
  for (size_t message = 0; message < messages.size(); ++message) {
    if (messages[message]["role"] == "assistant") starts.push_back(message);
    if (messages[message]["role"] == "user") last_question = starts.size() - 1;
  }
  const std::set<size_t> frame = {0, last_question, starts.size() - 1};
  starts.push_back(messages.size());
  // With the place in it of the turn's first message.
  const auto with_turn = [&](size_t turn) {
    std::set<size_t> turns = frame;
    turns.insert(turn);
    OrderedJson excerpt = OrderedJson::array();
    size_t place = 0;
    for (const size_t taken : turns) {
      if (taken == turn) place = excerpt.size();
      for (size_t message = starts[taken]; message < starts[taken + 1]; ++message)
        excerpt.push_back(messages[message]);
    }
    return std::pair(PrefixedText(renderer, std::move(excerpt), variables), place);
  };

  const int64_t frame_tokens = std::ssize(with_turn(0).first.tokens());
  std::vector<TokenSpan> spans;
  int64_t left_out = 0;  // Tokens of the earlier turns that are not in the frame.
  for (size_t turn = 1; turn + 1 < starts.size(); ++turn) {
    const auto [excerpt, answer] = with_turn(turn);
    const Tokens& tokens = excerpt.tokens();
    if (starts[turn] >= first_scored) {
      const TokenSpan own = excerpt.span_of(answer);
      const TokenSpan span = {own.start + left_out, own.end + left_out};
      if (span.start < 0 || span.end > std::ssize(whole) ||
          !std::equal(tokens.begin() + own.start, tokens.begin() + own.end,
                      whole.begin() + span.start))
        return std::nullopt;
      spans.push_back(span);
    }
    left_out += std::ssize(tokens) - frame_tokens;
  }
  if (frame_tokens + left_out != std::ssize(whole)) return std::nullopt;
  return spans;
}

}  // namespace

TokenSequence legacy_sequence(const ChatRenderer& renderer, const OrderedJson& messages,
                              const OrderedJson& variables, size_t first_scored) {
  constexpr size_t kMostAnswersFoundDirectly = 8;
  const PrefixedText whole_text(renderer, messages, variables);
  std::vector<size_t> answers;
  for (size_t message = first_scored; message < messages.size(); ++message) {
    if (messages[message]["role"] == "assistant") answers.push_back(message);
  }
  std::optional<std::vector<TokenSpan>> spans;
  try {
    if (answers.size() > kMostAnswersFoundDirectly)
      spans = spans_by_excerpts(renderer, messages, variables, whole_text.tokens(), first_scored);
  } catch (const Error&) {
    spans.reset();  // A template may refuse an excerpt of a conversation that it takes whole.
  }
  if (!spans) {
    spans.emplace();
    for (const size_t answer : answers) spans->push_back(whole_text.span_of(answer));
  }
  TokenSequence sequence = {whole_text.tokens(), std::vector<int32_t>(whole_text.tokens().size(),
                                                                      TokenSequence::kContext)};
  for (const auto& [start, end] : *spans)
    std::fill(sequence.roles.begin() + start, sequence.roles.begin() + end, TokenSequence::kScored);
  return sequence;
}

}  // namespace weft
