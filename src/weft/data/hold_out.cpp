#include "weft/data/hold_out.h"

#include <cmath>

#include "weft/base/checksum.h"
#include "weft/data/examples/example.h"

namespace weft {
namespace {

// The texts alone count, and not whether they have been made into messages.
uint64_t with_texts(const OrderedJson& part, uint64_t sum) {
  if (part.is_string()) {
    const auto& text = part.get_ref<const std::string&>();
    return text.empty() ? sum : checksum(text, sum);
  }
  if (part.is_object()) return part.contains("content") ? with_texts(part["content"], sum) : sum;
  if (part.is_array()) {
    for (const OrderedJson& message : part) sum = with_texts(message, sum);
  }
  return sum;
}

uint64_t checksum_of(const Example& example) {
  uint64_t sum = with_texts(example.prompt, 0);
  // The pairs of one prompt often share an answer, so they stay together.
  if (example.answers.size() == 1 || sum == 0) sum = with_texts(example.answers.at(0), sum);
  for (const Example::Image& image : example.images) sum = checksum(image.contents, sum);
  return sum;
}

}  // namespace

bool is_held_out(const Record& record, double fraction) {
  const uint64_t sum = record.example        ? checksum_of(*record.example)
                       : record.text.empty() ? checksum(std::as_bytes(std::span(record.ids)))
                                             : checksum(record.text);
  return std::ldexp(static_cast<double>(sum), -64) < fraction;
}

bool is_in_split(const Record& record, Split split, double fraction) {
  return fraction == 0 || is_held_out(record, fraction) == (split == Split::kEval);
}

}  // namespace weft
