#include "weft/serve/fields.h"

#include <utility>

#include "weft/base/text.h"

namespace weft {
namespace {

constexpr int64_t kMostValues = 100'000;

size_t closing_quote(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
  return at;
}

// The value of the last member of this name, in the text of a valid object.
std::string_view member_text(std::string_view text, const std::string& name) {
  std::string_view found;
  size_t key = 0;
  size_t colon = 0;
  for (size_t i = 0, depth = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '"') i = closing_quote(text, i);
    if (depth == 1 && letter == ':') colon = i;
    if (depth == 1 && (letter == ',' || letter == '}') && colon > key &&
        parse_json(text.substr(key, colon - key)) == name)
      found = text.substr(colon + 1, i - colon - 1);
    if (letter == '{' || letter == '[') ++depth;
    if (depth == 1 && (letter == '{' || letter == ',')) key = i + 1;
    if (letter == '}' || letter == ']') --depth;
  }
  return found;
}

// Counts the values of what may be JSON, without building any. It also turns the white space
// between them into blanks, since the parser's errors spell each control character in 8 bytes.
std::string within_limits(std::string text, int64_t most_numbers) {
  int64_t values = 0;
  int64_t numbers = 0;
  bool is_in_word = false;
  for (size_t i = 0; i < text.size() && values <= kMostValues; ++i) {
    char& letter = text[i];
    if (letter == '\n' || letter == '\r' || letter == '\t') letter = ' ';
    const bool opens = letter == '"' || letter == '[' || letter == '{';
    const bool is_word = !opens && std::string_view(" ,:]}").find(letter) == std::string::npos;
    const bool starts_word = !std::exchange(is_in_word, is_word) && is_word;
    const bool is_digit = letter >= '0' && letter <= '9';
    if (opens || (starts_word && (!is_digit || ++numbers > most_numbers))) ++values;
    if (letter == '"') i = closing_quote(text, i);
  }
  if (values <= kMostValues) return text;
  throw ApiError(
      400, fmt::format("the body has more than the limit of {} JSON values and keys{}; send fewer "
                       "messages or prompts",
                       kMostValues,
                       most_numbers > 0 ? fmt::format(", beside {} token ids", most_numbers) : ""));
}

}  // namespace

Fields::Fields(std::string_view body, int64_t most_numbers) : text_(body) {
  const std::string text = within_limits(std::string(body), most_numbers);
  try {
    body_ = parse_json(text);
  } catch (const Error& error) {
    throw ApiError(400, std::string("the body is not JSON: ") + error.what());
  }
  if (!body_.is_object()) throw ApiError(400, "the body must be a JSON object");
}

void Fields::refuse(const std::string& name, std::string_view reason) {
  throw ApiError(400, fmt::format("{}: {}", excerpt(name), reason), excerpt(name));
}

const Json& Fields::value(const std::string& name) {
  known_.insert(name);
  Json& given = body_[name];
  if (const auto found = replaced_.find(name); found != replaced_.end() && given.is_null())
    given = found->second;
  return given;
}

// Only this field is parsed again, since keeping the order of a large logit_bias would be slow.
OrderedJson Fields::take_ordered(const std::string& name) {
  known_.insert(name);
  const bool is_absent = std::exchange(body_[name], nullptr).is_null();
  if (auto replaced = replaced_.extract(name)) return std::move(replaced.mapped());
  if (is_absent) return nullptr;
  try {
    return parse_ordered_json(member_text(text_, name));
  } catch (const Error& error) {
    refuse(name, error.what());
  }
}

bool Fields::flag(const std::string& name, bool usual) {
  const Json& given = value(name);
  if (!given.is_null() && !given.is_boolean()) refuse(name, "it must be true or false");
  return given.is_null() ? usual : given.get<bool>();
}

int64_t Fields::integer(const std::string& name, int64_t usual, int64_t least, int64_t most) {
  const Json& given = value(name);
  if (given.is_null()) return usual;
  const std::optional<int64_t> whole =
      given.is_number_integer() ? parse_integer(given.dump()) : std::nullopt;
  if (!whole || *whole < least || *whole > most)
    refuse(name, fmt::format("it must be a whole number from {} to {}", least, most));
  return *whole;
}

double Fields::real(const std::string& name, double usual, double least, double most) {
  const Json& given = value(name);
  if (given.is_null()) return usual;
  if (!given.is_number() || given.get<double>() < least || given.get<double>() > most)
    refuse(name, fmt::format("it must be a number from {} to {}", least, most));
  return given.get<double>();
}

void Fields::set(const std::string& name, OrderedJson value) {
  body_[name] = nullptr;
  replaced_[name] = std::move(value);
}

void Fields::require_usual(const std::string& name, const Json& usual, std::string_view reason) {
  if (const Json& given = value(name); !given.is_null() && given != usual) refuse(name, reason);
}

void Fields::require_all_known() const {
  for (const auto& item : body_.items()) {
    if (known_.contains(item.key()) || item.value().is_null()) continue;
    const std::optional<std::string> match =
        closest_match(excerpt(item.key()), {known_.begin(), known_.end()});
    refuse(item.key(), match ? "there is no such field; did you mean " + *match + '?'
                             : "this field is not supported");
  }
}

}  // namespace weft
