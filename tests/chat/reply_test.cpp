#include <random>

#include "support/errors.h"
#include "support/reply_templates.h"

namespace weft::testing {
namespace {

std::string shown(const Reply& reply) {
  std::string text = reply.reasoning + '|' + reply.content;
  for (const ToolCall& call : reply.tool_calls)
    text += '|' + call.name + parse_ordered_json(call.arguments).dump();
  return text;
}

// As "reasoning|content|call|call", which must not depend on how the text is cut.
std::string parts_of(const std::string& format, const std::string& text, bool is_complete = true) {
  std::string whole = shown(split_reply(format, text, text.size(), is_complete));
  for (const size_t characters : {1, 3})
    EXPECT_EQ(shown(split_reply(format, text, characters, is_complete)), whole) << text;
  return whole;
}

TEST(Replies, ReasoningIsSplitByTheTemplatesOwnMarkers) {
  EXPECT_EQ(parts_of("tagged", "\n<mull>\nwarp, weft\n</mull>\n\n織る  it\n"),
            "warp, weft|織る  it");
  EXPECT_EQ(parts_of("tagged", " a <mull>b</mull> <think>\n"), "| a <mull>b</mull> <think>\n");
  EXPECT_EQ(parts_of("tagged", "<mull>so far </mu", false), "so far </mu|");
  EXPECT_EQ(parts_of("tagged", "<mul", false), "|<mul");
  EXPECT_EQ(parts_of("plain", " <mull>a</mull> b\n"), "| <mull>a</mull> b\n");
  EXPECT_EQ(parts_of("removing", "[THINK]why[/THINK]so"), "why|so");
  for (const char* format : {"opened", "unwritten"}) {
    EXPECT_EQ(parts_of(format, "why\n</mull>\nso"), "why|so");
    EXPECT_EQ(parts_of(format, "<mull>why</mull>so"), "why|so");
    EXPECT_EQ(parts_of(format, "</mull>so"), "|so");
    EXPECT_EQ(parts_of(format, "cut off", false), "cut off|");
    EXPECT_EQ(parts_of(format, "at once"), "|at once");
  }
  EXPECT_EQ(parts_of("opened", R"(<use>{"name": "rest"}</use>)"), "||rest{}");
}

TEST(Replies, TextIsHeldOnlyWhileItMayBeAMarker) {
  ReplySplitter splitter(reply_formats().at("tagged"), "");
  splitter.expect_calls_to(kLoomTools);
  EXPECT_EQ(splitter.add("<mull>one <").reasoning, "one");
  EXPECT_EQ(splitter.add("two").reasoning, " <two");
  EXPECT_EQ(splitter.add("</mull>three <us").content, "three");
  EXPECT_EQ(splitter.add("ual").content, " <usual");

  ReplySplitter without_tools(reply_formats().at("tagged"), "");
  EXPECT_EQ(without_tools.add(R"(<use>{"name": "rest"}</use>)").content,
            R"(<use>{"name": "rest"}</use>)");
}

const std::map<std::string, std::string> kSpelledCalls = {
    {"tagged", R"(<use>{"arguments": {"yarn": "a</use>", "rows": 2}, "name": "weave"}</use>)"},
    {"bare", R"({"name": "weave", "parameters": {"yarn": "a</use>", "rows": 2}})"},
    {"listed", R"([USE] [{"name": "weave", "arguments": "{\"yarn\": \"a</use>\", \"rows\": 2}"}])"},
    {"named", R"([USE]weave[ID]x1[WITH]{"yarn": "a</use>", "rows": 2})"},
    {"quoted", "<use>do:weave{yarn:<q>a</use><q>,rows:2}</use>"},
    {"python", "[weave(yarn='a</use>', rows=2)]"},
    {"xml", "<uses>\n<use=weave>\n<arg=yarn>\na</use>\n</arg>\n<arg=rows>2</arg></use></uses>"},
    {"channels", R"( to=tools.weave<|on|>aside<|is|>{"yarn": "a</use>", "rows": 2})"}};

TEST(Replies, CallsAreReadInEachSpelling) {
  const std::string call = R"(|weave{"yarn":"a</use>","rows":2})";
  for (const auto& [format, text] : kSpelledCalls) {
    EXPECT_EQ(parts_of(format, text), '|' + call) << format;
    if (format == "channels") continue;
    EXPECT_EQ(parts_of(format, "First.\n" + text + '\n' + text + "\nLast."),
              "|First.\nLast." + call + call)
        << format;
  }
  EXPECT_EQ(parts_of("python", R"([rest(), weave(a=(True, None), b={'k': "it's\n\d"},)])"),
            R"(||rest{}|weave{"a":[true,null],"b":{"k":"it's\n\\d"}})");
  EXPECT_EQ(parts_of("listed", R"([USE][{"name": "rest"}, {"name": "other"}])"),
            "||rest{}|other{}");
  const std::string bare = R"({"name": "rest", "arguments": {}})";
  EXPECT_EQ(parts_of("single", bare + bare), '|' + bare + "|rest{}");
  EXPECT_EQ(parts_of("bare", R"(<|python_tag|>{"name": "rest", "parameters": {}})"), "||rest{}");
  EXPECT_EQ(split_reply("named", R"([USE]rest[WITH]{"n": 123456789012345678901})", 9).tool_calls,
            (std::vector<ToolCall>{{"rest", R"({"n": 123456789012345678901})"}}));
}

TEST(Replies, ACallComesAsSoonAsItIsWhole) {
  for (const auto& [format, text] : kSpelledCalls) {
    ReplySplitter splitter(reply_formats().at(format), "");
    splitter.expect_calls_to(kLoomTools);
    const size_t cut = text.rfind('2');
    EXPECT_TRUE(splitter.add(text.substr(0, cut)).empty()) << format;
    EXPECT_EQ(splitter.add(text.substr(cut)).tool_calls.size(), 1) << format;
  }
}

TEST(Replies, AMarkerInAStringEndsNoCall) {
  EXPECT_EQ(parts_of("channels", R"( to=tools.weave<|on|>aside<|is|>{"yarn": "<|over|>"})"),
            R"(||weave{"yarn":"<|over|>"})");
  EXPECT_EQ(parts_of("xml", R"(<uses><use=weave><arg=other>["</arg></use>"]</arg></use></uses>)"),
            R"(||weave{"other":["</arg></use>"]})");
}

TEST(Replies, TheSchemaTypesValuesThatAreWrittenAsText) {
  const auto value = [](const std::string& key, const std::string& text) {
    return parts_of("xml", fmt::format("<uses><use=weave><arg={}>\n{}\n</arg></use>", key, text));
  };
  EXPECT_EQ(value("yarn", "75"), R"(||weave{"yarn":"75"})");
  EXPECT_EQ(value("yarn", "  x </arg> y\n"), R"(||weave{"yarn":"  x </arg> y\n"})");
  EXPECT_EQ(value("rows", "75"), R"(||weave{"rows":75})");
  EXPECT_EQ(value("rows", "-1e999"), R"(||weave{"rows":-1.7976931348623157e+308})");
  EXPECT_EQ(value("rows", "many"), R"(||weave{"rows":"many"})");
  EXPECT_EQ(value("note", "None"), R"(||weave{"note":null})");
  EXPECT_EQ(value("note", "7"), R"(||weave{"note":"7"})");
  EXPECT_EQ(value("other", "[1, 'a']"), R"(||weave{"other":[1,"a"]})");
}

TEST(Replies, ACutOffOrMalformedCallStaysInTheContent) {
  for (const auto& [format, text] : kSpelledCalls) {
    for (size_t bytes = 2; bytes <= text.rfind('2') + 1; ++bytes) {
      const std::string cut = text.substr(0, bytes);
      EXPECT_EQ(trim(parts_of(format, cut, false).substr(1)), trim(cut)) << format;
    }
  }
  for (const std::string& text :
       {std::string(R"(<use>{"name": "weave", "arguments": {"rows": 2,, "a": 1}}</use>)"),
        std::string(R"(<use>{"name": "weave", "arguments": [2]}</use>)"),
        std::string(R"(<use>{"name": "weave", "rows": 2}</use>)"),
        R"(<use>{"name": "rest", "arguments": {"a": )" + std::string(99, '[') +
            std::string(99, ']') + "}}</use>"}) {
    EXPECT_EQ(parts_of("tagged", text), '|' + text);
    EXPECT_EQ(parts_of("tagged", text + R"(<use>{"name": "rest"}</use>)"), '|' + text + "|rest{}");
  }
  const std::string person = R"({"name": "Ada", "parameters": {}} or [weave] it)";
  for (const char* format : {"bare", "python"}) EXPECT_EQ(parts_of(format, person), '|' + person);
  // A stop token may stand for the last marker, but a limit may have cut off more arguments.
  const std::string open = "<uses><use=weave><arg=rows>2</arg>";
  EXPECT_EQ(parts_of("xml", open), R"(||weave{"rows":2})");
  EXPECT_EQ(parts_of("xml", open, false), '|' + open);
}

TEST(Replies, AChannelsHeaderSaysWhatItHolds) {
  const std::string thought = "<|on|>mind<|is|>why<|over|><|assistant|>";
  EXPECT_EQ(parts_of("channels", thought + "<|on|>last<|is|>so"), "why|so");
  EXPECT_EQ(parts_of("channels", thought + "<|on|>la", false), "why|");
  EXPECT_EQ(parts_of("channels", "<|on|>mind<|is|>why<|on|>last<|is|>so"), "why|so");
  EXPECT_EQ(parts_of("channels", "No header."), "|No header.");
  EXPECT_EQ(parts_of("channels", thought + "<|on|>aside<|is|>Wait.<|over|><|assistant|><|on|>aside "
                                           "to=tools.rest <|as|>json<|is|>{}"),
            "why|Wait.|rest{}");
  EXPECT_THAT(reply_formats().at("channels").turn_ends,
              ::testing::ElementsAre("<|eot|>", "<|go|>"));
}

TEST(Replies, AnyMixOfMarkersStreamsAsItSplitsAndKeepsItsWords) {
  const Strings pieces = split(
      "<mull>;</mull>;<use>;</use>;<uses>;<use=rest>;[USE];[;];{;};\"name\":;\"rest\";rest(;);"
      "<|on|>mind<|is|>;<|on|>last<|is|>;<|over|>;<|assistant|>;<;\n; ;,;織;織;織",
      ';');
  const auto words = [](const std::string& text) {
    return text.size() - replace_all(text, "織", "").size();
  };
  std::mt19937 random(5);
  for (const auto& [format, unused] : reply_formats()) {
    for (int round = 0; round < 200; ++round) {
      std::string text;
      for (size_t count = random() % 12; count > 0; --count)
        text += pieces[random() % pieces.size()];
      const std::string parts = parts_of(format, text, round % 2 == 0);
      // Only a header that the template never writes may hold a word and be dropped.
      if (format != "channels") {
        EXPECT_EQ(words(parts), words(text)) << format << ' ' << text;
      }
    }
  }
}

}  // namespace
}  // namespace weft::testing
