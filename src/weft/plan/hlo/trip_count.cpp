#include "weft/plan/hlo/schedule.h"

#include <cmath>

#include "weft/base/text.h"
#include "weft/plan/hlo/fields.h"

namespace weft::plan::hlo {
namespace {

// The fusions that have been entered, innermost first.
struct Frame {
  const Instruction* caller;
  const Frame* outer;
};

// An integer: a constant, plus one array of the loop's state if `array` names one.
struct Counter {
  int array = -1;
  double offset = 0;
};

class CounterReader {
 public:
  // Array `array` of `value`.
  std::optional<Counter> read(Operand value, int array, const Frame* frame = nullptr) {
    if (--fuel_ < 0 || array >= value.shape->array_count) return std::nullopt;
    const Instruction& source = *value.source;
    const std::vector<Operand>& in = source.operands;
    array += value.first_array;
    if (source.opcode == "parameter") {
      if (frame == nullptr) return Counter{array, 0};
      const auto number = static_cast<size_t>(*parse_integer(source.literal));
      if (number >= frame->caller->operands.size()) return std::nullopt;
      return read(frame->caller->operands[number], array, frame->outer);
    }
    if (source.opcode == "constant") {
      const std::optional<int64_t> number =
          source.literal.size() > kLongestNumber ? std::nullopt : parse_integer(source.literal);
      if (!number || source.shape.is_float()) return std::nullopt;
      return Counter{-1, static_cast<double>(*number)};
    }
    if (source.opcode == "fusion" || source.opcode == "call") {
      const Frame inner = {&source, frame};
      return read(source.callee().root, array - source.first_result(), &inner);
    }
    if (source.opcode == "tuple") {
      const std::vector<Shape>& parts = source.shape.parts;
      const auto after = std::ranges::upper_bound(parts, array, {}, &Shape::first_in_tuple);
      if (after == parts.begin() || parts.size() != in.size()) return std::nullopt;
      return read(in[after - parts.begin() - 1], array - std::prev(after)->first_in_tuple, frame);
    }
    if (in.empty()) return std::nullopt;
    if (source.opcode == "copy" && source.is_start) return read(in[0], 0, frame);
    if (is_one_of(source.opcode, {"copy", "bitcast", "reshape", "convert", "opt-barrier"}))
      return read(in[0], array, frame);
    if (source.opcode == "done") return read(in[0], array + in[0].source->first_result(), frame);
    if (!is_one_of(source.opcode, {"add", "subtract"}) || in.size() != 2) return std::nullopt;
    const std::optional<Counter> left = read(in[0], 0, frame);
    const std::optional<Counter> right = read(in[1], 0, frame);
    const bool adds = source.opcode == "add";
    if (!left || !right || (right->array >= 0 && (left->array >= 0 || !adds))) return std::nullopt;
    return Counter{std::max(left->array, right->array),
                   left->offset + (adds ? right->offset : -right->offset)};
  }

  // The trips of `loop` while `test` holds.
  std::optional<double> trips(const Instruction& loop, const Instruction& test,
                              const Frame* frame = nullptr) {
    if (test.opcode == "fusion" || test.opcode == "call") {
      const Frame inner = {&test, frame};
      return trips(loop, *test.callee().root.source, &inner);
    }
    if (test.opcode != "compare" || test.operands.size() != 2) return std::nullopt;
    const std::optional<Course> left = course_of(loop, read(test.operands[0], 0, frame));
    const std::optional<Course> right = course_of(loop, read(test.operands[1], 0, frame));
    if (!left || !right) return std::nullopt;
    const std::string_view direction = test.attribute("direction");
    const bool falls =
        direction.starts_with('G') || (direction == "NE" && left->first > right->first);
    const double gap = (falls ? -1 : 1) * (right->first - left->first) +
                       (direction == "LE" || direction == "GE" ? 1 : 0);
    const double step = (falls ? -1 : 1) * (left->step - right->step);
    if (direction == "EQ" || step <= 0 || (direction == "NE" && std::fmod(gap, step) != 0))
      return std::nullopt;
    return std::max(0.0, std::ceil(gap / step));
  }

 private:
  static constexpr size_t kLongestNumber = 20;

  struct Course {
    double first;
    double step;
  };

  std::optional<Course> course_of(const Instruction& loop, const std::optional<Counter>& counter) {
    if (!counter) return std::nullopt;
    if (counter->array < 0) return Course{counter->offset, 0};
    const std::optional<Counter> first = read(loop.operands[0], counter->array);
    const std::optional<Counter> next = read(loop.callee(0).root, counter->array);
    if (!first || first->array >= 0 || !next || next->array != counter->array) return std::nullopt;
    return Course{first->offset + counter->offset, next->offset};
  }

  int fuel_ = 256;
};

}  // namespace

std::optional<double> trip_count(const Instruction& loop) {
  const std::string_view known = after_key(loop.attribute("backend_config"), "known_trip_count");
  if (!known.empty()) {
    const std::string_view fields = between(known, '{', '}');
    // JSON leaves out a count of 0.
    return trim(fields).empty() ? 0 : number_field(fields, "n");
  }
  loop.input(0);
  const Computation& condition = loop.callee(1);
  if (const std::optional<double> counted = CounterReader().trips(loop, *condition.root.source))
    return counted;
  // XLA drops the name of a loop that it rebuilds, but not that of its test.
  for (const Instruction* named : {&loop, condition.root.source}) {
    if (const std::optional<double> usual = number_field(named->op_name(), "usual_steps"))
      return std::round(*usual);
  }
  return std::nullopt;
}

}  // namespace weft::plan::hlo
