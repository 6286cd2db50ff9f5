#include <functional>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/jinja/builtins.h"
#include "weft/jinja/operators.h"
#include "weft/jinja/printing.h"
#include "weft/jinja/provenance.h"
#include "weft/jinja/syntax.h"

namespace weft::jinja {
namespace {

using enum Form;
enum class Flow { kOnward, kLeaveLoop, kNextItem };

// Roughly what a map takes for an entry.
constexpr size_t kEntryBytes = 128;

// Its keys point into the template, or into the variables.
using Names = std::map<std::string_view, Value>;

struct Scope {
  const Scope* outer = nullptr;
  Names names;
  std::vector<std::shared_ptr<Object>> macros;
  HeldBytes held;

  void set(std::string_view name, Value value) {
    spend_steps(1);
    if (names.insert_or_assign(name, std::move(value)).second) held.add(kEntryBytes);
  }
};

struct Output {
  std::string text;
  Marks marks;
  HeldBytes held;

  void print(const Value& value) {
    const size_t begin = text.size();
    const size_t marks_before = marks.size();
    append(text, str(value));
    add_marks(marks, value, begin, text.size());
    held.add(text.size() - begin + (marks.size() - marks_before) * sizeof(Mark));
  }

  void mark_since(size_t begin, Mark::Cause cause, int32_t origin = 0) {
    if (begin == text.size()) return;
    held.add(sizeof(Mark));
    marks.push_back({cause, origin, begin, text.size()});
  }
};

// A pass of a loop. It is over a message if its item is one, or is the index that it finds one by.
struct Pass {
  Value item;
  std::optional<int32_t> message;
};

struct Namespace final : Object {
  Value attribute(std::string_view name) override {
    const Value* value = fields.find_name(name);
    return value ? *value : Object::attribute(name);
  }

  void set(const Value& name, Value value) {
    if (name.text().starts_with('_')) fail("a namespace's attribute cannot start with '_'");
    if (!fields.find(name)) held.add(2 * kEntryBytes + name.text().size());
    fields.set(name, std::move(value));
  }

  Dict fields;
  HeldBytes held;
};

struct Callable final : Object {
  explicit Callable(std::function<Value(const Arguments&)> body) : run(std::move(body)) {}
  Value call(const Arguments& arguments) override { return run(arguments); }

  std::function<Value(const Arguments&)> run;
};

// Tests items no sooner than Jinja does, as the condition may read what the body sets.
class Loop final : public Object {
 public:
  Loop(Value list, std::function<bool(const Value&)> accepts)
      : list_(std::move(list)), accepts_(std::move(accepts)) {}

  bool advance() { return reaches(++index_); }
  const Value& item(int64_t offset = 0) const { return list_.items()[accepted_[index_ + offset]]; }

  Value attribute(std::string_view name) override {
    if (name == "index0") return index_;
    if (name == "index") return index_ + 1;
    if (name == "first") return index_ == 0;
    if (name == "last") return !reaches(index_ + 1);
    if (name == "length") return length();
    if (name == "revindex") return length() - index_;
    if (name == "revindex0") return length() - index_ - 1;
    if (name == "depth" || name == "depth0") return name == "depth" ? 1 : 0;
    if (name == "previtem" && index_ > 0) return item(-1);
    if (name == "nextitem" && reaches(index_ + 1)) return item(1);
    if (name == "cycle") return Value::reference(cycle_);
    if (name == "changed") fail("'loop.changed' is not supported");
    return Object::attribute(name);
  }

 private:
  bool reaches(int64_t index) {
    while (std::ssize(accepted_) <= index && tested_ < list_.length()) {
      const size_t position = tested_++;
      if (accepts_(list_.items()[position])) accepted_.push_back(position);
    }
    return index < std::ssize(accepted_);
  }

  int64_t length() {
    reaches(INT64_MAX);
    return std::ssize(accepted_);
  }

  Value list_;
  std::function<bool(const Value&)> accepts_;
  std::vector<size_t> accepted_;
  size_t tested_ = 0;
  int64_t index_ = -1;
  std::shared_ptr<Object> cycle_ = std::make_shared<Callable>([this](const Arguments& given) {
    if (given.positional.empty()) fail("'loop.cycle' needs values");
    return given.positional[index_ % given.positional.size()];
  });
};

class Evaluator {
 public:
  explicit Evaluator(int& line) : line_(line) {}

  Value capture(const Node& body, const Scope& outer, bool is_generation = false) {
    Scope scope = {&outer};
    Output output;
    run(body, scope, output);
    if (is_generation) output.mark_since(0, Mark::kGeneration);
    Value text = std::move(output.text);
    text.set_marks(std::move(output.marks));
    return text;
  }

 private:
  Level enter(const Node& node) {
    line_ = node.line;
    spend_steps(1);
    return {depth_, kMaxRecursion, "the template recurses"};
  }

  Flow run(const Node& node, Scope& scope, Output& output) {
    const Level level = enter(node);
    const std::vector<Node>& parts = node.children;
    switch (node.form) {
      case kBody:
        for (const Node& statement : parts) {
          if (const Flow flow = run(statement, scope, output); flow != Flow::kOnward) return flow;
        }
        break;
      case kPrint:
        output.print(value_of(parts[0], scope));
        break;
      case kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (value_of(parts[i], scope).is_true()) return run(parts[i + 1], scope, output);
        }
        break;
      case kFor:
        return run_loop(node, scope, output);
      case kSet:
        assign(parts[0], value_of(parts[1], scope), scope);
        break;
      case kMacro:
        define_macro(node, scope);
        break;
      default:
        return node.form == kBreak ? Flow::kLeaveLoop : Flow::kNextItem;
    }
    return Flow::kOnward;
  }

  Flow run_loop(const Node& node, const Scope& outer, Output& output) {
    const Node& target = node.children[0];
    const Node& condition = node.children[2];
    const auto accepts = [&](const Value& item) {
      Scope scope = {&outer};
      if (condition.form != kConstant) assign(target, item, scope);
      return value_of(condition, scope).is_true();
    };
    const Value sequence = value_of(node.children[1], outer);
    const auto loop = std::make_shared<Loop>(marked(sequence.iterated(), sequence), accepts);
    const Value state = Value::reference(loop);
    // Jinja runs `else` unless some pass reached the end of the body.
    bool has_finished_a_pass = false;
    for (Flow flow = Flow::kOnward; flow != Flow::kLeaveLoop && loop->advance();) {
      Scope scope = {&outer};
      scope.set("loop", state);
      assign(target, loop->item(), scope);
      const size_t begin = output.text.size();
      Pass outer_pass = std::exchange(pass_, {loop->item(), origin_of_message(loop->item())});
      flow = run(node.children[3], scope, output);
      if (pass_.message) output.mark_since(begin, Mark::kPass, *pass_.message);
      pass_ = std::move(outer_pass);
      has_finished_a_pass |= flow == Flow::kOnward;
    }
    Scope scope = {&outer};
    return has_finished_a_pass ? Flow::kOnward : run(node.children[4], scope, output);
  }

  void assign(const Node& target, const Value& value, Scope& scope) {
    if (target.form == kName) return scope.set(target.name, value);
    if (target.form == kAttribute) {
      const Value owner = value_of(target.children[0], scope);
      const auto space =
          std::dynamic_pointer_cast<Namespace>(owner.is(Kind::kObject) ? owner.object() : nullptr);
      if (!space) owner.refuse("a namespace");
      return space->set(target.name, value);
    }
    const Value list = value.iterated();
    if (list.length() != target.children.size())
      fail("expected {} values to unpack, but found {}", target.children.size(), list.length());
    for (size_t i = 0; i < list.length(); ++i) assign(target.children[i], list.items()[i], scope);
  }

  void define_macro(const Node& macro, Scope& home) {
    home.held.add(kEntryBytes);
    home.macros.push_back(std::make_shared<Callable>(
        [this, &macro, &home](const Arguments& given) { return call_macro(macro, home, given); }));
    home.set(macro.name, Value::reference(home.macros.back()));
  }

  Value call_macro(const Node& macro, const Scope& home, const Arguments& given) {
    std::vector<std::string_view> names;
    for (size_t i = 0; i + 1 < macro.children.size(); ++i) names.push_back(macro.children[i].name);
    Values bound(names.size());
    given.bind_into(bound, names);
    Scope scope = {&home};
    for (size_t i = 0; i < names.size(); ++i) {
      const std::vector<Node>& usual = macro.children[i].children;
      if (!bound[i].is_given()) {
        bound[i] = usual.empty() ? Value::undefined(fmt::format("'{}' was not given", names[i]))
                                 : value_of(usual[0], scope);
      }
      scope.set(names[i], bound[i]);
    }
    return capture(macro.children.back(), scope);
  }

  static Value look_up(const std::string& name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope; scope = scope->outer) {
      if (const auto found = scope->names.find(name); found != scope->names.end())
        return found->second;
    }
    if (Value function = global_function(name); function.is_given()) return function;
    return Value::undefined("'" + name + "' is undefined");
  }

  Value make_namespace(const Arguments& given) {
    const auto space = std::make_shared<Namespace>();
    space->held.add(sizeof(Namespace));
    const Value fields = call_global("dict", given);
    for (const Value& name : fields.dict().keys()) space->set(name, *fields.dict().find(name));
    namespaces_.push_back(space);
    return Value::reference(space);
  }

  Value item(const Value& owner, const Value& key) {
    Value found = item_of(owner, key);
    if (owner.is(Kind::kString)) return marked(std::move(found), owner);
    if (!pass_.message && key.is(Kind::kInteger) && equal(key, pass_.item))
      pass_.message = origin_of_message(found);
    return found;
  }

  static Value arithmetic(std::string_view operation, const Value& a, const Value& b) {
    Value result = calculate(operation, a, b);
    if (operation != "+" && operation != "~") return marked(std::move(result), a, {{b}});
    mark_sum(result, a, b);
    return result;
  }

  // Of a function, a filter or a test.
  Value call(const Node& node, const Scope& scope) {
    const Node& first = node.children[0];
    const Value subject = value_of(first, scope);
    Arguments given;
    HeldBytes held;
    held.add(node.children.size() * kEntryBytes);
    for (const Node& argument : std::span(node.children).subspan(1)) {
      if (argument.form == kKeyword) {
        given.named.set(argument.name, value_of(argument.children[0], scope));
      } else if (argument.form == kKeywords) {
        const Value more = value_of(argument.children[0], scope);
        held.add(more.dict().size() * kEntryBytes);
        for (const Value& name : more.dict().keys()) {
          if (given.named.find_name(name.text()))
            fail("the argument '{}' is given twice", excerpt(name.text()));
          given.named.set(name, *more.dict().find(name));
        }
      } else {
        given.positional.push_back(value_of(argument, scope));
      }
    }
    line_ = node.line;
    if (node.form == kFilter)
      return marked(filter_named(node.name)(subject, given), subject, given);
    if (node.form == kTest) return test_named(node.name)(subject, given);
    if (subject.is(Kind::kUndefined) && first.form == kAttribute)
      fail("the method '{}' is not supported here: {}", first.name, subject.label());
    if (!subject.is(Kind::kFunction)) return subject.object()->call(given);
    if (subject.self().is_given())
      return marked(call_method(subject.self(), subject.label(), given), subject.self(), given);
    if (subject.label() == "namespace") return make_namespace(given);
    return call_global(subject.label(), given);
  }

  bool compare_all(const Node& node, const Scope& scope) {
    Value left = value_of(node.children[0], scope);
    for (const Node& link : std::span(node.children).subspan(1)) {
      Value right = value_of(link.children[0], scope);
      if (!compare(link.name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  // A form that needs the values of all its children.
  Value combine(const Node& node, const Scope& scope) {
    HeldBytes held;
    held.add(node.children.size() * sizeof(Value));
    Values parts;
    parts.reserve(node.children.size());
    for (const Node& child : node.children) parts.push_back(value_of(child, scope));
    line_ = node.line;
    switch (node.form) {
      case kAttribute:
        return attribute_of(parts[0], node.name);
      case kItem:
        return item(parts[0], parts[1]);
      case kSlice:
        return marked(slice_of(parts[0], parts[1], parts[2], parts[3]), parts[0]);
      case kNot:
        return !parts[0].is_true();
      case kSign:
        if (!parts[0].is_number()) parts[0].refuse("a number");
        return calculate("*", parts[0], node.name == "-" ? -1 : 1);
      case kArithmetic:
        return arithmetic(node.name, parts[0], parts[1]);
      case kDict: {
        Dict dict;
        for (size_t i = 0; i < parts.size(); i += 2) dict.set(parts[i], parts[i + 1]);
        return dict;
      }
      default:
        return {std::move(parts), node.form == kList ? Kind::kList : Kind::kTuple};
    }
  }

  Value value_of(const Node& node, const Scope& scope) {
    const Level level = enter(node);
    const std::vector<Node>& parts = node.children;
    switch (node.form) {
      case kConstant:
        return node.constant;
      case kName:
        return look_up(node.name, scope);
      case kCall:
      case kFilter:
      case kTest:
        return call(node, scope);
      case kAnd:
      case kOr: {
        Value left = value_of(parts[0], scope);
        return left.is_true() == (node.form == kOr) ? left : value_of(parts[1], scope);
      }
      case kComparisons:
        return compare_all(node, scope);
      case kChoice:
        if (value_of(parts[1], scope).is_true()) return value_of(parts[0], scope);
        return parts.size() > 2 ? value_of(parts[2], scope)
                                : Value::undefined("the condition is false and has no 'else'");
      case kCapture:
        return capture(parts[0], scope, !node.name.empty());
      default:
        return combine(node, scope);
    }
  }

  int& line_;
  int depth_ = 0;
  Pass pass_;
  std::vector<std::shared_ptr<Object>> namespaces_;
};

}  // namespace

Value evaluate(const Node& body, const Dict& variables, int& line) {
  Scope scope;
  for (size_t i = 0; i < variables.size(); ++i)
    scope.set(variables.keys()[i].text(), variables.values()[i]);
  return Evaluator(line).capture(body, scope);
}

}  // namespace weft::jinja
