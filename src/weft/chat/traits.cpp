#include "weft/chat/traits.h"

#include <algorithm>

#include "weft/base/error.h"

namespace weft {
namespace {

using PartKind = ConversationPart::Kind;
using enum ConversationPart::Kind;

constexpr const char* kThought = "Let me see.";

OrderedJson sample_message(const char* role, const std::string& content) {
  return {{"role", role}, {"content", content}};
}

OrderedJson with_field(OrderedJson message, const char* name, OrderedJson value) {
  message[name] = std::move(value);
  return message;
}

OrderedJson sample_call(const std::string& id = "") {
  OrderedJson call = {{"type", "function"},
                      {"function", {{"name", "look_up"}, {"arguments", {{"word", "weft"}}}}}};
  return id.empty() ? call : with_field(call, "id", id);
}

OrderedJson sample_tools() {
  return parse_ordered_json(R"([{"type": "function", "function": {
    "name": "look_up", "description": "Looks a word up",
    "parameters": {"type": "object", "required": ["word"],
                   "properties": {"word": {"type": "string", "description": "The word"}}}}}])");
}

// The tags at which the template splits text, in its order.
void find_split_tags(const jinja::Node& node, Strings& tags) {
  if (node.form == jinja::Form::kCall && node.children.size() > 1 &&
      node.children[0].name.ends_with("split") &&
      node.children[1].constant.is(jinja::Kind::kString)) {
    const std::string& text = node.children[1].constant.text();
    if (!text.empty() && leading_tag(text) == text) tags.push_back(text);
  }
  for (const jinja::Node& child : node.children) find_split_tags(child, tags);
}

// A template that has tags of its own for reasoning cuts it off at the closing one.
ReasoningTags reasoning_tags_of(const TemplateProgram& program) {
  if (program.mentions(ReasoningTags().close)) return {};
  Strings tags;
  find_split_tags(program.body, tags);
  for (const std::string& tag : tags) {
    if (tag[1] == '/') return {tag[0] + tag.substr(2), tag};
    if (tag[1] != '|' && tag.ends_with("|>"))
      return {"<|" + tag.substr(1, tag.size() - 3) + '>', tag};
  }
  return {};
}

// The first message becomes the last.
void renumber_without_first(Rendering& sample) {
  const size_t count = sample.contents.size();
  for (ConversationPart& part : sample.parts) part.message = (part.message + count - 1) % count;
  std::ranges::rotate(sample.contents, sample.contents.begin() + 1);
  std::ranges::rotate(sample.passes, sample.passes.begin() + 1);
}

// Each sample's answer is its second message.
class Prober {
 public:
  Prober(const TemplateProgram& program, const jinja::Dict& special_tokens, OrderedJson variables,
         FunctionRef<bool(std::string_view)> is_token)
      : renderer_{program, special_tokens, form_},
        variables_(std::move(variables)),
        is_token_(is_token) {
    if (variables_.contains("tools")) variables_["tools"] = sample_tools();
  }

  TemplateTraits run() {
    const TemplateProgram& program = renderer_.program;
    form_.has_developer = program.mentions("'developer'") || program.mentions("\"developer\"");
    form_.tags = reasoning_tags_of(program);
    if (!find_content_form()) {
      needs_system_ = true;
      needs_system_ = find_content_form();
    }
    traits_.writes_system = writes(render({system_, question_}, true), kContent, 0);
    find_call_form();
    find_reasoning_form();
    find_reasoning_block();
    traits_.opening = opening_after({question_});
    traits_.opening_after_result = opening_after({question_, call_, result_});
    find_endings();
    return traits_;
  }

 private:
  using Sample = std::optional<Rendering>;

  // Nothing if the template refuses it. All the samples together get one rendering's steps.
  Sample render(std::vector<OrderedJson> messages, bool prompts = false) const {
    if (jinja::steps_ever_spent() - first_step_ > jinja::kMaxSteps) return std::nullopt;
    try {
      const bool adds_system = needs_system_ && messages[0] != system_;
      if (adds_system) messages.insert(messages.begin(), system_);
      Rendering sample = renderer_({OrderedJson(messages), variables_}, prompts, 0);
      if (adds_system) renumber_without_first(sample);
      return sample;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  static bool writes(const Sample& sample, PartKind kind, size_t message = 1) {
    return sample && !sample->span_of(message, kind).empty();
  }

  Sample as_last(const OrderedJson& answer) const { return render({question_, answer}); }
  Sample as_earlier(const OrderedJson& answer) const {
    if (answer.contains("tool_calls")) return render({question_, answer, result_, answer_});
    return render({question_, answer, sample_message("user", "And then?"), answer_});
  }
  static OrderedJson reasoned(const OrderedJson& answer) {
    return with_field(answer, "reasoning_content", kThought);
  }

  bool find_content_form() {
    if (writes(as_last(answer_), kContent)) return true;
    form_.content_as_parts = true;
    form_.content_as_parts = writes(as_last(answer_), kContent);
    return form_.content_as_parts;
  }

  // An object that is printed as it stands comes out as Python's, and not as JSON.
  bool takes_calls() const {
    const Sample sample = as_earlier(call_);
    return writes(sample, kCall) && writes(sample, kArguments) &&
           sample->text.find("{'word': ") == std::string::npos;
  }

  bool find_form_that_takes_calls() {
    using enum MessageForm::CallIds;
    for (const MessageForm::CallIds ids : {kAsGiven, kNineCharacters}) {
      for (const bool is_null : {false, true}) {
        for (const bool is_text : {false, true}) {
          form_.call_ids = ids;
          form_.null_beside_calls = is_null;
          form_.arguments_as_text = is_text;
          if (takes_calls()) return true;
        }
      }
    }
    return false;
  }

  void find_call_form() {
    const MessageForm usual = form_;
    if (!find_form_that_takes_calls()) form_ = usual;
    traits_.writes_calls = writes(as_earlier(call_), kCall);
    if (form_.call_ids != MessageForm::CallIds::kAsGiven) {
      form_.call_ids = MessageForm::CallIds::kRequired;
      if (!as_last(with_field(call_, "tool_calls", OrderedJson::array({sample_call("a")}))))
        form_.call_ids = MessageForm::CallIds::kNineCharacters;
    }
    traits_.writes_words_beside_calls =
        writes(as_last(with_field(call_, "content", "Wait.")), kContent);
    form_.has_one_text_beside_calls = traits_.writes_words_beside_calls &&
                                      !as_last(reasoned(with_field(call_, "content", "Wait.")));
    // Transformers leaves out a content that is null, which not every template survives.
    form_.omits_null_content = true;
    const Sample without = as_earlier(with_field(call_, kHasNoContent, true));
    form_.omits_null_content =
        writes(without, kCall) && without->text.find("None") == std::string::npos;
  }

  void find_reasoning_form() {
    const ReasoningTags& tags = form_.tags;
    const Sample plain = as_last(answer_);
    const Sample inlined = as_last(with_field(
        answer_, "content", fmt::format("{}\n{}\n{}\n\nSo.", tags.open, kThought, tags.close)));
    form_.hides_tags = inlined && !writes(inlined, kInlineReasoning);
    if (writes(as_last(reasoned(answer_)), kReasoning) ||
        writes(as_last(reasoned(call_)), kReasoning)) {
      traits_.writes_reasoning = true;
      return;
    }
    form_.reasoning = MessageForm::Reasoning::kPart;
    const Sample parted = as_last(reasoned(answer_));
    traits_.writes_reasoning = writes(parted, kReasoning) &&
                               parted->text.find("'type'") == std::string::npos &&
                               parted->text.find("\"type\": \"thinking\"") == std::string::npos;
    if (traits_.writes_reasoning) return;
    // Where the template has closed the block, it is set not to reason.
    traits_.writes_reasoning = plain && plain->text.find(tags.close) == std::string::npos &&
                               tags.close[1] == '/' &&
                               renderer_.program.mentions(tags.close.substr(2));
    form_.reasoning =
        traits_.writes_reasoning ? MessageForm::Reasoning::kInline : MessageForm::Reasoning::kField;
  }

  // What an answer's turn has before that part.
  static std::optional<std::string> lead_in(const Sample& sample, PartKind kind) {
    const std::optional<TextSpan> turn = writes(sample, kind) ? sample->turn_of(1) : std::nullopt;
    if (!turn) return std::nullopt;
    return std::string(TextSpan{turn->begin, sample->span_of(1, kind).begin}.of(sample->text));
  }

  void find_reasoning_block() {
    if (form_.reasoning != MessageForm::Reasoning::kField) return;
    for (const auto& [answer, kind] : {std::pair(answer_, kContent), {call_, kCall}}) {
      const std::optional<std::string> with = lead_in(as_last(reasoned(answer)), kind);
      const std::optional<std::string> without =
          lead_in(kind == kCall ? as_last(answer) : as_earlier(answer), kind);
      const size_t thought = with && without ? with->find(kThought) : std::string::npos;
      if (thought == std::string::npos) continue;
      const size_t header = shared_start(*with, *without);
      const size_t end = thought + std::string_view(kThought).size();
      const std::string rest = without->substr(std::min(header, without->size()));
      if (header > thought || !with->substr(end).ends_with(rest)) return;
      const TemplateTraits::ReasoningBlock& block =
          traits_.reasoning_block.emplace(TemplateTraits::ReasoningBlock{
              with->substr(0, header), with->substr(header, thought - header),
              with->substr(end, with->size() - end - rest.size())});
      traits_.always_reasons =
          !trim(block.before).empty() && !trim(block.after).empty() &&
          lead_in(as_last(answer), kind) == block.header + block.before + block.after + rest;
      return;
    }
  }

  // The two texts are aligned at the end of the last message that both have, or else of its turn.
  std::optional<std::string> opening_after(std::vector<OrderedJson> messages) const {
    const size_t last = messages.size() - 1;
    const Sample prompt = render(messages, true);
    messages.push_back(answer_);
    const Sample answered = render(messages);
    if (!writes(prompt, kContent, last) || !writes(answered, kContent, last)) return std::nullopt;
    const std::optional<TextSpan> turn = answered->turn_of(last + 1);
    if (!turn || turn->begin < answered->contents[last].end) return std::nullopt;
    const std::string_view gap =
        TextSpan{answered->contents[last].end, turn->begin}.of(answered->text);
    const std::string rest = prompt->text.substr(prompt->contents[last].end);
    if (rest.starts_with(gap)) return rest.substr(gap.size());
    const std::optional<TextSpan> last_turn = prompt->turn_of(last);
    if (!last_turn) return std::nullopt;
    return prompt->text.substr(last_turn->end);
  }

  std::string token_or_nothing(std::string_view tag) const {
    return std::string(!tag.empty() && is_token_(tag) ? tag : "");
  }

  // The tag with which the answer's turn ends, or else that which follows the turn.
  std::string closer_in(const Sample& sample, bool is_last) const {
    if (!sample || sample->contents[1].empty()) return "";
    const std::string_view text = sample->text;
    const std::optional<TextSpan> turn = sample->turn_of(1);
    size_t end = turn && (!is_last || traits_.always_prompts) ? turn->end : text.size();
    if (!is_last && !sample->passes[2].empty()) end = std::min(end, sample->passes[2][0].begin);
    if (!is_last && !turn) return "";
    return token_or_nothing(is_closed_by_next_ ? leading_tag(trim(text.substr(end)))
                                               : trailing_tag(trim(text.substr(0, end))));
  }

  // Whether more of an answer follows the tag, so that decoding must not stop at it.
  bool stands_within_an_answer(const std::string& tag) const {
    const OrderedJson two_calls =
        with_field(call_, "tool_calls", OrderedJson::array({sample_call(), sample_call()}));
    return std::ranges::any_of(std::array{reasoned(answer_), two_calls, reasoned(two_calls)},
                               [&](const OrderedJson& answer) {
                                 const Sample sample = as_last(answer);
                                 return sample && sample->contents[1].of(sample->text).find(tag) !=
                                                      std::string::npos;
                               });
  }

  void find_endings() {
    const Sample last = as_last(answer_);
    const Sample earlier = as_earlier(answer_);
    if (const std::optional<TextSpan> turn =
            writes(last, kContent) ? last->turn_of(1) : std::nullopt) {
      traits_.epilogue = last->text.substr(turn->end);
      traits_.always_prompts =
          !trim(traits_.epilogue).empty() && traits_.epilogue == traits_.opening;
      const size_t end = traits_.always_prompts ? turn->end : last->text.size();
      traits_.leaves_turns_open = trimmed_span(last->text, {last->contents[1].end, end}).empty();
    }
    // A template may leave only the last turn open.
    is_closed_by_next_ = traits_.leaves_turns_open && closer_in(earlier, false).empty();
    const std::string earlier_closer = closer_in(earlier, false);
    const std::string earlier_call_closer = closer_in(as_earlier(call_), false);
    const bool is_open = traits_.leaves_turns_open;
    traits_.answer_closer = is_open ? earlier_closer : closer_in(last, true);
    traits_.call_closer = is_open ? earlier_call_closer : closer_in(as_last(call_), true);
    if (is_open && traits_.answer_closer.empty()) {
      traits_.leaves_turns_open = false;
      traits_.needs_eos = true;
    }
    for (const std::string& tag : {traits_.answer_closer, traits_.call_closer, earlier_closer}) {
      if (!tag.empty() && !contains(traits_.end_tags, tag) && !stands_within_an_answer(tag))
        traits_.end_tags.push_back(tag);
    }
  }

  TemplateTraits traits_;
  MessageForm& form_ = traits_.form;
  Renderer renderer_;
  OrderedJson variables_;
  FunctionRef<bool(std::string_view)> is_token_;
  const int64_t first_step_ = jinja::steps_ever_spent();
  bool needs_system_ = false;
  bool is_closed_by_next_ = false;
  const OrderedJson system_ = sample_message("system", "Be brief.");
  const OrderedJson question_ = sample_message("user", "What is it?");
  const OrderedJson answer_ = sample_message("assistant", "A thread.");
  const OrderedJson call_ = with_field(sample_message("assistant", ""), "tool_calls",
                                       OrderedJson::array({sample_call()}));
  const OrderedJson result_ = sample_message("tool", "crosswise");
};

}  // namespace

TemplateTraits TemplateTraits::of(const TemplateProgram& program, const jinja::Dict& special_tokens,
                                  const OrderedJson& variables,
                                  FunctionRef<bool(std::string_view tag)> is_token) {
  return Prober(program, special_tokens, variables, is_token).run();
}

}  // namespace weft
