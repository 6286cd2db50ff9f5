#include "weft/chat/variables.h"

#include <sentencepiece_processor.h>

#include "weft/base/error.h"
#include "weft/jinja/from_json.h"
#include "weft/tokenizer/files.h"

namespace weft {
namespace {

using jinja::Dict;
using jinja::Kind;
using jinja::Value;

// Decoding drops these tokens, so their spellings come from the model itself.
Dict sentencepiece_tokens(const std::string& contents) {
  sentencepiece::SentencePieceProcessor model;
  Dict tokens;
  if (!model.LoadFromSerializedProto(contents).ok()) return tokens;
  const auto add = [&](const char* name, int id) {
    if (id >= 0) tokens.set(name, model.IdToPiece(id));
  };
  add("bos_token", model.bos_id());
  add("eos_token", model.eos_id());
  add("unk_token", model.unk_id());
  add("pad_token", model.pad_id());
  return tokens;
}

// A token is a string, or an object with its `content`.
void add_tokens(Dict& tokens, const Dict& settings) {
  for (const Value& name : settings.keys()) {
    const Value* token = settings.find(name);
    if (token->is(Kind::kDict)) token = token->dict().find_name("content");
    if (token && token->is(Kind::kString) && name.text().ends_with("_token"))
      tokens.set(name, *token);
  }
}

// Transformers drops null fields, and gives the reasoning each name that templates read it by.
Value normalized(const Value& message) {
  if (!message.is(Kind::kDict)) message.refuse("each message to be an object");
  const Value* reasoning = nullptr;
  for (const char* name : {"reasoning", "thinking", "reasoning_content"}) {
    const Value* field = message.dict().find_name(name);
    if (field && field->is_set()) reasoning = field;
  }
  Dict fields;
  if (reasoning) fields.set("thinking", *reasoning);
  for (const Value& name : message.dict().keys()) {
    if (const Value* field = message.dict().find(name); field->is_set()) fields.set(name, *field);
  }
  if (reasoning) fields.set("reasoning_content", *reasoning);
  return fields;
}

}  // namespace

NamedFiles huggingface_files(const Tokenizer& tokenizer) {
  return tokenizer.type() == "huggingface" ? tokenizer.transformers_files() : NamedFiles();
}

Dict settings_in(const NamedFiles& files, const std::string& name) {
  return with_context(
      [&] { return files.contains(name) ? jinja::from_json(files.at(name)).dict() : Dict(); }, "{}",
      name);
}

Dict special_tokens(const Tokenizer& tokenizer, const NamedFiles& files) {
  if (tokenizer.type() == "sentencepiece") return sentencepiece_tokens(tokenizer.file_contents());
  Dict tokens;
  if (files.empty()) {
    if (tokenizer.bos()) tokens.set("bos_token", tokenizer.decode({*tokenizer.bos()}));
    if (tokenizer.eos()) tokens.set("eos_token", tokenizer.decode({*tokenizer.eos()}));
    return tokens;
  }
  add_tokens(tokens, settings_in(files, "special_tokens_map.json"));
  const Dict config = settings_in(files, kTokenizerConfig);
  add_tokens(tokens, config);
  const Value* extra = config.find_name("extra_special_tokens");
  if (extra && extra->is(Kind::kDict)) add_tokens(tokens, extra->dict());
  return tokens;
}

Dict default_variables(Dict variables) {
  variables.set("tools", Value::none());
  variables.set("documents", Value::none());
  variables.set("add_generation_prompt", false);
  return variables;
}

void require_supported(const Dict& variables) {
  const Value* continues = variables.find_name("continue_final_message");
  if (continues && continues->is_true()) fail("continue_final_message is not supported");
}

Dict template_variables(std::string_view json, Dict tokens) {
  Dict variables = default_variables(std::move(tokens));
  const Value given = jinja::from_json(json);
  for (const Value& name : given.dict().keys()) variables.set(name, *given.dict().find(name));
  require_supported(variables);
  if (const Value* messages = variables.find_name("messages")) {
    if (!messages->is_array() || !messages->is_true())
      fail("messages must be a list of at least one message");
    jinja::Values list;
    for (const Value& message : messages->items()) list.push_back(normalized(message));
    variables.set("messages", std::move(list));
  }
  return variables;
}

}  // namespace weft
