#include "weft/data/token_files.h"

#include "support/text_run.h"
#include "weft/data/source.h"
#include "weft/job/options/data.h"
#include "weft/tokenizer/comparison.h"

namespace weft::testing {
namespace {

class RecordedTokenizer : public TextRun {
 protected:
  std::string tokenize(const std::string& folder, const std::string& tokenizer) const {
    const Config config = config_of(
        fmt::format("grain_train_files={} tokenizer_path={}", dir_.path("train.txt"), tokenizer));
    write_token_files(
        data_options(config, Split::kTrain), [&] { return tokenizer_for_data(config); },
        dir_.path(folder), true);
    return dir_.path(folder);
  }

  static std::string problem(const std::string& keys, Split split = Split::kTrain) {
    return error_of([&] { find_data(data_files(config_of(keys), split)); });
  }

  std::string own() const { return dir_.path("tokenizer.model"); }
  static std::string other() { return fixture("tuning/base"); }
};

TEST_F(RecordedTokenizer, AnotherIsRefusedButNotTheSameInAnotherForm) {
  const std::string tokens = tokenize("tokens", own());
  for (const auto& [name, contents] : Tokenizer::load(own()).transformers_files())
    dir_.write("exported/" + name, contents);
  for (const char* pattern : {"", "/*", "/*.bin", "/tokens-00000"}) {
    const std::string keys = fmt::format("grain_train_files={}{} tokenizer_path=", tokens, pattern);
    EXPECT_EQ(problem(keys + own()), "no error");
    EXPECT_EQ(problem(keys + dir_.path("exported")), "no error");
    EXPECT_THAT(problem(keys + other()), mentions("token 0 is '<unk>'", "tokens/tokenizer.model"));
  }
}

TEST_F(RecordedTokenizer, AllOfARunsTokenFilesHaveOne) {
  const std::string a = tokenize("a", own());
  const std::string b = tokenize("b", other());
  EXPECT_THAT(problem(fmt::format("grain_train_files={},1;{},1", a, b)), mentions(a, b));
  const std::string keys = fmt::format("grain_train_files={} grain_eval_files={}", a, b);
  EXPECT_THAT(problem(keys, Split::kEval), mentions(a, b));
  tokenize("b", own());
  EXPECT_EQ(problem(keys, Split::kEval), "no error");
  flip_byte(a + "/tokenizer.model", 9);
  EXPECT_THAT(problem(keys), HasSubstr("restore it"));
}

TEST_F(RecordedTokenizer, ARunTakesItAndAModelMustAgree) {
  const std::string tokens = tokenize("tokens", own());
  const std::string data =
      fmt::format(" grain_train_files={} base_output_directory={} steps=1 ", tokens, dir_.path());
  ASSERT_EQ(run_weft("train run_name=new" + tiny() + data).status, 0);
  EXPECT_EQ(contents_of(checkpoints("new") + "0/tokenizer.model"), contents_of(own()));
  const Outcome tuned = run_weft("train run_name=tuned load_parameters_path=" + other() + data);
  EXPECT_NE(tuned.status, 0);
  EXPECT_THAT(tuned.err, HasSubstr("the tokenizer that made the token files"));
}

TEST_F(RecordedTokenizer, AUsersOwnFileIsNotReplaced) {
  dir_.write("mine/tokenizer.model", "mine");
  EXPECT_THAT(error_of([&] { tokenize("mine", own()); }), HasSubstr("choose an empty folder"));
}

TEST_F(RecordedTokenizer, TheFilesOfEveryVersionOpen) {
  const Tokenizer bytes = Tokenizer::load(other());
  for (const std::string version : {"1", "2"}) {
    const Config config =
        config_of("max_target_length=32 enable_data_shuffling=false grain_train_files=" +
                  source_path("tests/fixtures/tokens-v" + version));
    const Batch row =
        make_source(data_options(config, Split::kTrain), std::nullopt)->next(1).value();
    EXPECT_THAT(bytes.decode(row.field(Batch::kInputs)),
                ::testing::StartsWith("<bos>Warp.<|eot|><bos>And weft.<|eot|>"));
    const std::optional<Tokenizer> recorded =
        tokenizer_of_token_files(data_files(config, Split::kTrain));
    EXPECT_EQ(recorded && !id_difference(*recorded, bytes), version == "2");
  }
}

}  // namespace
}  // namespace weft::testing
