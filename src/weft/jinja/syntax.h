#pragma once

#include "weft/jinja/value.h"

namespace weft::jinja {

// Beside each form are its node's children.
enum class Form {
  kConstant,
  kName,
  kList,         // items...
  kTuple,        // items...
  kDict,         // key, value, ...
  kAttribute,    // owner
  kItem,         // owner, key
  kSlice,        // owner, start, stop, step
  kKeyword,      // value: a named argument, or a macro's parameter with its default
  kKeywords,     // dict: named arguments
  kCall,         // function, arguments...
  kFilter,       // subject, arguments...
  kTest,         // subject, arguments...
  kNot,          // operand
  kSign,         // operand
  kAnd,          // left, right
  kOr,           // left, right
  kArithmetic,   // left, right
  kComparisons,  // first, and a kKeyword for each operator with the operand after it
  kChoice,       // value, condition, other value if any
  kCapture,      // body, whose output is the value; it has the name of a generation tag

  kBody,   // statements...
  kPrint,  // value
  kIf,     // condition, body, ...
  kFor,    // target, sequence, condition, body, body for no items
  kSet,    // target, value
  kMacro,  // parameters..., body
  kBreak,
  kContinue
};

struct Node {
  Form form;
  int line;
  std::string name;
  Value constant;
  std::vector<Node> children;
  int height = 1;
};

// If either throws, `line` says where.
Node parse(std::string_view source, int& line);
// The output is a string, with its marks.
Value evaluate(const Node& body, const Dict& variables, int& line);

}  // namespace weft::jinja
