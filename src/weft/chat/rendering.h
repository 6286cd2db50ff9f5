#pragma once

#include <limits>

#include "weft/chat/fitting.h"
#include "weft/jinja/syntax.h"

namespace weft {

// One parsed Jinja template. Errors give its name and line.
struct TemplateProgram {
  TemplateProgram(std::string_view text, std::string label);

  bool mentions(std::string_view text) const { return source.find(text) != std::string::npos; }
  // A string, with its marks.
  jinja::Value run(const jinja::Dict& variables) const;

  std::string source;
  std::string name;
  jinja::Node body;
};

// A conversation's text, and where each of its parts and messages is in it.
struct Rendering {
  struct Insertion {
    size_t offset;
    std::string text;
  };

  // Where the template first wrote that part of a message; empty if it did not.
  TextSpan span_of(size_t message, ConversationPart::Kind kind) const;
  // What it wrote while it looped over the message, unless that is not where it wrote the message.
  std::optional<TextSpan> turn_of(size_t message) const;
  // Their offsets rise. Each joins any span that starts at its offset.
  void insert(const std::vector<Insertion>& insertions);

  std::string text;
  std::vector<ConversationPart> parts;
  std::vector<TextSpan> written;              // By part, as in span_of().
  std::vector<TextSpan> contents;             // By message: from its first part to its last.
  std::vector<std::vector<TextSpan>> passes;  // By message.
  std::vector<TextSpan> generation_blocks;
};

// A template with all that it needs, but for a conversation.
struct Renderer {
  static constexpr size_t kNoTargets = std::numeric_limits<size_t>::max();

  Rendering operator()(const Conversation& conversation, bool add_generation_prompt,
                       size_t first_scored = kNoTargets) const;

  const TemplateProgram& program;
  const jinja::Dict& special_tokens;
  const MessageForm& form;
};

}  // namespace weft
