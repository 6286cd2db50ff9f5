#include <algorithm>
#include <utility>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/jinja/builtins.h"
#include "weft/jinja/lexer.h"
#include "weft/jinja/syntax.h"

namespace weft::jinja {
namespace {

using enum Form;
using Spellings = std::initializer_list<std::string_view>;

void adopt(Node& parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kMaxSyntaxHeight)
    fail("an expression chains more than the limit of {} operations", kMaxSyntaxHeight);
  parent.children.push_back(std::move(child));
}

// The first node that reads or sets a variable.
const Node* first_mention(const Node& node, std::string_view name) {
  const Node& variable = node.form == kSet ? node.children[0] : node;
  if (variable.form == kName && variable.name == name) return &node;
  for (const Node& child : node.children) {
    if (const Node* mention = first_mention(child, name)) return mention;
  }
  return nullptr;
}

class Parser {
 public:
  Parser(std::string_view source, int& line) : tokens_(tokenize(source, line)), line_(line) {}

  // Stops at a tag that starts with one of `ends`, or at the template's end if there are none.
  Node body(Spellings ends) {
    const Level level = nested();
    const int first_line = line_;
    Node result = node(kBody);
    while (peek().type != Token::kEnd) {
      const Token& token = next();
      if (token.type == Token::kText) {
        adopt(result, node(kPrint, "", constant(token.value)));
      } else if (token.type == Token::kOpenPrint) {
        adopt(result, node(kPrint, "", tuple(&Parser::expression)));
        close();
      } else if (sees(ends)) {
        return result;
      } else {
        adopt(result, statement());
        close();
      }
    }
    line_ = first_line;
    if (ends.size() > 0) fail("this block has no '{}'", *std::rbegin(ends));
    return result;
  }

 private:
  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
  }

  const Token& next() {
    const Token& token = peek();
    line_ = token.line;
    ++at_;
    return token;
  }

  bool sees(Spellings choices, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.type == Token::kWord || token.type == Token::kSymbol) &&
           std::ranges::count(choices, token.spelling) > 0;
  }

  bool accept(std::string_view spelling) {
    if (!sees({spelling})) return false;
    next();
    return true;
  }

  [[noreturn]] void refuse(std::string_view wanted) {
    fail("expected {}, but found '{}'", wanted, excerpt(next().spelling));
  }

  void expect(std::string_view spelling) {
    if (!accept(spelling)) refuse(fmt::format("'{}'", spelling));
  }

  void close() {
    if (peek().type != Token::kClose) refuse("the end of the tag");
    next();
  }

  std::string word() {
    if (peek().type != Token::kWord) refuse("a name");
    return next().spelling;
  }

  // Whether a list in brackets goes on. It may end with a comma.
  bool has_more(std::string_view closing, bool is_first) {
    if (!is_first && !sees({closing}) && !accept(",")) refuse(fmt::format("',' or '{}'", closing));
    return !accept(closing);
  }

  Level nested() { return {depth_, kMaxNesting, "the template nests"}; }

  template <typename... Children>
  Node node(Form form, std::string name = "", Children... children) {
    Node result = {form, line_, std::move(name)};
    (adopt(result, std::move(children)), ...);
    return result;
  }

  Node constant(Value value) { return {kConstant, line_, "", std::move(value)}; }

  Node block(Spellings ends) {
    close();
    return body(ends);
  }

  // A block that `break` and `continue` cannot leave.
  Node closed_block(std::string_view end) {
    const bool was_in_loop = std::exchange(is_in_loop_, false);
    Node result = block({end});
    is_in_loop_ = was_in_loop;
    next();
    return result;
  }

  Node statement() {
    const std::string tag = word();
    if (tag == "if") return if_statement();
    if (tag == "for") return for_statement();
    if (tag == "set") return set_statement();
    if (tag == "macro") return macro_statement();
    if (tag == "filter") return node(kPrint, "", filtered_capture(true, "endfilter"));
    if (tag == "generation") {
      Node capture = filtered_capture(false, "endgeneration");
      if (capture.form == kCapture) capture.name = tag;
      return node(kPrint, "", std::move(capture));
    }
    if (tag == "break" || tag == "continue") {
      if (!is_in_loop_) fail("'{}' is not directly within a loop", tag);
      return node(tag == "break" ? kBreak : kContinue);
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") fail("unexpected '{}'", tag);
    fail("the tag '{}' is not supported", tag);
  }

  Node if_statement() {
    Node result = node(kIf);
    std::string tag;
    do {
      adopt(result, tuple(&Parser::disjunction));
      adopt(result, block({"elif", "else", "endif"}));
    } while ((tag = word()) == "elif");
    if (tag == "else") {
      adopt(result, constant(true));
      adopt(result, block({"endif"}));
      next();
    }
    return result;
  }

  Node for_statement() {
    Node result = node(kFor, "", tuple(&Parser::target));
    expect("in");
    adopt(result, tuple(&Parser::disjunction));
    adopt(result, accept("if") ? expression() : constant(true));
    if (accept("recursive")) fail("recursive loops are not supported");
    const bool was_in_loop = std::exchange(is_in_loop_, true);
    adopt(result, block({"else", "endfor"}));
    is_in_loop_ = was_in_loop;
    adopt(result, accept("else") ? block({"endfor"}) : node(kBody));
    next();
    return result;
  }

  Node target() {
    const Level level = nested();
    if (!accept("(")) return node(kName, word());
    Node result = tuple(&Parser::target);
    expect(")");
    return result;
  }

  Node set_statement() {
    Node place = tuple(&Parser::target);
    if (place.form == kName && accept(".")) place = node(kAttribute, word(), std::move(place));
    Node result = node(kSet, "", std::move(place));
    adopt(result, accept("=") ? tuple(&Parser::expression) : filtered_capture(false, "endset"));
    return result;
  }

  Node macro_statement() {
    Node result = node(kMacro, word());
    expect("(");
    while (has_more(")", result.children.empty())) {
      Node parameter = node(kKeyword, word());
      if (accept("=")) adopt(parameter, expression());
      adopt(result, std::move(parameter));
    }
    adopt(result, closed_block("endmacro"));
    for (const char* name : {"varargs", "kwargs", "caller"}) {
      const auto is_parameter = [&](const Node& child) { return child.name == name; };
      const Node* mention = first_mention(result, name);
      if (mention && mention->form == kName && std::ranges::none_of(result.children, is_parameter))
        fail("a macro that reads '{}' is not supported", name);
    }
    return result;
  }

  // The filters come before the block that they apply to.
  Node filtered_capture(bool starts_with_filter, std::string_view end) {
    std::vector<Node> filters;
    while (std::exchange(starts_with_filter, false) || accept("|"))
      filters.push_back(filter(node(kCapture)));
    Node result = node(kCapture, "", closed_block(end));
    for (Node& outer : filters) {
      Node applied = {kFilter, outer.line, outer.name};
      outer.children[0] = std::move(result);
      for (Node& child : outer.children) adopt(applied, std::move(child));
      result = std::move(applied);
    }
    return result;
  }

  // One item, or several between commas.
  Node tuple(Node (Parser::*item)()) {
    Node first = (this->*item)();
    if (!sees({","})) return first;
    Node result = node(kTuple, "", std::move(first));
    while (accept(",") && peek().type != Token::kClose && !sees({")", "in"}))
      adopt(result, (this->*item)());
    return result;
  }

  Node expression() {
    const Level level = nested();
    Node result = disjunction();
    while (accept("if")) {
      result = node(kChoice, "", std::move(result), disjunction());
      if (accept("else")) adopt(result, expression());
    }
    return result;
  }

  Node chain(Form form, Spellings operators, Node (Parser::*side)()) {
    Node result = (this->*side)();
    while (sees(operators)) {
      result = node(form, next().spelling, std::move(result));
      adopt(result, (this->*side)());
    }
    return result;
  }

  Node disjunction() { return chain(kOr, {"or"}, &Parser::conjunction); }
  Node conjunction() { return chain(kAnd, {"and"}, &Parser::negation); }

  Node negation() {
    if (!accept("not")) return comparisons();
    const Level level = nested();
    return node(kNot, "", negation());
  }

  Node comparisons() {
    Node result = node(kComparisons, "", sum());
    while (sees({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees({"not"}) && sees({"in"}, 1))) {
      const std::string operation = accept("not") && accept("in") ? "not in" : next().spelling;
      adopt(result, node(kKeyword, operation, sum()));
    }
    return std::move(result.children.size() == 1 ? result.children[0] : result);
  }

  Node sum() { return chain(kArithmetic, {"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain(kArithmetic, {"~"}, &Parser::product); }
  Node product() { return chain(kArithmetic, {"*", "/", "//", "%"}, &Parser::power); }
  Node power() { return chain(kArithmetic, {"**"}, &Parser::filtered); }

  Node filtered() {
    Node result = signed_operand();
    while (sees({"|", "is"}))
      result = next().spelling == "|" ? filter(std::move(result)) : test(std::move(result));
    return result;
  }

  Node filter(Node subject) {
    Node result = node(kFilter, word(), std::move(subject));
    if (accept("(")) add_arguments(result);
    return result;
  }

  Node test(Node subject) {
    const bool is_negated = accept("not");
    Node result = node(kTest, word(), std::move(subject));
    const bool sees_operand = peek().type == Token::kWord || peek().type == Token::kLiteral;
    if (accept("(")) {
      add_arguments(result);
    } else if (sees({"[", "{"}) || (sees_operand && !sees({"else", "or", "and"}))) {
      adopt(result, operand());
    }
    if (is_negated) return node(kNot, "", std::move(result));
    return result;
  }

  void add_arguments(Node& call) {
    while (has_more(")", call.children.size() == 1)) {
      if (sees({"*"})) fail("unpacking arguments with '*' is not supported");
      if (accept("**")) {
        adopt(call, node(kKeywords, "", expression()));
      } else if (sees({"="}, 1)) {
        const std::string name = word();
        next();
        adopt(call, node(kKeyword, name, expression()));
      } else {
        adopt(call, expression());
      }
    }
  }

  Node signed_operand() {
    if (!sees({"-", "+"})) return operand();
    const Level level = nested();
    const std::string sign = next().spelling;
    return node(kSign, sign, signed_operand());
  }

  Node operand() {
    Node result = primary();
    while (true) {
      if (accept("(")) {
        result = node(kCall, "", std::move(result));
        add_arguments(result);
      } else if (accept("[")) {
        result = subscript(std::move(result));
      } else if (!accept(".")) {
        return result;
      } else if (peek().value.is(Kind::kInteger)) {
        result = node(kItem, "", std::move(result), constant(next().value));
      } else {
        result = node(kAttribute, word(), std::move(result));
      }
    }
  }

  Node subscript(Node owner) {
    const auto bound = [&] { return sees({":", "]"}) ? constant(Value::none()) : expression(); };
    Node result = node(kItem, "", std::move(owner), sees({":"}) ? bound() : expression());
    if (accept(":")) {
      result.form = kSlice;
      adopt(result, bound());
      adopt(result, accept(":") ? bound() : constant(Value::none()));
    }
    expect("]");
    return result;
  }

  Node primary() {
    if (sees({"true", "True", "false", "False"})) return constant(to_lower(word()) == "true");
    if (accept("none") || accept("None")) return constant(Value::none());
    if (peek().type == Token::kWord) return node(kName, word());
    if (peek().type == Token::kLiteral) {
      if (!peek().value.is(Kind::kString)) return constant(next().value);
      std::string text;
      while (peek().value.is(Kind::kString)) text += next().value.text();
      return constant(std::move(text));
    }
    if (accept("(")) {
      Node result = sees({")"}) ? node(kTuple) : tuple(&Parser::expression);
      expect(")");
      return result;
    }
    if (!sees({"[", "{"})) refuse("an expression");
    Node result = node(next().spelling == "[" ? kList : kDict);
    while (has_more(result.form == kList ? "]" : "}", result.children.empty())) {
      adopt(result, expression());
      if (result.form == kList) continue;
      expect(":");
      adopt(result, expression());
    }
    return result;
  }

  const std::vector<Token> tokens_;
  int& line_;
  size_t at_ = 0;
  int depth_ = 0;
  bool is_in_loop_ = false;
};

// As in Jinja, an unknown filter or test under a condition is an error only once it is reached.
void check_builtins(const Node& node, int& line) {
  if (node.form == kIf || node.form == kChoice) return;
  line = node.line;
  if (node.form == kFilter) filter_named(node.name);
  if (node.form == kTest) test_named(node.name);
  for (const Node& child : node.children) check_builtins(child, line);
}

}  // namespace

Node parse(std::string_view source, int& line) {
  Node body = Parser(source, line).body({});
  check_builtins(body, line);
  return body;
}

}  // namespace weft::jinja
