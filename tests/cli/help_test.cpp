#include "support/configs.h"
#include "support/errors.h"
#include "support/process.h"
#include "weft/config/foreign_names.h"
#include "weft/config/key_table.h"
#include "weft/config/load.h"
#include "weft/config/support.h"
#include "weft/io/builtin.h"

namespace weft::testing {
namespace {

// What follows `weft`.
std::string without_program(const std::string& command) {
  return std::string(trim(command.substr(4)));
}

void expect_working_key(const std::string& name) {
  const Key* key = find_key(name);
  EXPECT_TRUE(key != nullptr && key->kind == KeyKind::kSupported) << name;
}

TEST(Help, EachCommandHasAnExampleAndFitsEightyColumns) {
  Strings commands = {"weft"};
  for (size_t i = 0; i < commands.size(); ++i) {
    const std::string command = commands[i];
    const Outcome help = run_weft(std::string(trim(without_program(command) + " --help")));
    ASSERT_EQ(help.status, 0) << command;
    EXPECT_THAT(help.out, HasSubstr("Examples:\n  " + command)) << command;
    bool is_listing = false;
    for (const std::string& line : split(help.out, '\n')) {
      EXPECT_LE(line.size(), 80) << line;
      if (is_listing && line.starts_with("  ") && line[2] != ' ')
        commands.push_back(command + ' ' + split(trim(line), ' ')[0]);
      is_listing = line == "Commands:" || (is_listing && !line.empty());
    }
  }
  Strings described;
  for (const TableRow& row : builtin_table("commands.tsv")) described.push_back(row.at("command"));
  EXPECT_THAT(commands, ::testing::UnorderedElementsAreArray(described));
}

TEST(Help, TheExamplesKeysAndFlagsAreReal) {
  for (TableRow& row : builtin_table("commands.tsv")) {
    for (const std::string& key : words(row["keys"])) expect_working_key(key);
    for (const std::string& example : split(row["examples"], ';')) {
      for (const std::string& word : words(example)) {
        if (word.find('=') != std::string::npos) expect_working_key(split(word, '=')[0]);
      }
      // Commands and flags are checked before help is given.
      EXPECT_EQ(run_weft(std::string(trim(example)) + " --help").status, 0) << example;
    }
  }
  EXPECT_THAT(run_weft("help chat").out, HasSubstr("The system message for a chat that has none."));
}

TEST(Suggestions, EachForeignNameLeadsToWhatWorks) {
  const std::string flags = run_weft("decode --help").out + run_weft("serve --help").out;
  for (const ForeignName& foreign : foreign_names()) {
    for (const std::string& name : foreign.names) {
      EXPECT_TRUE(find_key(name) == nullptr || find_key(name)->kind == KeyKind::kUnsupported)
          << name;
      EXPECT_EQ(find_foreign_name(name), &foreign) << name;
    }
    Strings settings = foreign.settings;
    // A note's words with an underscore or an = are keys too.
    for (std::string word : words(foreign.note)) {
      while (word.ends_with('.') || word.ends_with(',') || word.ends_with(';')) word.pop_back();
      if (word.find_first_of("_=") != std::string::npos && word != "HF_TOKEN")
        settings.push_back(word);
    }
    for (const std::string& setting : settings) {
      if (setting.starts_with("--")) {
        EXPECT_THAT(flags, HasSubstr(setting + ' '));
        continue;
      }
      expect_working_key(split(setting, '=')[0]);
      if (setting.find('=') == std::string::npos) continue;
      const Config config = load_config({{"load_parameters_path=base", setting}});
      EXPECT_THAT(unsupported_keys(config, Job::kTrain), ::testing::IsEmpty()) << setting;
    }
  }
}

TEST(Suggestions, AKeyGetsTheRightOneOrNone) {
  for (const auto& [typed, advice] : std::vector<std::pair<std::string, std::string>>{
           {"lora", "did you mean lora.enable_lora=true?"},
           {"epochs", "did you mean num_epoch?"},
           {"lr", "did you mean learning_rate?"},
           {"lora_r", "did you mean lora.lora_rank?"},
           {"lora_alpha", "did you mean lora.lora_alpha?"},
           {"max-seq-length", "did you mean max_target_length?"},
           {"num_train_epcohs", "did you mean num_epoch?"},
           {"warmup_steps", "and not a number of steps"},
           {"setps", "did you mean steps?"},
           {"neftune_noise_alpha", "`weft config --keys` lists them"},
           {"xora2", "`weft config --keys` lists them"}})
    EXPECT_THAT(describe_unknown_key(typed), HasSubstr(advice)) << typed;
}

TEST(Suggestions, ACommandOrAFlagGetsTheRightOneOrNone) {
  for (const auto& [typed, advice] : std::vector<std::pair<std::string, std::string>>{
           {"tune", "did you mean `weft finetune`?"},
           {"generate model", "did you mean `weft decode`?"},
           {"export", "did you mean `weft convert`?"},
           {"trian", "did you mean `weft train`?"},
           {"data inspcet", "did you mean `weft data inspect`?"},
           {"fly", "`weft --help` lists them"},
           {"serve m --max-model-len 4096", "did you mean max_target_length?"},
           {"serve m --prot 1", "did you mean --port?"},
           {"serve m --api_key hunter2", "did you mean --api-key?"},
           {"serve m port=1", "did you mean the flag --port?"},
           {"train --learning_rate 1e-4", "write learning_rate=VALUE"},
           {"report run --lr=hunter2", "`weft report --help` lists them"}}) {
    const Outcome outcome = run_weft(typed);
    EXPECT_EQ(outcome.status, 2) << typed;
    EXPECT_THAT(outcome.err, ::testing::AllOf(HasSubstr(advice), Not(HasSubstr("hunter2"))))
        << typed;
  }
  // MaxText has this for reinforcement learning.
  EXPECT_THAT(run_weft("train batch_size=4").err, HasSubstr("did you mean per_device_batch_size?"));
}

}  // namespace
}  // namespace weft::testing
