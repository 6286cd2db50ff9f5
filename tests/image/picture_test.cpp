#include "weft/image/picture.h"

#include <random>

#include "support/errors.h"
#include "support/files.h"
#include "support/pictures.h"
#include "weft/io/json.h"

namespace weft::testing {
namespace {

std::string refusal_of(const std::string& file) {
  return error_of([&] { decode_picture(file); });
}

TEST(Pictures, EachKindOfFileHasPillowsPixels) {
  const Json all = read_json(fixture("images/expected.json"));
  ASSERT_EQ(all.size(), 17);
  for (const auto& item : all.items()) {
    const Picture picture = decode_picture(contents_of(fixture("images/" + item.key())));
    EXPECT_EQ(picture.width, item.value()["width"].get<int64_t>()) << item.key();
    EXPECT_EQ(picture.pixels, item.value()["pixels"].get<Pixels>()) << item.key();
  }
}

TEST(Pictures, OneThatIsCutShortIsRefused) {
  for (const char* name : {"images/plain.png", "images/progressive.jpg", "images/inks.jpg"}) {
    const std::string file = contents_of(fixture(name));
    for (size_t size = 0; size + 24 < file.size(); ++size)
      EXPECT_NE(refusal_of(file.substr(0, size)), "no error") << name << ' ' << size;
  }
  EXPECT_THAT(refusal_of("GIF89a"), HasSubstr("neither a PNG nor a JPEG"));
}

TEST(Pictures, ADamagedOneIsRefusedOrWhole) {
  std::mt19937 random(1);
  for (const char* name : {"images/turned-6.png", "images/turned-6.jpg"}) {
    for (int trial = 0; trial < 300; ++trial) {
      std::string file = contents_of(fixture(name));
      file[random() % file.size()] = static_cast<char>(random());
      error_of([&] {
        const Picture picture = decode_picture(file);
        EXPECT_EQ(std::ssize(picture.pixels), 3 * picture.height * picture.width);
      });
    }
  }
}

TEST(Pictures, SizesPastTheLimitsAreRefusedFromTheHeader) {
  EXPECT_THAT(refusal_of(png_of({1, 32769, Pixels(int64_t{3} * 32769)})),
              mentions("32769 by 1", "32768"));
  std::string jpeg = contents_of(fixture("images/grey.jpg"));
  jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\x30\x01\x30\x01");
  EXPECT_THAT(refusal_of(jpeg), mentions("12289 by 12289", "64000000"));
}

TEST(Pictures, ADataUrlHoldsBase64) {
  EXPECT_EQ(read_image("DATA:image/png;base64,d2Vm\r\ndA=="), "weft");
  for (const char* url : {"data:image/png,weft", "data:image/png;base64,!", "data:"})
    EXPECT_THAT(error_of([&] { read_image(url); }), HasSubstr("data:image/png;base64"));
}

}  // namespace
}  // namespace weft::testing
