// Manifests whose checksums hold, and whose contents do not.
#include "weft/checkpoint/manifest.h"

#include "support/errors.h"
#include "support/files.h"
#include "weft/checkpoint/adapter.h"
#include "weft/config/fine_tuning.h"
#include "weft/config/key_table.h"
#include "weft/job/convert.h"
#include "weft/job/job_config.h"

namespace weft::testing {
namespace {

class Manifests : public ::testing::Test {
 protected:
  // Returns the checkpoint's folder.
  std::string declare(const std::string& name, const std::vector<int64_t>& shape,
                      const std::string& file = "params.safetensors") {
    const Chunk chunk = {NamedShape{name, shape}.whole(), file, name, "0"};
    manifest_.tensors[name] = {shape, {chunk}};
    return parent_of(dir_.write(kManifestFile, manifest_.to_text()));
  }

  TempDir dir_;
  Manifest manifest_;
};

TEST_F(Manifests, AShapeCannotOverflowNorAFileLieOutside) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  EXPECT_THAT(error_of([&] {
                Manifest::read(declare("w", {kHuge, kHuge}));
              }),
              mentions(kManifestFile, "2^56"));
  for (const char* file : {"..", "../params", "/params"})
    EXPECT_THAT(error_of([&] { Manifest::read(declare("w", {1}, file)); }), HasSubstr("outside"));
}

TEST_F(Manifests, AShapeAloneAllocatesNothing) {
  const Checkpoint checkpoint(declare("decoder.x.kernel", {2, int64_t{1} << 50}));
  EXPECT_THAT(error_of([&] { describe_base(checkpoint); }), mentions("decoder.x.kernel", "limit"));
}

TEST_F(Manifests, AnAdapterMustRecordItsKeys) {
  const auto problem = [&] {
    return error_of([&] { Adapter::of(Checkpoint(declare("x.kernel_lora_a", {1, 1}))); });
  };
  EXPECT_THAT(problem(), HasSubstr("does not record lora.lora_rank"));
  manifest_.config["lora.lora_rank"] = R"("many")";
  EXPECT_THAT(problem(), HasSubstr("lora.lora_rank must be a whole number"));
}

// The format keeps its own list of an adapter's fields, which must not drift from the key table.
TEST_F(Manifests, AnAdaptersFieldsAreThoseOfTheKeyTable) {
  manifest_.config = {{"lora.lora_rank", "1"}, {"lora.lora_alpha", "2"}};
  const auto adapter = [&] { return Adapter::of(Checkpoint(declare("x.kernel_lora_a", {1, 1}))); };
  std::map<std::string, std::string> expected = {{"lora.lora_rank", "1"},
                                                 {"lora.lora_alpha", "2.0"}};
  for (const char* key : kAdapterShapeKeys) expected.emplace(key, find_key(key)->default_json);
  EXPECT_EQ(adapter().keys, expected);

  for (const auto& [key, value] : {std::pair("lora.lora_rank", "1.5"),
                                   {"lora.lora_alpha", "-1"},
                                   {"lora.lora_dropout", "1"},
                                   {"lora.use_dora", "7"},
                                   {"lora.rank_pattern", "[1]"},
                                   {"lora.modules_to_save", "[{}]"},
                                   {"lora.lora_module_path", "{}"},
                                   {"vocab_size", "0"}}) {
    const std::map<std::string, std::string> good = manifest_.config;
    manifest_.config[key] = value;
    EXPECT_THAT(error_of(adapter), mentions(key, "must be", kManifestFile));
    manifest_.config = good;
  }
}

TEST_F(Manifests, AConversionTakesOnlyTheModelsTensors) {
  const auto convert_to_weft = [](const std::string& from, const std::string& to) {
    convert_checkpoint(load_job_config({{"load_parameters_path=" + from}}, Job::kConvert), {to});
  };
  convert_to_weft(fixture("models/mistral"), dir_.path());
  manifest_ = Manifest::read(dir_.path());
  const TempDir copy;
  convert_to_weft(declare("stray", {}, "optimizer.safetensors"), copy.path());
  EXPECT_EQ(Manifest::read(copy.path()).tensors.size(), manifest_.tensors.size() - 1);
}

}  // namespace
}  // namespace weft::testing
