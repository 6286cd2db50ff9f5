#include "weft/jinja/provenance.h"

#include <algorithm>
#include <set>

#include "weft/jinja/strings.h"

namespace weft::jinja {
namespace {

using Origins = std::set<int32_t>;

void gather_origins(const Value& value, Origins& origins) {
  spend_steps(1 + value.marks().size());
  for (const Mark& mark : value.marks()) {
    if (mark.cause == Mark::kData) origins.insert(mark.origin);
  }
  for (const Value& item : value.parts()) gather_origins(item, origins);
  if (!value.is(Kind::kDict)) return;
  for (const Value& key : value.dict().keys()) gather_origins(key, origins);
}

void mark_throughout(Marks& marks, const Origins& origins, size_t begin, size_t end) {
  if (begin == end) return;
  for (const int32_t origin : origins) marks.push_back({Mark::kData, origin, begin, end});
}

Marks marks_between(const Marks& marks, size_t begin, size_t end) {
  spend_steps(marks.size());
  Marks within;
  for (const Mark& mark : marks) {
    const size_t first = std::max(mark.begin, begin);
    const size_t last = std::min(mark.end, end);
    if (first < last) within.push_back({mark.cause, mark.origin, first - begin, last - begin});
  }
  return within;
}

// `from` moves past it, for the next piece of a split.
bool mark_as_part(Value& part, const Value& whole, size_t& from) {
  const std::string_view rest = std::string_view(whole.text()).substr(from);
  const size_t at = search(rest, part.text());
  if (at == std::string::npos) return false;
  const size_t begin = from + at;
  from = begin + part.text().size();
  part.set_marks(marks_between(whole.marks(), begin, from));
  return true;
}

void mark_text(Value& text, const Value& subject, const Arguments& arguments) {
  if (!text.is_true()) return;
  if (subject.is(Kind::kString) && !subject.marks().empty()) {
    const std::string& whole = subject.text();
    size_t from = whole.ends_with(text.text()) ? whole.size() - text.text().size() : 0;
    if (mark_as_part(text, subject, from)) return;
  }
  Origins origins;
  gather_origins(subject, origins);
  for (const Value& argument : arguments.positional) gather_origins(argument, origins);
  for (const Value& argument : arguments.named.values()) gather_origins(argument, origins);
  Marks marks;
  mark_throughout(marks, origins, 0, text.text().size());
  text.set_marks(std::move(marks));
}

bool is_new_text(const Value& value) {
  return value.is(Kind::kString) && value.is_new() && value.marks().empty();
}

}  // namespace

void add_marks(Marks& marks, const Value& value, size_t begin, size_t end) {
  if (value.is(Kind::kString) && value.text().size() == end - begin) {
    spend_steps(value.marks().size());
    for (const Mark& mark : value.marks())
      marks.push_back({mark.cause, mark.origin, begin + mark.begin, begin + mark.end});
    return;
  }
  Origins origins;
  gather_origins(value, origins);
  mark_throughout(marks, origins, begin, end);
}

void mark_sum(Value& sum, const Value& a, const Value& b) {
  if (!is_new_text(sum)) return;
  const size_t size = sum.text().size();
  // One that is no text, or was escaped, has what the other leaves.
  const bool keeps_first = a.is(Kind::kString) && sum.text().starts_with(a.text());
  const size_t middle = keeps_first           ? a.text().size()
                        : b.is(Kind::kString) ? size - std::min(size, b.text().size())
                                              : size / 2;
  Marks marks;
  add_marks(marks, a, 0, middle);
  add_marks(marks, b, middle, size);
  sum.set_marks(std::move(marks));
}

Value marked(Value result, const Value& subject, const Arguments& arguments) {
  if (is_new_text(result)) mark_text(result, subject, arguments);
  const bool is_split = subject.is(Kind::kString);
  if (is_split ? subject.marks().empty() : subject.parts().size() != result.parts().size())
    return result;
  const std::span<Value> items = result.new_items();
  size_t from = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!is_new_text(items[i]) || (is_split && mark_as_part(items[i], subject, from))) continue;
    mark_text(items[i], is_split ? subject : subject.parts()[i], {});
  }
  return result;
}

std::optional<int32_t> origin_of_message(const Value& value) {
  if (!value.is(Kind::kDict) || !value.dict().find_name("role")) return std::nullopt;
  for (const char* name : {"role", "content"}) {
    const Value* field = value.dict().find_name(name);
    if (field && !field->marks().empty() && field->marks()[0].cause == Mark::kData)
      return field->marks()[0].origin;
  }
  return std::nullopt;
}

}  // namespace weft::jinja
