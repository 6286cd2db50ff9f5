#include "support/errors.h"
#include "support/files.h"
#include "support/safetensors.h"
#include "weft/io/lines.h"
#include "weft/io/safetensors.h"

namespace weft::testing {
namespace {

Strings lines_in(std::string_view contents) {
  const TempDir dir;
  Strings lines;
  for_each_line(dir.write("f.txt", contents), [&](const Line& line) {
    EXPECT_EQ(contents.substr(line.offset, line.text.size()), line.text);
    lines.emplace_back(line.text);
    return true;
  });
  return lines;
}

TEST(Lines, ReadAlikeWithAnyEndingOrMark) {
  for (const char* text : {"a\nb\n", "a\nb", "a\r\nb\r\n", "a\rb\r", "\uFEFFa\r\nb"}) {
    EXPECT_THAT(lines_in(text), ElementsAre("a", "b"));
  }
}

TEST(Lines, SurviveEndingsThatStraddleReads) {
  std::string text;
  for (int i = 0; i < 400000; ++i) text += "x\r\n";
  EXPECT_EQ(lines_in(text), Strings(400000, "x"));
}

TEST(Lines, NameWhatIsNotUtf8) {
  EXPECT_THAT(error_of([] { lines_in("fine\ncaf\xE9\n"); }), mentions("f.txt:2", "UTF-8"));
  EXPECT_THAT(error_of([] {
                lines_in(
                    std::string("\xFF\xFE"
                                "a\0",
                                4));
              }),
              HasSubstr("UTF-16"));
}

TEST(Json, RefusesDeepNestingAtOnce) {
  EXPECT_THAT(error_of([] { parse_json(std::string(100000, '[')); }), HasSubstr("64"));
}

std::string safetensors_file(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + data;
}

TEST(Safetensors, ReadsAFileLaidOutByHand) {
  const TempDir dir;
  const SafetensorsReader reader(dir.write(
      "t", safetensors_file(
               R"({"__metadata__":{},"w":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]}})",
               "\x80\x3F\x20\xC0")));
  const std::vector<std::byte> bytes =
      widen_to_float32(reader.find("w")->dtype, read_bytes(reader, "w"));
  const auto* values = reinterpret_cast<const float*>(bytes.data());
  EXPECT_THAT(std::vector(values, values + 2), ElementsAre(1.0F, -2.5F));
}

TEST(Safetensors, NeverTrustsADeclaredSize) {
  const TempDir dir;
  for (const std::string& contents :
       {std::string("abc"), std::string(16, '\xFF'), safetensors_file("[]", ""),
        safetensors_file(R"({"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})", "1234"),
        safetensors_file(R"({"w":{"dtype":"F32","shape":[-1],"data_offsets":[0,4]}})", "1234"),
        safetensors_file(
            R"({"w":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}})", "")}) {
    EXPECT_THAT(error_of([&] { read_bytes(SafetensorsReader(dir.write("bad", contents)), "w"); }),
                HasSubstr(dir.path("bad")));
  }
}

TEST(Safetensors, AnOffsetMustBeAWholeNumber) {
  const TempDir dir;
  const std::string path = dir.write(
      "bad",
      safetensors_file(R"({"w":{"dtype":"F32","shape":[1],"data_offsets":[0,1e300]}})", "1234"));
  EXPECT_THAT(error_of([&] { SafetensorsReader{path}; }),
              mentions("data_offsets of w", "whole number"));
}

TEST(Json, EveryWayToParseHasLimits) {
  EXPECT_TRUE(parse_json_or_null(std::string(100000, '[') + std::string(100000, ']')).is_null());
  std::string keys;
  for (int i = 0; i < 3000; ++i) keys += fmt::format(R"("{}": ":", )", i);
  const std::string object = '{' + keys + R"("last": 0})";
  EXPECT_EQ(parse_ordered_json('[' + object + ',' + object + ']').size(), 2);
  EXPECT_THAT(error_of([&] { parse_ordered_json('{' + keys + keys + R"("last": 0})"); }),
              HasSubstr("4096 keys"));
}

TEST(Paths, OneThatCouldLeaveItsFolderIsKnown) {
  for (const char* path : {"a", "a/..b/c..", "./a"}) EXPECT_TRUE(stays_inside(path)) << path;
  for (const char* path : {"..", "a/../../b", "/a", "gs://b/a"})
    EXPECT_FALSE(stays_inside(path)) << path;
  EXPECT_FALSE(stays_inside(std::string_view("..\0a", 4)));
}

TEST(Paths, APatternHasLimits) {
  const TempDir dir;
  EXPECT_THAT(error_of([&] { glob_files(dir.path(join(Strings(40, "**"), "/"))); }),
              HasSubstr("more than 8"));
  EXPECT_THAT(error_of([&] { glob_files(dir.path(join(Strings(40000, "*"), "/"))); }),
              HasSubstr("4096 bytes"));
}

}  // namespace
}  // namespace weft::testing
