#include "weft/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "weft/base/error.h"
#include "weft/base/text.h"
#include "weft/base/utf8.h"
#include "weft/jinja/strings.h"

namespace weft::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789_";
constexpr std::string_view kWordBytes =
    "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

bool starts_with_digit(std::string_view text) {
  return !text.empty() && text[0] >= '0' && text[0] <= '9';
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> read() {
    while (!rest_.empty()) {
      size_t at = rest_.find('{');
      while (at != kNowhere && rest_.substr(at + 1, 1).find_first_of("{%#") == kNowhere)
        at = rest_.find('{', at + 1);
      read_text(std::min(at, rest_.size()));
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (accept_bare_tag("raw")) {
        read_raw();
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    add(Token::kEnd, "the end of the template");
    return std::move(tokens_);
  }

 private:
  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool accept(std::string_view text) {
    return rest_.starts_with(text) && !take(text.size()).empty();
  }

  void skip_space() { take(rest_.size() - strip(rest_, Ends::kLeft).size()); }

  void add(Token::Type type, std::string_view spelling, Value value = {}) {
    tokens_.push_back({type, line_, std::string(spelling), std::move(value)});
  }

  // The tag that follows decides how much white space is dropped.
  void read_text(size_t bytes) {
    const bool starts_line = rest_.data() == source_.data() || *(rest_.data() - 1) == '\n';
    std::string_view text = take(bytes);
    const std::string_view sign = rest_.size() > 2 ? rest_.substr(2, 1) : "";
    if (sign == "-") {
      text = strip(text, Ends::kRight);
    } else if (sign != "+" && !rest_.empty() && rest_[1] != '{') {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip(text.substr(last_line), Ends::kLeft).empty())
        text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Token::kText, "text", text);
  }

  void take_opening() {
    take(2);
    if (!accept("-")) accept("+");
  }

  bool accept_closing(const std::string& closing) {
    if (accept('-' + closing)) {
      skip_space();
    } else if (accept(closing)) {
      if (closing != "}}") accept("\n");
    } else {
      return closing != "}}" && accept('+' + closing);
    }
    return true;
  }

  void skip_comment() {
    take_opening();
    const size_t end = rest_.find("#}");
    if (end == kNowhere) fail("a comment is not closed");
    take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    accept_closing("#}");
  }

  // The length of a tag that holds only `word`, up to its closing, or zero.
  static size_t bare_tag_bytes(std::string_view text, std::string_view word) {
    if (!text.starts_with("{%")) return 0;
    const bool has_sign = text.starts_with("{%-") || text.starts_with("{%+");
    std::string_view rest = strip(text.substr(has_sign ? 3 : 2), Ends::kLeft);
    if (!rest.starts_with(word)) return 0;
    rest = strip(rest.substr(word.size()), Ends::kLeft);
    const bool closes =
        rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
    return closes ? text.size() - rest.size() : 0;
  }

  bool accept_bare_tag(std::string_view word) { return !take(bare_tag_bytes(rest_, word)).empty(); }

  void read_raw() {
    if (!accept("%}")) accept_closing("%}");  // Jinja keeps the newline after this one tag.
    size_t end = rest_.find("{%");
    while (end != kNowhere && bare_tag_bytes(rest_.substr(end), "endraw") == 0)
      end = rest_.find("{%", end + 1);
    if (end == kNowhere) fail("'raw' has no 'endraw'");
    read_text(end);
    accept_bare_tag("endraw");
    accept_closing("%}");
  }

  void read_tag() {
    const bool prints = rest_[1] == '{';
    const std::string closing = prints ? "}}" : "%}";
    add(prints ? Token::kOpenPrint : Token::kOpenTag, rest_.substr(0, 2));
    const int first_line = line_;
    take_opening();
    int open_braces = 0;
    for (skip_space(); !rest_.empty(); skip_space()) {
      const int line = line_;
      if (open_braces <= 0 && accept_closing(closing))
        return tokens_.push_back({Token::kClose, line, closing});
      if (rest_[0] == '{' || rest_[0] == '}') open_braces += rest_[0] == '{' ? 1 : -1;
      read_token();
    }
    line_ = first_line;
    fail("a tag has no '{}'", closing);
  }

  void read_token() {
    if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
    if (starts_with_digit(rest_)) return read_number();
    if (const std::string_view word = take(rest_.find_first_not_of(kWordBytes)); !word.empty()) {
      if (word.size() > kMaxNameBytes)
        fail("a name is longer than the limit of {} bytes", kMaxNameBytes);
      return add(Token::kWord, word);
    }
    for (const char* symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (accept(symbol)) return add(Token::kSymbol, symbol);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(rest_[0]) == kNowhere)
      fail("unexpected character '{}'", excerpt(rest_.substr(0, character_bytes(rest_[0]))));
    add(Token::kSymbol, take(1));
  }

  void read_number() {
    std::string digits;
    const auto take_digits_after = [&](std::string_view start) {
      if (!rest_.starts_with(start) || !starts_with_digit(rest_.substr(start.size()))) return false;
      digits += take(rest_.find_first_not_of(kDigits, start.size()));
      return true;
    };
    take_digits_after("");
    // In `rows.0.1` both are indices.
    const bool is_index = tokens_.back().spelling == ".";
    bool is_float = !is_index && take_digits_after(".");
    constexpr std::array kExponents = {"e", "E", "e+", "E+", "e-", "E-"};
    is_float |= !is_index && std::ranges::any_of(kExponents, take_digits_after);
    if (digits == "0" && rest_.substr(0, 1).find_first_of("xXoObB") == 0)
      fail("numbers that start with '0{}' are not supported", rest_[0]);
    std::erase(digits, '_');
    double number = 0;
    const std::optional<int64_t> whole = parse_integer(digits);
    if (is_float ? std::from_chars(digits.data(), &digits.back() + 1, number).ec != std::errc()
                 : !whole)
      fail("the number {} overflows 64 bits", excerpt(digits));
    add(Token::kLiteral, digits, is_float ? Value(number) : Value(*whole));
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) {
        line_ = first_line;
        fail("a string is not closed");
      }
      if (accept("\\") && !rest_.empty()) {
        read_escape(text);
      } else {
        text += take(1);
      }
    }
    add(Token::kLiteral, "a string", std::move(text));
  }

  void read_escape(std::string& text) {
    const char letter = rest_[0];
    if (const size_t at = std::string_view("abfnrtv\\'\"").find(letter); at != kNowhere) {
      take(1);
      text += "\a\b\f\n\r\t\v\\'\""[at];
      return;
    }
    if (letter == 'N') fail("the escape '\\N' is not supported");
    const size_t hex_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (hex_digits == 0 && (letter < '0' || letter > '7')) {
      if (!accept("\n")) text += '\\';
      return;
    }
    const std::string_view digits =
        hex_digits > 0 ? rest_.substr(1, hex_digits) : rest_.substr(0, 3);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, hex_digits ? 16 : 8).ptr;
    if (static_cast<size_t>(end - digits.begin()) < hex_digits || code > 0x10FFFF ||
        (code >= 0xD800 && code < 0xE000))
      fail("the escape '\\{}' is not a character", excerpt(rest_.substr(0, hex_digits + 1)));
    take(end - rest_.begin());
    append_character(text, code);
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) {
  line = 1;
  if (source.size() > kMaxTemplateBytes)
    fail("the template is longer than the limit of {} MiB", kMaxTemplateBytes >> 20);
  std::string text = replace_all(replace_all(as_text(source), "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text, line).read();
}

}  // namespace weft::jinja
