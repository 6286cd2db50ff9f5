// The expected texts are those of Jinja2 under Transformers' settings.
#include <future>

#include "support/errors.h"
#include "support/files.h"
#include "weft/chat/chat_template.h"
#include "weft/io/digest.h"
#include "weft/tokenizer/training.h"

namespace weft::testing {
namespace {

constexpr const char* kVariables =
    R"({"d": {"z": 1.0, "a": ["é<", null, true], "items": {}}, "s": " Ab,ü,c ",
    "rows": [{"k": "b", "v": 2}, {"k": "A", "v": 0}], "big": 18446744073709551616})";

const Tokenizer& tiktoken() {
  static const Tokenizer kTokenizer = [] {
    std::string ranks;
    for (int i = 0; i < 256; ++i)
      ranks += fmt::format("{} {}\n", to_base64(std::string(1, static_cast<char>(i))), i);
    return Tokenizer(ranks, "bytes");
  }();
  return kTokenizer;
}

Tokenizer with_files(const NamedFiles& files) {
  const TempDir dir;
  dir.write("tokenizer.json", contents_of(fixture("tokenizers/gpt2.json")));
  for (const auto& [name, contents] : files) dir.write(name, contents);
  return Tokenizer::load(dir.path());
}

std::string render(std::string_view source, std::string_view variables = kVariables) {
  return ChatTemplate(source, "t.jinja", tiktoken()).render(variables);
}

std::string refusal(std::string_view source, std::string_view variables = kVariables) {
  return error_of([&] { render(source, variables); });
}

std::string times(int count, std::string_view text) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST(ChatTemplates, WhiteSpaceFollowsTransformersSettings) {
  EXPECT_EQ(render("a\n  {% if true %}\n  b\n  {% endif %}\nc\n"), "a\n  b\nc");
  EXPECT_EQ(render("a \n{{- 1 -}}\n b {# c #}\n d"), "a1b  d");
  EXPECT_EQ(render(" {%+ if true +%}\nx{% endif %}"), " \nx");
  EXPECT_EQ(render("{% raw %}{{ s }}{% endraw %}{{ {'a': {'b': '}}'}} }}"),
            "{{ s }}{'a': {'b': '}}'}}");
}

TEST(ChatTemplates, ValuesPrintAsInPython) {
  EXPECT_EQ(render("{{ d }}"), "{'z': 1.0, 'a': ['é<', None, True], 'items': {}}");
  EXPECT_EQ(render(R"({{ [1e16, 1e-5, 7 / 2, (1,), "it's", '\n\x00'] }})"),
            R"([1e+16, 1e-05, 3.5, (1,), "it's", '\n\x00'])");
  EXPECT_EQ(render("{{ d|tojson }} {{ big|tojson }}"),
            R"({"z": 1.0, "a": ["é<", null, true], "items": {}} 18446744073709551616)");
  EXPECT_EQ(render("{{ d.a|tojson(indent=1) }}"), "[\n \"é<\",\n null,\n true\n]");
  EXPECT_EQ(render("{{ d|tojson(true, separators=(',', ':'), sort_keys=true) }}"),
            R"({"a":["\u00e9<",null,true],"items":{},"z":1.0})");
  EXPECT_EQ(render("{{ '%s=%d' % ('a', 1) }} {{ '{}{k}'.format(1, k=2) }}"), "a=1 12");
}

TEST(ChatTemplates, OperatorsFollowPython) {
  EXPECT_EQ(render("{{ [-7 // 2, -7 % 2, 2 ** 10, 1 < 2 < 2, 1 ~ 2 * 3, '' or 0] }}"),
            "[-4, 1, 1024, False, '16', 0]");
  EXPECT_EQ(render("{{ s[1:5] }}|{{ s[::-1] }}|{{ s[-4] }}|{{ 'ü' in s }}"),
            "Ab,ü| c,ü,bA |ü|True");
  EXPECT_EQ(render("{{ d['items'] }} {{ d.items()|list|length }} {{ 'x'|safe + '<' }}"),
            "{} 3 x&lt;");
  EXPECT_EQ(render("[{{ missing }}{{ d.no }}{{ 1 if false }}] {{ missing|length }} {{ tools }}"),
            "[] 0 None");
}

TEST(ChatTemplates, MethodsFiltersAndTestsFollowJinja) {
  EXPECT_EQ(render("{{ s.strip().split(',', 1) }} {{ s.rsplit(',', 1) }} {{ s.find('c') }}"),
            "['Ab', 'ü,c'] [' Ab,ü', 'c '] 6");
  EXPECT_EQ(render("{{ s|trim|upper }} {{ s|replace(',', '')|title }} {{ '4.5'|int }}"),
            "AB,Ü,C  Abüc  4");
  EXPECT_EQ(render("{{ rows|selectattr('v', 'gt', 0)|map(attribute='k')|join }}"), "b");
  EXPECT_EQ(render("{{ rows|sort(attribute='k')|first }} {{ d.get('q', 3) }}"),
            "{'k': 'A', 'v': 0} 3");
  EXPECT_EQ(render("{{ [d is mapping, s is iterable, 1 is not odd, d.q is defined] }}"),
            "[True, True, False, False]");
}

TEST(ChatTemplates, LoopsAndMacrosHaveTheirOwnScopes) {
  EXPECT_EQ(
      render("{% set a = 0 %}{% for i in [1, 2] %}{% set a = a + i %}{{ a }}{% endfor %}{{ a }}"),
      "120");
  EXPECT_EQ(
      render(
          "{% set n = namespace(a=1) %}{% for i in 'xy' %}{% set n.a = 2 %}{% endfor %}{{ n.a }}"),
      "2");
  EXPECT_EQ(
      render("{% for i in range(9) if i is odd %}{{ i }}{{ ',' if not loop.last }}{% endfor %}"),
      "1,3,5,7");
  EXPECT_EQ(
      render(
          "{% for i in 'abc' %}{% if loop.index > 2 %}{% break %}{% endif %}{{ i }}{% endfor %}"),
      "ab");
  EXPECT_EQ(render("{% macro f(n, e='.') %}{{ f(n - 1) ~ n if n else e }}{% endmacro %}{{ f(3) }}"),
            ".123");
  EXPECT_EQ(render("{% set a | upper %}x{% endset %}{% generation %}{{ a }}{% endgeneration %}"),
            "X");
}

TEST(ChatTemplates, MessagesArePreparedAsInTransformersAndNeverEvaluated) {
  EXPECT_EQ(render("{{ messages }}", R"({"messages": [{"content": "{{ 1 }}", "name": null}]})"),
            "[{'content': '{{ 1 }}'}]");
  EXPECT_EQ(render("{{ messages[0] }}", R"({"messages": [{"reasoning": "r"}]})"),
            "{'thinking': 'r', 'reasoning': 'r', 'reasoning_content': 'r'}");
  EXPECT_THAT(refusal("", R"({"messages": []})"), mentions("t.jinja", "at least one message"));
  EXPECT_THAT(refusal("", R"({"messages": ["hi"]})"), HasSubstr("each message"));
  EXPECT_THAT(refusal("", "[]"), HasSubstr("expected a dict"));
  EXPECT_THAT(refusal("", "{\"a\": \"\xFF\"}"), HasSubstr("invalid JSON"));
  EXPECT_THAT(refusal("", times(100000, "[")), HasSubstr("nests deeper"));
}

TEST(ChatTemplates, AFileFromWindowsReadsLikeAnyOther) {
  EXPECT_EQ(render("\xEF\xBB\xBF  {% if true %}\r\na\r\n{% endif %}\r\n{{ 'b\r\nc' }}\r\n"),
            "a\nb\nc");
  EXPECT_THAT(refusal("\xFF\xFE{"), HasSubstr("save it as UTF-8"));
}

TEST(ChatTemplates, SpecialTokensComeFromEachKindOfTokenizer) {
  const std::string source = "{{ bos_token }} {{ eos_token }}";
  EXPECT_EQ(render(source), "<|begin_of_text|> <|end_of_text|>");
  EXPECT_EQ(render(source, R"({"bos_token": "B", "eos_token": "E"})"), "B E");
  const Tokenizer pieces = train_tokenizer({"the cat sat on the mat"}, 300);
  EXPECT_EQ(ChatTemplate(source, "t", pieces).render("{}"), "<s> </s>");
  EXPECT_FALSE(ChatTemplate::of(pieces));
  const Tokenizer json = with_files(
      {{"tokenizer_config.json", R"({"bos_token": null, "eos_token": {"content": "<e>"}})"}});
  EXPECT_EQ(ChatTemplate(source, "t", json).render("{}"), " <e>");
  EXPECT_FALSE(ChatTemplate::of(json));
}

TEST(ChatTemplates, ATokenizersOwnIsChosenAsInTransformers) {
  const auto own = [](const std::string& templates, NamedFiles files = {}) {
    files["tokenizer_config.json"] = fmt::format(R"({{"chat_template": {}}})", templates);
    return ChatTemplate::of(with_files(files)).value();
  };
  EXPECT_EQ(own(R"("one")").render("{}"), "one");
  EXPECT_EQ(own(R"("one")", {{"chat_template.jinja", "file\n"}}).render("{}"), "file");
  const ChatTemplate named = own(R"([{"name": "tool_use", "template": "tools"},
      {"name": "rag", "template": "{%"}, {"name": "default", "template": "usual"}])");
  EXPECT_EQ(named.render("{}"), "usual");
  EXPECT_EQ(named.render(R"({"tools": []})"), "tools");
  EXPECT_THAT(error_of([&] { own(R"([{"name": "rag", "template": ""}])"); }),
              mentions("tokenizer_config.json", "'default'"));
}

TEST(ChatTemplates, AnErrorGivesItsLineAndNamesTheConstruct) {
  EXPECT_EQ(refusal("\n\n{{ raise_exception('no ' ~ 1) }}"), "t.jinja, line 3: no 1");
  EXPECT_EQ(refusal("\n{% if s %}\n\n"), "t.jinja, line 2: this block has no 'endif'");
  EXPECT_EQ(refusal("{# \n #}{{ nobody.name }}"), "t.jinja, line 2: 'nobody' is undefined");
  EXPECT_THAT(refusal("{% include 'x' %}"), HasSubstr("the tag 'include' is not supported"));
  EXPECT_THAT(refusal("{{ s|wordwrap }}"), HasSubstr("the filter 'wordwrap' is not supported"));
  EXPECT_THAT(refusal("{{ s is escaped }}"), HasSubstr("the test 'escaped' is not supported"));
  EXPECT_THAT(refusal("{{ s.zfill(9) }}"), HasSubstr("the method 'zfill' is not supported"));
  EXPECT_THAT(refusal("{{ cycler(1) }}"), HasSubstr("the function 'cycler' is not supported"));
  EXPECT_THAT(refusal("{{ s|int(base=2) }}"), HasSubstr("the argument 'base' is not supported"));
  EXPECT_THAT(refusal("{% macro f() %}{{ varargs }}{% endmacro %}"), HasSubstr("'varargs'"));
  EXPECT_THAT(refusal("{{ rows.append(1) }}"), HasSubstr("'append' would change a list"));
  EXPECT_EQ(render("{% if false %}{{ s|wordwrap }}{% endif %}"), "");
}

TEST(ChatTemplates, ArithmeticNeverWrapsOrTraps) {
  for (const char* sum : {"9223372036854775807 + 1", "2 ** 64", "(-9223372036854775807 - 1) // -1",
                          "99999999999999999999", "1e30|int"})
    EXPECT_THAT(refusal(fmt::format("{{{{ {} }}}}", sum)), HasSubstr("overflows")) << sum;
  for (const char* source : {"{{ 1 / 0 }}", "{{ 1 // 0 }}", "{{ 1.5 % 0 }}"})
    EXPECT_THAT(refusal(source), HasSubstr("division by zero"));
}

TEST(ChatTemplates, EachLimitIsAnError) {
  const auto repeating = [](const std::string& value) {
    return refusal(fmt::format("{}{}{}",
                               "{% set n = namespace(a=[], s='x' * 9000000) %}"
                               "{% for i in range(1000) %}{% set n.a = ",
                               value, " %}{% endfor %}"));
  };
  EXPECT_THAT(refusal(times(2 << 20, "a")), HasSubstr("limit of 1 MiB"));
  for (const char* opening : {"(", "[", "-", "not "}) {
    EXPECT_THAT(refusal(fmt::format("{{{{ {} }}}}", times(5000, opening))),
                HasSubstr("nests deeper"));
  }
  EXPECT_THAT(refusal(times(5000, "{% if s %}")), HasSubstr("nests deeper"));
  EXPECT_THAT(refusal(fmt::format("{{{{ 1{} }}}}", times(5000, "+1"))), HasSubstr("operations"));
  EXPECT_THAT(refusal("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), HasSubstr("recurses"));
  EXPECT_THAT(refusal("{{ range(10 ** 12) }}"), HasSubstr("a range is longer"));
  EXPECT_THAT(refusal("{{ 'ab' * 2 ** 62 }}"), HasSubstr("a text is longer"));
  EXPECT_THAT(refusal("{{ [1] * 2 ** 62 }}"), HasSubstr("a list is longer"));
  EXPECT_THAT(refusal("{% for i in range(99) %}{{ 'x' * 999999 }}{% endfor %}"),
              HasSubstr("a text is longer"));
  EXPECT_THAT(repeating("[n.a]"), HasSubstr("a value nests deeper"));
  EXPECT_THAT(repeating("n.a + [n.s + 'y']"), HasSubstr("of memory"));
  EXPECT_THAT(repeating("'y' in n.s"), HasSubstr("steps"));
  EXPECT_EQ(render("{{ 1 }}"), "1");
}

TEST(ChatTemplates, ManyThreadsShareOne) {
  const ChatTemplate chat(
      "{% set n = namespace(a=0) %}{% for i in range(k) %}{% set n.a = n.a + i %}{% endfor %}"
      "{{ n.a }}",
      "t", tiktoken());
  std::vector<std::future<std::string>> sums;
  for (int k = 1000; k < 1008; ++k) {
    sums.push_back(std::async(std::launch::async,
                              [&, k] { return chat.render(fmt::format(R"({{"k": {}}})", k)); }));
  }
  for (int k = 1000; k < 1008; ++k)
    EXPECT_EQ(sums[k - 1000].get(), std::to_string(k * (k - 1) / 2));
}

}  // namespace
}  // namespace weft::testing
