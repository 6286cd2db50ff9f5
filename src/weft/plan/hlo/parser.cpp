#include <algorithm>
#include <cctype>
#include <unordered_map>

#include "weft/base/text.h"
#include "weft/plan/hlo/scanner.h"

namespace weft::plan::hlo {
namespace {

Operand element_of(const Operand& tuple, std::string_view index) {
  const std::optional<int64_t> position = parse_integer(index);
  if (!position) fail("'{}' is no index of a tuple", excerpt(index));
  const Shape& part = tuple.shape->part(*position);
  return {tuple.source, &part, tuple.first_array + part.first_in_tuple};
}

int64_t count_in_header(const Module& module, std::string_view key) {
  const std::string_view text = value_of(module.attributes, key);
  const int64_t count = text.empty() ? 1 : parse_integer(text).value_or(0);
  if (count < 1 || count > kMaxDevices) fail("{} must be from 1 to {}", key, kMaxDevices);
  return count;
}

// XLA has several spellings of what is asynchronous.
void set_opcode(Instruction& instruction, std::string_view opcode) {
  constexpr std::string_view kStart = "-start";
  instruction.is_start = opcode.ends_with(kStart);
  if (instruction.is_start) opcode.remove_suffix(kStart.size());
  if (opcode == "async") opcode = "call";
  if (opcode.ends_with("-done")) opcode = "done";
  if (opcode.ends_with("-update")) opcode = "update";
  instruction.opcode = opcode;
}

class Parser {
 public:
  explicit Parser(Scanner& in) : in_(in) {}

  Module read_module() {
    in_.take("\xEF\xBB\xBF");
    if (!in_.take_name("HloModule")) in_.refuse("HloModule");
    module_.name = in_.name();
    module_.attributes = in_.attributes();
    module_.replicas = count_in_header(module_, "replica_count");
    module_.partitions = count_in_header(module_, "num_partitions");
    if (module_.devices() > kMaxDevices) fail("a module has at most {} devices", kMaxDevices);
    while (!in_.is_at_end()) {
      if (!pass_source_table()) read_computation();
    }
    if (module_.entry == nullptr) in_.refuse("the ENTRY computation");
    return std::move(module_);
  }

 private:
  // The places in the Python source, in numbered lines.
  bool pass_source_table() {
    for (const char* title : {"FileNames", "FunctionNames", "FileLocations", "StackFrames"}) {
      if (!in_.take_name(title)) continue;
      while (std::isdigit(static_cast<unsigned char>(in_.peek())) != 0) in_.until('\n');
      return true;
    }
    return false;
  }

  void read_computation() {
    const bool is_entry = in_.take_name("ENTRY");
    const std::string_view name = in_.name();
    if (name == "HloModule" || (is_entry && module_.entry != nullptr))
      fail("a second module begins; a file holds one");
    if (in_.peek() == '(') {
      in_.bracketed();
      in_.expect("->");
      in_.shape(budget_);
    }
    in_.expect("{");
    Computation& computation = module_.computations.emplace_back();
    Defined defined;
    Operand last;
    do {
      const bool is_root = in_.take_name("ROOT");
      last = read_instruction(computation, defined);
      if (is_root) computation.root = last;
    } while (!in_.take("}"));
    in_.attributes();
    if (computation.root.source == nullptr) computation.root = last;
    list_parameters(computation);
    if (!computations_.emplace(name, &computation).second)
      fail("there are two computations named {}", excerpt(name));
    if (is_entry) module_.entry = &computation;
  }

  static void list_parameters(Computation& computation) {
    computation.parameters.resize(
        std::ranges::count(computation.instructions, "parameter", &Instruction::opcode));
    for (const Instruction& instruction : computation.instructions) {
      if (instruction.opcode != "parameter") continue;
      const int64_t number = parse_integer(instruction.literal).value_or(-1);
      if (number < 0 || number >= std::ssize(computation.parameters) ||
          computation.parameters[number] != nullptr)
        fail("the parameters are not numbered from 0 up, each once");
      computation.parameters[number] = &instruction;
    }
  }

  using Defined = std::unordered_map<std::string_view, Operand>;

  Operand read_instruction(Computation& computation, Defined& defined) {
    if (++instructions_ > kMaxInstructions)
      fail("a module has at most {} instructions", kMaxInstructions);
    in_.peek();
    const int64_t start = in_.offset();
    Instruction made;
    made.line = in_.line();
    made.index = static_cast<int>(computation.instructions.size());
    made.name = in_.name();
    in_.expect("=");
    made.shape = in_.shape(budget_);
    set_opcode(made, in_.name());
    read_operands(made, defined);
    made.attributes = in_.attributes();
    made.text_bytes =
        in_.offset() - start - (made.opcode == "constant" ? std::ssize(made.literal) : 0);
    read_callees(made, computation);

    const std::string_view name = made.name;
    Operand result;
    if (made.opcode == "get-tuple-element") {
      made.input(0);
      result = element_of(made.operands[0], made.attribute("index"));
    } else {
      const Instruction& kept = computation.instructions.emplace_back(std::move(made));
      module_.instructions.push_back(&kept);
      result = {&kept, &kept.shape};
    }
    if (!defined.emplace(name, result).second) fail("{} is defined twice", excerpt(name));
    return result;
  }

  void read_operands(Instruction& made, const Defined& defined) {
    const bool has_literal = made.opcode == "constant" || made.opcode == "parameter";
    // Only the literals of tuples and of complex numbers hold parentheses.
    if (has_literal && (made.shape.is_tuple() || made.shape.type.starts_with('c'))) {
      made.literal = trim(in_.bracketed());
      return;
    }
    in_.expect("(");
    if (has_literal) {
      made.literal = trim(in_.until(')'));
      return;
    }
    while (!in_.take(")")) {
      if (!made.operands.empty()) in_.expect(",");
      budget_.spend(1);
      // Older releases print each operand's shape, which is not kept.
      if (Budget passing; in_.is_at_shape()) in_.shape(passing);
      const std::string_view name = in_.name();
      const auto found = defined.find(name);
      if (found == defined.end()) fail("{} is used before it is defined", excerpt(name));
      Operand operand = found->second;
      while (in_.take("#")) operand = element_of(operand, in_.name());
      made.operands.push_back(operand);
    }
  }

  void read_callees(Instruction& made, Computation& caller) {
    for (const char* key : {"calls", "to_apply", "body", "condition", "true_computation",
                            "false_computation", "branch_computations", "called_computations"}) {
      Scanner names(made.attribute(key));
      names.take("{");
      while (!names.is_at_end() && !names.take("}")) {
        const std::string_view name = names.name();
        const auto found = computations_.find(name);
        if (found == computations_.end())
          fail("the computation {} is called before it is defined", excerpt(name));
        budget_.spend(1);
        made.callees.push_back(found->second);
        caller.depth = std::max(caller.depth, found->second->depth + 1);
        names.take(",");
      }
    }
    if (caller.depth > kMaxNesting) fail("computations are nested over {} deep", kMaxNesting);
  }

  Scanner& in_;
  Module module_;
  Budget budget_;
  int64_t instructions_ = 0;
  std::unordered_map<std::string_view, const Computation*> computations_;
};

}  // namespace

Module parse_module(std::string_view text) {
  Scanner in(text);
  try {
    return Parser(in).read_module();
  } catch (const Error& error) {
    throw LineError(in.line(), error.what());
  }
}

}  // namespace weft::plan::hlo
