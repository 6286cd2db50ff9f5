#include "weft/data/examples/row_parts.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/chat/tags.h"

namespace weft {
namespace {

constexpr size_t kMaxMessages = 1024;

bool is_message(const OrderedJson& value) {
  if (!value.is_object()) return false;
  bool has_role = false;
  bool has_content = false;
  for (const auto& member : value.get_ref<const OrderedJson::object_t&>()) {
    const std::string key = to_lower(member.first);
    has_role |= key == "role" || key == "from";
    has_content |= key == "content" || key == "value" || key == "tool_calls";
  }
  return has_role && has_content;
}

// pandas writes a list into a cell of CSV as Python prints it.
void refuse_printed_list(const RowFields::Field& field) {
  if (!field.value->is_string()) return;
  const std::string_view text = trim(field.value->get_ref<const std::string&>());
  for (const std::string_view start :
       {"[{'role': ", "[{'content': ", "[{'from': ", "{'role': ", "{'content': ", "{'from': "}) {
    if (text.starts_with(start)) {
      fail(
          "the field '{}' is Python's printing of messages, and not JSON; write it with json.dumps",
          field.name);
    }
  }
}

OrderedJson list_in(RowFields::Field& field) {
  const OrderedJson& value = field.use();
  if (!value.is_string()) return value;
  refuse_printed_list(field);
  const auto& text = value.get_ref<const std::string&>();
  if (!trim(text).starts_with('[')) {
    fail(
        "the field '{}' is text, and not a list of messages; for whole documents, call it 'text' "
        "or set use_sft=false",
        field.name);
  }
  return with_context([&] { return parse_ordered_json(text); }, "the field '{}'", field.name);
}

}  // namespace

bool holds_messages(const OrderedJson& value) {
  if (value.is_string()) return holds_messages(json_in_text(value));
  return is_message(value.is_array() && !value.empty() ? value[0] : value);
}

bool is_formatted(const OrderedJson& value) {
  if (!value.is_string()) return false;
  const std::string_view tag = leading_tag(value.get_ref<const std::string&>());
  return tag.starts_with("<|") || contains({"<s>", "<bos>", "<start_of_turn>", "[INST]"}, tag);
}

OrderedJson as_messages(OrderedJson part, const char* role) {
  if (!part.is_string()) return part;
  return OrderedJson::array({{{"role", role}, {"content", std::move(part)}}});
}

OrderedJson PartReader::canonical(const std::string& name, const OrderedJson& list) const {
  if (!list.is_array())
    fail("the field '{}' is {}, and neither text nor a list of messages", name, list.type_name());
  if (list.size() > kMaxMessages)
    fail("the field '{}' has more than the limit of {} messages", name, kMaxMessages);
  try {
    OrderedJson messages = canonical_messages(list, parts);
    for (size_t i = 0; i < messages.size() && options.refuses_stray_images; ++i) {
      for (const auto& [key, value] : messages[i].get_ref<const OrderedJson::object_t&>()) {
        if ((to_lower(key) == "images" || to_lower(key) == "image") && !is_blank(value)) {
          fail(
              "message {}: it has images beside its content, where none is read; make them parts "
              "of the content",
              i + 1);
        }
      }
    }
    return messages;
  } catch (const Error& error) {
    fail("the field '{}', {}", name, error.what());
  }
}

std::string PartReader::text(RowFields::Field& field) const {
  const OrderedJson& value = field.use();
  // Any other number may not be printed as it was written.
  if (value.is_number_integer()) return value.dump();
  if (!value.is_string()) {
    fail("the field '{}' is {}, and not text; write it as a string, or {}", field.name,
         value.type_name(), advice_to_ignore(field.name));
  }
  return value;
}

OrderedJson PartReader::messages(RowFields::Field& field) const {
  if (field.value->is_array()) return canonical(field.name, field.use());
  return canonical(field.name, list_in(field));
}

OrderedJson PartReader::text_or_messages(RowFields::Field& field) const {
  const OrderedJson& value = field.use();
  if (value.is_string()) {
    if (options.reading == RowReading::kOwnFields) return value;
    refuse_printed_list(field);
    // A model may be taught to write an object that only looks like a message.
    const OrderedJson inner = json_in_text(value);
    if (!holds_messages(inner) || (inner.is_object() && !options.has_preferences)) return value;
    return canonical(field.name, inner.is_array() ? inner : OrderedJson::array({inner}));
  }
  if (value.is_number()) return text(field);
  if (is_message(value)) return canonical(field.name, OrderedJson::array({value}));
  // A model may be taught to write JSON.
  if (value.is_object() && field.is_named && field.meaning.kind == FieldKind::kAnswer)
    return value.dump();
  // Data sets of questions about images list the answers that would do.
  if (options.reads_images && value.is_array() && !value.empty() && value[0].is_string())
    return value[0];
  return canonical(field.name, value);
}

OrderedJson PartReader::history(RowFields::Field& field) const {
  const OrderedJson inner = json_in_text(field.use());
  const OrderedJson& turns = inner.is_null() ? *field.value : inner;
  if (holds_messages(turns)) return canonical(field.name, turns);
  OrderedJson messages = OrderedJson::array();
  for (const OrderedJson& turn : turns) {
    if (!turn.is_array() || turn.size() != 2 ||
        !std::ranges::all_of(turn, &OrderedJson::is_string)) {
      fail(R"(the field '{}' must be JSON like [["question", "answer"], ...], or messages; or {})",
           field.name, advice_to_ignore(field.name));
    }
    messages.push_back(as_messages(turn[0], "user")[0]);
    messages.push_back(as_messages(turn[1], "assistant")[0]);
  }
  return canonical(field.name, messages);
}

}  // namespace weft
