#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "weft/base/error.h"

// A module of XLA's HLO, parsed from its text. It points into that text, which must outlive it.
namespace weft::plan::hlo {

// docs/xla-dumps.md states these.
inline constexpr int64_t kMaxTextBytes = int64_t{2} << 30;
inline constexpr int64_t kMaxInstructions = 2'000'000;
inline constexpr int kMaxNesting = 64;  // Of computations, and of tuples.
inline constexpr size_t kMaxRank = 32;
inline constexpr int64_t kMaxArrayBytes = int64_t{1} << 50;
inline constexpr int64_t kMaxDevices = 1 << 20;
inline constexpr int64_t kMaxWork = 50'000'000;

// Calls are inlined and groups written out, so a short text could otherwise take any time.
class Budget {
 public:
  void spend(int64_t work) {
    if ((spent_ += work) > kMaxWork)
      fail("the module is too large: it has over {} arrays, operands and group members", kMaxWork);
  }

 private:
  int64_t spent_ = 0;
};

using Sizes = std::vector<int64_t>;

inline constexpr int64_t kHostSpace = 5;

// An array, or a tuple of shapes.
struct Shape {
  bool is_tuple() const { return type.empty(); }
  bool is_float() const { return type.starts_with('f') || type == "bf16"; }
  // Throws if there is no such axis.
  int64_t size(int64_t axis) const;
  int64_t last_size() const { return size(std::ssize(sizes) - 1); }
  const Shape& part(size_t index) const;
  // Those of nested tuples too, in order.
  std::vector<const Shape*> arrays() const;
  const Shape& first_array() const;
  std::string to_string() const;

  std::string_view type;
  Sizes sizes;
  Sizes innermost_first;  // Its layout's axes. Empty if the text gives none.
  int64_t bits = 0;
  int64_t memory_space = 0;
  bool is_tiled = false;
  std::vector<Shape> parts;

  // A tuple's are its parts' sums.
  double elements = 0;
  double bytes = 0;  // With the padding of its tiles.
  int array_count = 0;
  int first_in_tuple = 0;  // The arrays before it in the tuple that holds it.
};

struct Instruction;
struct Computation;

// An instruction's result, or a part of it: get-tuple-element is no instruction here.
struct Operand {
  const Instruction* source = nullptr;
  const Shape* shape = nullptr;
  int first_array = 0;
};

struct Attribute {
  std::string_view key;
  std::string_view value;
};

// Empty if there is none.
std::string_view value_of(const std::vector<Attribute>& attributes, std::string_view key);

struct Instruction {
  std::string_view attribute(std::string_view key) const { return value_of(attributes, key); }
  std::string_view target() const;
  // The name that its maker gave it.
  std::string_view op_name() const;
  // These throw if there is none.
  const Shape& input(size_t position) const;
  const Computation& callee(size_t position = 0) const;
  // What it computes. For a start, that is what its done gives.
  const Shape& result() const { return shape.is_tuple() && is_start ? started() : shape; }
  int first_result() const { return &result() == &shape ? 0 : result().first_in_tuple; }

  std::string_view name;
  // A start has that of what it starts, and async-start is a call. Every done is "done".
  std::string_view opcode;
  bool is_start = false;
  Shape shape;
  std::vector<Operand> operands;
  std::string_view literal;  // A parameter's number or a constant's value.
  std::vector<Attribute> attributes;
  std::vector<const Computation*> callees;  // A loop's body is first, and then its condition.
  int index = 0;                            // In its computation.
  int64_t line = 0;
  int64_t text_bytes = 0;  // Less a constant's value.

 private:
  const Shape& started() const;
};

struct Computation {
  std::deque<Instruction> instructions;  // In the order of the schedule.
  std::vector<const Instruction*> parameters;
  Operand root;
  int depth = 1;
};

struct Module {
  Module() = default;
  Module(Module&&) noexcept = default;
  Module& operator=(Module&&) = default;

  int64_t devices() const { return replicas * partitions; }

  std::string_view name;
  std::vector<Attribute> attributes;
  int64_t replicas = 1;
  int64_t partitions = 1;
  std::deque<Computation> computations;          // Each comes after those that it calls.
  std::vector<const Instruction*> instructions;  // Of them all.
  const Computation* entry = nullptr;
};

// Throws an Error that begins with the line.
Module parse_module(std::string_view text);

// An Error that says which line it is about.
class LineError : public Error {
 public:
  LineError(int64_t line, std::string_view what) : Error(fmt::format("line {}: {}", line, what)) {}
};

// Calls `read`, and adds the instruction's place to what that throws.
template <typename Read>
auto at_line_of(const Instruction& instruction, const Read& read) {
  try {
    return read();
  } catch (const LineError&) {
    throw;
  } catch (const Error& error) {
    throw LineError(instruction.line, error.what());
  }
}

}  // namespace weft::plan::hlo
