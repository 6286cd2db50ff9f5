#include "weft/chat/rendering.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/chat/variables.h"

namespace weft {
namespace {

void place_marks(const jinja::Marks& marks, Rendering& rendering) {
  for (const jinja::Mark& mark : marks) {
    const TextSpan span = {mark.begin, mark.end};
    if (mark.cause == jinja::Mark::kGeneration) {
      rendering.generation_blocks.push_back(span);
    } else if (mark.cause == jinja::Mark::kPass) {
      rendering.passes[rendering.parts[mark.origin].message].push_back(span);
    } else if (rendering.written[mark.origin].empty()) {
      rendering.written[mark.origin] = span;
    } else if (rendering.written[mark.origin].end == span.begin) {
      rendering.written[mark.origin].end = span.end;
    }
  }
  for (size_t index = 0; index < rendering.parts.size(); ++index) {
    const ConversationPart& part = rendering.parts[index];
    const TextSpan span = rendering.written[index];
    if (span.empty() || part.kind == ConversationPart::kRole ||
        part.kind == ConversationPart::kTools)
      continue;
    TextSpan& all = rendering.contents[part.message];
    all =
        all.empty() ? span : TextSpan{std::min(all.begin, span.begin), std::max(all.end, span.end)};
  }
}

template <typename Work>
auto at_some_line_of(const std::string& name, const Work& work) {
  int line = 1;
  return with_context([&] { return work(line); }, "{}, line {}", name, line);
}

}  // namespace

TemplateProgram::TemplateProgram(std::string_view text, std::string label)
    : source(text),
      name(std::move(label)),
      body(at_some_line_of(name, [&](int& line) { return jinja::parse(source, line); })) {}

jinja::Value TemplateProgram::run(const jinja::Dict& variables) const {
  return at_some_line_of(name, [&](int& line) { return jinja::evaluate(body, variables, line); });
}

TextSpan Rendering::span_of(size_t message, ConversationPart::Kind kind) const {
  for (size_t index = 0; index < parts.size(); ++index) {
    if (parts[index].message == message && parts[index].kind == kind) return written[index];
  }
  return {};
}

std::optional<TextSpan> Rendering::turn_of(size_t message) const {
  const TextSpan own = contents[message];
  std::optional<TextSpan> turn;
  // An outer pass comes after those within it.
  for (const TextSpan& pass : passes[message]) {
    if (own.empty() || pass.holds(own.begin)) turn = pass;
  }
  return turn;
}

void Rendering::insert(const std::vector<Insertion>& insertions) {
  std::string longer;
  std::vector<size_t> added = {0};
  size_t copied = 0;
  for (const Insertion& insertion : insertions) {
    longer.append(text, copied, insertion.offset - copied).append(insertion.text);
    copied = insertion.offset;
    added.push_back(added.back() + insertion.text.size());
  }
  text = longer.append(text, copied);
  const auto shift = [&](std::vector<TextSpan>& spans) {
    for (TextSpan& span : spans) {
      for (size_t* offset : {&span.begin, &span.end})
        *offset += added[std::ranges::lower_bound(insertions, *offset, {}, &Insertion::offset) -
                         insertions.begin()];
    }
  };
  for (std::vector<TextSpan>* spans : {&written, &contents, &generation_blocks}) shift(*spans);
  for (std::vector<TextSpan>& spans : passes) shift(spans);
}

Rendering Renderer::operator()(const Conversation& conversation, bool add_generation_prompt,
                               size_t first_scored) const {
  jinja::renew_budget();
  FittedConversation fitted =
      fit_conversation(conversation, form, default_variables(special_tokens), first_scored);
  fitted.variables.set("add_generation_prompt", add_generation_prompt);
  require_supported(fitted.variables);
  const jinja::Value output = program.run(fitted.variables);
  Rendering rendering = {.text = output.text(), .parts = std::move(fitted.parts)};
  if (form.hides_tags) restore_tags(rendering.text, form.tags);
  rendering.written.resize(rendering.parts.size());
  rendering.contents.resize(conversation.messages.size());
  rendering.passes.resize(conversation.messages.size());
  place_marks(output.marks(), rendering);
  return rendering;
}

}  // namespace weft
