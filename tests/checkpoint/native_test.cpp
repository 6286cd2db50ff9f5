// Reading Weft's own files, and bare ones.
#include "support/errors.h"
#include "support/files.h"
#include "support/stores.h"
#include "weft/base/checksum.h"
#include "weft/checkpoint/directory.h"
#include "weft/checkpoint/reader.h"
#include "weft/io/paths.h"

namespace weft::testing {
namespace {

using ::testing::ElementsAre;

class NativeFiles : public ::testing::Test {
 protected:
  // A checkpoint of step 3, whose tensor w is 1, -2, 0.5 and 3 in bfloat16.
  NativeFiles() {
    const std::vector<uint16_t> halves = {0x3F80, 0xC000, 0x3F00, 0x4040};
    const std::span bytes = std::as_bytes(std::span(halves));
    make_directories(folder_);
    start_safetensors(file_, {{"w", DType::kBFloat16, {2, 2}}}).write(bytes);
    Manifest manifest = {.step = 3};
    manifest.tensors["w"] = {
        tensor_.shape, {{tensor_.whole(), "params.safetensors", "w", to_hex(checksum(bytes))}}};
    write_file(join_path(folder_, kManifestFile), manifest.to_text());
  }

  static std::vector<float> chunk_of(const Checkpoint& checkpoint) {
    std::vector<float> values(4);
    checkpoint.store().read_chunk("w", checkpoint.store().record("w")->chunks[0], values);
    return values;
  }

  TempDir dir_;
  std::string folder_ = dir_.path("3");
  std::string file_ = dir_.path("3/params.safetensors");
  NamedShape tensor_ = {"w", {2, 2}};
};

TEST_F(NativeFiles, ANarrowChunkIsWidenedWhereItIsRead) {
  const std::string bare = dir_.write("bare.safetensors", contents_of(file_));
  EXPECT_TRUE(Checkpoint(bare).store().is_bfloat16());
  for (const std::string& path : {folder_, bare}) {
    const Checkpoint checkpoint(path);
    EXPECT_THAT(chunk_of(checkpoint), ElementsAre(1, -2, 0.5, 3));
    checkpoint.store().release();
    EXPECT_THAT(checkpoint.store().read_box("w", {{0, 1}, {2, 1}}), ElementsAre(-2, 3));
  }
}

// A job keeps a checkpoint open, and may read it again after an error.
TEST_F(NativeFiles, DamageIsFoundAtEveryReading) {
  flip_byte(file_, std::ssize(contents_of(file_)) - 1);
  const Checkpoint checkpoint(folder_);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(error_of([&] { read_whole(checkpoint.store(), tensor_); }), mentions("damaged"));
    EXPECT_THAT(error_of([&] { chunk_of(checkpoint); }), mentions("damaged"));
  }
}

TEST_F(NativeFiles, OnlyATrustedStepIsRemovedWithItsManifestUnread) {
  write_file(join_path(folder_, kManifestFile), "{}");
  CheckpointDirectory directory(dir_.path());
  directory.trust(2);
  directory.remove(3);
  EXPECT_TRUE(is_file(file_));
  directory.trust(3);
  directory.remove(3);
  EXPECT_FALSE(path_exists(folder_));
}

}  // namespace
}  // namespace weft::testing
