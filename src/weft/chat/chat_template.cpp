#include "weft/chat/chat_template.h"

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/chat/traits.h"
#include "weft/chat/transcript.h"
#include "weft/chat/variables.h"
#include "weft/tokenizer/bundle.h"
#include "weft/tokenizer/files.h"

namespace weft {
namespace {

using jinja::Kind;
using jinja::Value;

// Of the template called `wanted`. A lone one is the default.
const Value* source_named(const Value& templates, std::string_view wanted) {
  if (templates.is(Kind::kString)) return wanted == "default" ? &templates : nullptr;
  if (templates.is(Kind::kDict)) return templates.dict().find_name(wanted);
  if (!templates.is_array()) return nullptr;
  for (const Value& entry : templates.items()) {
    const Value* name = entry.is(Kind::kDict) ? entry.dict().find_name("name") : nullptr;
    if (name && equal(*name, wanted)) return entry.dict().find_name("template");
  }
  return nullptr;
}

// The special tokens that encode() never gives, by their spellings.
std::map<std::string, int32_t> tokens_read_as_text(const Tokenizer& tokenizer,
                                                   const jinja::Dict& named) {
  std::map<std::string, int32_t> tokens;
  if (tokenizer.type() == "tiktoken") {
    for (int32_t id = tokenizer.bos().value(); id < tokenizer.size(); ++id)
      tokens[tokenizer.decode({id})] = id;
  } else if (tokenizer.type() == "sentencepiece") {
    for (const auto& [name, id] :
         {std::pair("bos_token", tokenizer.bos()), {"eos_token", tokenizer.eos()}}) {
      if (const Value* spelling = named.find_name(name); spelling && id)
        tokens[std::string(spelling->text())] = *id;
    }
  }
  return tokens;
}

std::optional<TemplateProgram> program_named(const Value& templates, std::string_view wanted) {
  const Value* source = source_named(templates, wanted);
  if (!source || !source->is(Kind::kString)) return std::nullopt;
  const std::string label = templates.is(Kind::kString) ? "" : fmt::format(" '{}'", wanted);
  return TemplateProgram(source->text(),
                         fmt::format("{}'s chat_template{}", kTokenizerConfig, label));
}

// Those that switch a template between its modes, as documents and the like do not.
OrderedJson switches_among(const OrderedJson& variables) {
  constexpr size_t kLongestSwitch = 32;
  OrderedJson switches = OrderedJson::object();
  for (const auto& item : variables.items()) {
    const OrderedJson& value = item.value();
    if (item.key() == "tools") {
      switches["tools"] = true;
    } else if (value.is_string() ? value.get_ref<const std::string&>().size() <= kLongestSwitch
                                 : value.is_primitive()) {
      switches[item.key()] = value;
    }
  }
  return switches;
}

struct TraitsCache {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<const TemplateTraits>> by_switches;
};

}  // namespace

struct ChatTemplate::Parts {
  const TemplateProgram& program_for(bool has_tools) const {
    return has_tools && for_tools ? *for_tools : usual;
  }

  Renderer renderer_for(const Conversation& conversation, const TemplateTraits& traits) const {
    return {program_for(conversation.variables.contains("tools")), special_tokens, traits.form};
  }

  std::shared_ptr<const TemplateTraits> traits_for(const OrderedJson& variables,
                                                   const ChatTemplate& owner) const {
    constexpr size_t kMostKept = 64;
    constexpr size_t kLongestKey = 4096;
    const OrderedJson switches = switches_among(variables);
    const std::string key = switches.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
    {
      const std::lock_guard lock(cache->mutex);
      if (const auto found = cache->by_switches.find(key); found != cache->by_switches.end())
        return found->second;
    }
    // A tokenizer may put a space before a text.
    const auto is_token = [&](std::string_view tag) {
      const Tokens tokens = owner.encode(tag);
      return tokens.size() == 1 ||
             (tokens.size() == 2 && trim(tokenizer.decode({tokens[0]})).empty());
    };
    auto traits = std::make_shared<const TemplateTraits>(TemplateTraits::of(
        program_for(switches.contains("tools")), special_tokens, switches, is_token));
    const std::lock_guard lock(cache->mutex);
    if (cache->by_switches.size() == kMostKept) cache->by_switches.clear();
    if (key.size() <= kLongestKey) cache->by_switches[key] = traits;
    return traits;
  }

  jinja::Dict special_tokens;
  TemplateProgram usual;
  std::optional<TemplateProgram> for_tools;
  Tokenizer tokenizer;
  std::map<std::string, int32_t> unspelled = tokens_read_as_text(tokenizer, special_tokens);
  std::unique_ptr<TraitsCache> cache = std::make_unique<TraitsCache>();
};

std::optional<ChatTemplate> ChatTemplate::of(const Tokenizer& tokenizer) {
  jinja::renew_budget();
  const NamedFiles files = huggingface_files(tokenizer);
  std::optional<TemplateProgram> usual;
  std::optional<TemplateProgram> for_tools;
  if (files.contains(kChatTemplateFile)) {
    usual.emplace(files.at(kChatTemplateFile), kChatTemplateFile);
  } else {
    const jinja::Dict config = settings_in(files, kTokenizerConfig);
    const Value* templates = config.find_name("chat_template");
    if (!templates || !templates->is_true()) return std::nullopt;
    usual = program_named(*templates, "default");
    for_tools = program_named(*templates, "tool_use");
  }
  if (!usual) {
    fail("{}: chat_template must be a string, or a list with a template named 'default'",
         kTokenizerConfig);
  }
  return ChatTemplate(std::make_shared<const Parts>(
      Parts{special_tokens(tokenizer, files), std::move(*usual), std::move(for_tools), tokenizer}));
}

ChatTemplate::ChatTemplate(std::string_view source, std::string name, const Tokenizer& tokenizer) {
  jinja::renew_budget();
  TemplateProgram program(source, std::move(name));
  parts_ =
      std::make_shared<const Parts>(Parts{special_tokens(tokenizer, huggingface_files(tokenizer)),
                                          std::move(program), std::nullopt, tokenizer});
}

Tokens ChatTemplate::encode(std::string_view rendered) const {
  Tokens tokens;
  const auto take_text = [&](size_t length) {
    if (length > 0)
      std::ranges::copy(parts_->tokenizer.encode(rendered.substr(0, length)),
                        std::back_inserter(tokens));
    rendered.remove_prefix(length);
  };
  for (size_t at = 0; (at = rendered.find('<', at)) != std::string_view::npos;) {
    const auto special = std::ranges::find_if(parts_->unspelled, [&](const auto& entry) {
      return rendered.substr(at).starts_with(entry.first);
    });
    if (special == parts_->unspelled.end()) {
      ++at;
      continue;
    }
    take_text(std::exchange(at, 0));
    tokens.push_back(special->second);
    rendered.remove_prefix(special->first.size());
  }
  take_text(rendered.size());
  return tokens;
}

std::string ChatTemplate::render(std::string_view variables) const {
  jinja::renew_budget();
  jinja::Dict values;
  with_context([&] { values = template_variables(variables, parts_->special_tokens); },
               "the variables for {}", parts_->usual.name);
  return parts_->program_for(values.find_name("tools")->is_set()).run(values).text();
}

std::string ChatTemplate::prompt(const Conversation& conversation,
                                 bool add_generation_prompt) const {
  const auto traits = parts_->traits_for(conversation.variables, *this);
  const Renderer renderer = parts_->renderer_for(conversation, *traits);
  Rendering rendering = renderer(conversation, add_generation_prompt);
  refuse_omissions(renderer, *traits, conversation, rendering, add_generation_prompt,
                   Renderer::kNoTargets);
  return std::move(rendering.text);
}

Transcript ChatTemplate::transcript(const Conversation& conversation,
                                    const ScoringOptions& options) const {
  const auto traits = parts_->traits_for(conversation.variables, *this);
  return transcript_of(parts_->renderer_for(conversation, *traits), *traits, conversation, options);
}

Tokens ChatTemplate::end_of_turn_tokens() const {
  std::set<int32_t> tokens;
  for (const OrderedJson& variables : {OrderedJson::object(), OrderedJson{{"tools", true}}}) {
    const auto traits = parts_->traits_for(variables, *this);
    for (const std::string& tag : traits->end_tags) tokens.insert(encode(tag).back());
  }
  return {tokens.begin(), tokens.end()};
}

}  // namespace weft
