// ORPO and KTO against TRL's steps, and the rewards of each preference objective.
#include "support/learning.h"
#include "support/meshes.h"
#include "support/tags.h"
#include "train/tuning_run.h"

namespace weft::testing {
namespace {

class Preferences : public FineTuning {
 protected:
  static std::string data_of(const std::string& kind) {
    return fixture(kind.starts_with("kto") ? "preferences/kto.jsonl" : "tuning/dpo.jsonl");
  }

  // `kind` names one of the fixture's runs.
  Outcome prefer(const std::string& kind, const std::string& layout = "",
                 const std::string& more = "") const {
    const bool is_kto = kind.starts_with("kto");
    const bool accumulates = layout.find("accumulation") != std::string::npos;
    const char* keys = is_kto ? "dpo.algo=kto dpo.dpo_beta=0.2 dpo.kto_desirable_weight=0.8 "
                                "dpo.kto_undesirable_weight=1.5 max_target_length=64"
                       : kind.starts_with("orpo") ? "dpo.algo=orpo dpo.orpo_lambda=0.5"
                                                  : "";
    return tune(kind, kind.ends_with("lora") ? "dpo-lora" : "dpo",
                fmt::format("{} grain_train_files={} {} {}", keys, data_of(kind),
                            on_mesh(layout, (is_kto ? 4 : 2) / (accumulates ? 2 : 1)), more));
  }

  static Json of_trl(const std::string& kind) {
    return read_json(fixture("preferences/expected.json"))[kind];
  }

  void expect_metric(const std::string& kind, const std::string& ours, const char* theirs) const {
    EXPECT_THAT(series(kind, "learning/" + ours),
                ::testing::Pointwise(::testing::DoubleNear(5e-4),
                                     of_trl(kind)[theirs].get<std::vector<double>>()))
        << kind << ' ' << ours;
  }
};

class PreferenceSteps : public Preferences,
                        public ::testing::WithParamInterface<std::pair<std::string, std::string>> {
};

ON_XLA_UNSAMPLED();
TEST_P(PreferenceSteps, AreThoseOfTrl) {
  const auto& [kind, layout] = GetParam();
  prefer(kind, layout);
  expect_steps(kind, of_trl(kind));
}

INSTANTIATE_TEST_SUITE_P(Of, PreferenceSteps,
                         ::testing::ValuesIn(std::vector<std::pair<std::string, std::string>>{
                             {"orpo", "gradient_accumulation_steps=2"},
                             {"orpo-lora", "data=2 context=2"},
                             {"kto", "data=2 context=2"},
                             {"kto-lora", "fsdp=2 tensor=2"},
                             {"kto-lora", "pipeline=2"},
                             {"kto-accumulated", "data=2 gradient_accumulation_steps=2"}}));

TEST_F(Preferences, AResumedRunHasTheRewardsAndTheEvaluationOfTrl) {
  for (const std::string kind : {"dpo", "orpo", "orpo-lora", "kto", "kto-lora"}) {
    const std::string data = " grain_eval_files=" + data_of(kind);
    prefer(kind, "", "steps=4");
    EXPECT_THAT(prefer(kind, "data=2", "eval_interval=9" + data).err,
                HasSubstr("resuming at step 4"));
    expect_steps(kind, of_trl(kind));
    expect_metric(kind, "dpo_reward_chosen", "rewards/chosen");
    expect_metric(kind, "dpo_reward_rejected", "rewards/rejected");
    if (kind.starts_with("kto")) expect_metric(kind, "kto_kl", "kl");

    const double loss = of_trl(kind)["eval_loss"];
    EXPECT_NEAR(series(kind, "eval/avg_loss").back(), loss, 1e-4) << kind;
    const Json scores =
        parse_json(succeed("eval --json load_parameters_path=" + dir_.path(kind) + data).out);
    EXPECT_NEAR(scores["loss"].get<double>(), loss, 1e-4) << kind;
    for (const std::string name : {"reward_accuracy", "reward_chosen", "reward_rejected"})
      EXPECT_NEAR(scores[name].get<double>(), series(kind, "eval/dpo_" + name).back(), 1e-4)
          << kind;
  }
  succeed(fmt::format("report {0}orpo {0}kto -o {0}page.html", dir_.path()));
  EXPECT_THAT(contents_of(dir_.path("page.html")),
              mentions("Reward <small>dashed: rejected", "KL estimate (evaluation)"));
}

TEST_F(Preferences, KtoLearnsTheChosenAnswersOfPairsAndAvoidsTheRejected) {
  const std::string pairs = data_of("dpo");
  prefer("kto", "",
         fmt::format("grain_train_files={0} grain_eval_files={0} eval_interval=9 "
                     "max_target_length=128",
                     pairs));
  EXPECT_EQ(series("kto", "eval/total_weights").back(), 40);
  // Each batch has as many of either label, and every reward starts at 0.
  EXPECT_NEAR(series("kto", "learning/loss").at(0), (0.8 + 1.5) / 4, 1e-6);
  EXPECT_GT(series("kto", "eval/dpo_reward_chosen").back(),
            series("kto", "eval/dpo_reward_rejected").back() + 0.5);
}

TEST_F(Preferences, AKeyOfAnotherAlgorithmIsRefusedByName) {
  for (const auto& [keys, cause] : std::vector<std::pair<std::string, std::string>>{
           {"dpo.algo=orpo dpo_beta=0.2", "dpo.orpo_lambda"},
           {"dpo.orpo_lambda=0.2", "dpo.algo=orpo"},
           {"dpo.kto_desirable_weight=2", "dpo.algo=kto"},
           {"dpo.algo=kto dpo.dpo_label_smoothing=0.1", "no label smoothing"},
           {"dpo.algo=kto per_device_batch_size=1", "other rows of a batch"}}) {
    const Outcome outcome = run_weft(command("run", "dpo", keys));
    EXPECT_GT(outcome.status, 0) << keys;
    EXPECT_THAT(outcome.err, HasSubstr(cause));
  }
}

TEST(Orpo, HoldsNoReferenceModel) {
  const auto copies = [](const std::string& algorithm) {
    const Trainee trainee(tiny("use_dpo=true per_device_batch_size=2 dpo.algo=" + algorithm));
    return std::ranges::count_if(trainee.learner.buffers(), [](const auto& buffer) {
      return buffer.first.starts_with(kReferenceGroup);
    });
  };
  EXPECT_EQ(copies("orpo"), 0);
  EXPECT_GT(copies("kto"), 0);
}

}  // namespace
}  // namespace weft::testing
