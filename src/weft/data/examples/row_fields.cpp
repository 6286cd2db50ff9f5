#include "weft/data/examples/row_fields.h"

#include <algorithm>
#include <cstring>

#include "weft/base/error.h"

namespace weft {
namespace {

constexpr size_t kMostTextsCompared = 4096;

// A value's texts and numbers, without the roles and types of messages.
void gather_texts(const OrderedJson& value, Strings& texts) {
  if (value.is_object()) {
    for (const auto& [key, member] : value.get_ref<const OrderedJson::object_t&>()) {
      if (key != "role" && key != "from" && key != "type") gather_texts(member, texts);
    }
  } else if (value.is_array()) {
    for (const OrderedJson& item : value) gather_texts(item, texts);
  } else if (!value.is_null()) {
    texts.push_back(value.is_string() ? value.get<std::string>() : value.dump());
  }
}

Strings texts_of(const OrderedJson& value) {
  Strings texts;
  const OrderedJson inner = json_in_text(value);
  gather_texts(inner.is_null() ? value : inner, texts);
  return texts;
}

bool has_phrases(std::string_view whole, const Strings& parts) {
  return parts.size() <= kMostTextsCompared &&
         std::ranges::all_of(parts,
                             [&](const std::string& part) { return has_phrase(whole, part); });
}

std::string advice_for(FieldKind kind) {
  if (kind == FieldKind::kChosen) return "For preferences, set use_dpo=true";
  if (kind == FieldKind::kRejected || !is_part_of_example(kind))
    return "Make it part of a message, or of chat_template_kwargs";
  return "Name the prompt's fields and then the answer's in train_data_columns, or make it part of "
         "a message";
}

}  // namespace

bool is_blank(const OrderedJson& value) {
  return value.is_string() ? trim(value.get_ref<const std::string&>()).empty() : value.empty();
}

const OrderedJson& member_named(const OrderedJson& value, std::string_view key) {
  static const OrderedJson kNull;
  if (!value.is_object()) return kNull;
  for (const auto& [name, member] : value.get_ref<const OrderedJson::object_t&>()) {
    if (name == key) return member;
  }
  return kNull;
}

OrderedJson json_in_text(const OrderedJson& value) {
  const std::string_view text =
      value.is_string() ? trim(value.get_ref<const std::string&>()) : std::string_view();
  if (!(text.starts_with('[') && text.ends_with(']')) &&
      !(text.starts_with('{') && text.ends_with('}')))
    return nullptr;
  try {
    return parse_ordered_json(text);
  } catch (const Error&) {
    return nullptr;
  }
}

bool has_phrase(std::string_view whole, std::string_view part) {
  constexpr int kMostTries = 256;
  part = trim(part);
  if (part.empty()) return true;
  const auto is_within_word = [&](size_t at) {
    return at > 0 && at < whole.size() && std::isalnum(static_cast<unsigned char>(whole[at - 1])) &&
           std::isalnum(static_cast<unsigned char>(whole[at]));
  };
  size_t at = 0;
  for (int tries = 0; tries < kMostTries && at < whole.size(); ++tries, ++at) {
    // Unlike find(), it takes linear time.
    const void* found = memmem(whole.data() + at, whole.size() - at, part.data(), part.size());
    if (found == nullptr) break;
    at = static_cast<const char*>(found) - whole.data();
    if (!is_within_word(at) && !is_within_word(at + part.size())) return true;
  }
  return false;
}

std::string advice_to_ignore(const std::string& name) {
  return fmt::format("to train without it, add '{}' to ignored_data_columns", excerpt(name));
}

void RowFields::add(const std::string& name, const OrderedJson& value, FieldMeaning meaning,
                    bool is_named) {
  const auto place = std::ranges::upper_bound(
      fields_, meaning.rank, {}, [](const Field& field) { return field.meaning.rank; });
  fields_.insert(place, {name, plain_name(name), meaning, &value, is_named});
}

bool RowFields::has(FieldKind kind, bool only_named) const {
  return std::ranges::any_of(fields_, [&](const Field& field) {
    return field.meaning.kind == kind && (field.is_named || !only_named);
  });
}

std::vector<RowFields::Field*> RowFields::all(FieldKind kind) {
  std::vector<Field*> found;
  for (Field& field : fields_) {
    if (field.meaning.kind == kind && !field.is_used && !field.value->is_null())
      found.push_back(&field);
  }
  return found;
}

RowFields::Field* RowFields::filled(FieldKind kind) {
  const auto found = std::ranges::find_if(fields_, [&](const Field& field) {
    return field.meaning.kind == kind && !field.is_used && !is_blank(*field.value);
  });
  return found == fields_.end() ? nullptr : &*found;
}

RowFields::Field* RowFields::best(FieldKind kind) {
  if (Field* field = filled(kind)) return field;
  const std::vector<Field*> blank = all(kind);
  return blank.empty() ? nullptr : blank[0];
}

RowFields::Field* RowFields::filled(std::string_view plain) {
  const auto found = std::ranges::find_if(fields_, [&](const Field& field) {
    return field.plain == plain && !field.is_used && !is_blank(*field.value);
  });
  return found == fields_.end() ? nullptr : &*found;
}

void RowFields::refuse_unused(FunctionRef<Strings()> texts) const {
  const bool is_answered = std::ranges::any_of(fields_, [](const Field& field) {
    const FieldKind kind = field.meaning.kind;
    return field.is_used && (kind == FieldKind::kAnswer || kind == FieldKind::kMessages);
  });
  std::optional<std::string> used;
  for (const Field& field : fields_) {
    if (field.is_used || !bears_on_text(field.meaning.kind) || is_blank(*field.value)) continue;
    if (field.plain == "user") continue;  // Beside another prompt, it says who asked.
    if (is_answered && contains({"answer", "solution", "target", "targets"}, field.plain))
      continue;  // Beside the answer that is learnt, it is the key that this was checked by.
    if (!used) {
      used.emplace();
      for (const Field& other : fields_) {
        if (other.is_used) *used += join(texts_of(*other.value), "\n") + '\n';
      }
    }
    const Strings own = texts_of(*field.value);
    const bool may_be_copy = field.meaning.kind == FieldKind::kDocument ||
                             field.meaning.kind == FieldKind::kMessages || field.plain == "prompt";
    if (has_phrases(*used, own) || (may_be_copy && has_phrases(join(own, "\n"), texts()))) continue;
    fail("the field '{}' bears on the text, and has no place in this example. {}; or {}",
         excerpt(field.name), advice_for(field.meaning.kind), advice_to_ignore(field.name));
  }
}

}  // namespace weft
