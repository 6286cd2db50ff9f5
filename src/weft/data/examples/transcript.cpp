#include "weft/data/examples/transcript.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft {
namespace {

size_t shared_length(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

// A message's place is where the renderings of the conversation before and after it end. Some
// templates write the last turn unlike the others, so that these are not the start of the whole;
// a stand-in for the message's content then shows where it lies.
class Transcript {
 public:
  Transcript(const ChatTemplate& chat_template, const ImageMarkers* markers,
             const OrderedJson& messages, OrderedJson variables)
      : template_(chat_template),
        markers_(markers),
        messages_(messages),
        variables_(std::move(variables)),
        text_(render(messages, messages.size())),
        tokens_(chat_template.encode(text_)) {}

  const Tokens& tokens() const { return tokens_; }

  int64_t start_of(size_t message) const {
    const std::string prompt = render(messages_, message, true);
    if (text_.starts_with(prompt) || text_.starts_with(render(messages_, message)))
      return common_start(template_.encode(prompt), tokens_);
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

 private:
  static constexpr std::string_view kStandIn = "\uE000stand-in\uE000";

  std::string render(const OrderedJson& messages, size_t count, bool asks = false) const {
    OrderedJson variables = variables_;
    variables["messages"] =
        OrderedJson(messages.begin(), messages.begin() + static_cast<int64_t>(count));
    variables["add_generation_prompt"] = asks;
    std::string text =
        template_.render(variables.dump(-1, ' ', false, OrderedJson::error_handler_t::replace));
    return markers_ == nullptr ? text : markers_->prepared(std::move(text));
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
    while (offset > 0 && offset < text_.size() && (text_[offset] & 0xC0) == 0x80) --offset;
    return common_start(template_.encode(std::string_view(text_).substr(0, offset)), tokens_);
  }

  const ChatTemplate& template_;
  const ImageMarkers* markers_;
  const OrderedJson& messages_;
  OrderedJson variables_;
  std::string text_;
  Tokens tokens_;
};

}  // namespace

int64_t common_start(const Tokens& a, const Tokens& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

Example::Sequence transcribe(const ChatTemplate& chat_template, const ImageMarkers* markers,
                             const OrderedJson& messages, OrderedJson variables,
                             size_t first_scored) {
  const Transcript transcript(chat_template, markers, messages, std::move(variables));
  Example::Sequence sequence = {
      transcript.tokens(), std::vector<int32_t>(transcript.tokens().size(), Example::kContext)};
  for (size_t message = first_scored; message < messages.size(); ++message) {
    if (messages[message]["role"] != "assistant") continue;
    const int64_t start = transcript.start_of(message);
    const int64_t end = transcript.end_of(message);
    if (end <= start)
      fail("the chat template writes nothing for message {}, so it cannot be scored", message + 1);
    std::fill(sequence.roles.begin() + start, sequence.roles.begin() + end, Example::kScored);
  }
  return sequence;
}

}  // namespace weft
