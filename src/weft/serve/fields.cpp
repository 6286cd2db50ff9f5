#include "weft/serve/fields.h"

#include "weft/base/text.h"

namespace weft {
namespace {

constexpr int64_t kMostValues = 100'000;

// Stops at the first value past a limit, and builds nothing.
class ValueCounter {
 public:
  explicit ValueCounter(int64_t most_numbers) : most_numbers_(most_numbers) {}

  bool null() { return count(); }
  bool boolean(bool) { return count(); }
  bool number_integer(int64_t) { return count(); }
  bool number_unsigned(uint64_t) { return ++numbers_ <= most_numbers_ || count(); }
  bool number_float(double, const std::string&) { return count(); }
  bool string(const std::string&) { return count(); }
  bool key(const std::string&) { return count(); }
  bool binary(const Json::binary_t&) { return count(); }
  bool start_array(size_t) { return count(); }
  bool start_object(size_t) { return count(); }
  static bool end_array() { return true; }
  static bool end_object() { return true; }
  static bool parse_error(size_t, const std::string&, const Json::exception&) { return false; }

 private:
  bool count() {
    if (++values_ <= kMostValues) return true;
    throw ApiError(
        400,
        fmt::format("the body has more than the limit of {} JSON values and keys{}; send fewer "
                    "messages or prompts",
                    kMostValues,
                    most_numbers_ > 0 ? fmt::format(", beside {} token ids", most_numbers_) : ""));
  }

  int64_t most_numbers_;
  int64_t numbers_ = 0;
  int64_t values_ = 0;
};

}  // namespace

Fields::Fields(std::string_view body, int64_t most_numbers) {
  if (ValueCounter counter(most_numbers); std::ssize(body) > kMostValues)
    Json::sax_parse(body, &counter);  // What is not JSON is refused below.
  try {
    body_ = parse_json(body);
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
  return body_[name];
}

Json Fields::take(const std::string& name) {
  known_.insert(name);
  return std::move(body_[name]);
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
