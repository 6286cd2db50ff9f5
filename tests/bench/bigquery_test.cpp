#include "support/bench_run.h"
#include "support/errors.h"
#include "support/services.h"
#include "weft/bench/store.h"

namespace weft::testing {
namespace {

class BigQuery : public BenchRun {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_SERVICES(services_);
    services_->bigquery("reset");
  }
  void TearDown() override {
    if (services_ != nullptr) EXPECT_EQ(services_->bigquery()["violations"], Json::array());
  }

  // However the upload goes, the run succeeds.
  std::string run(const std::string& arguments = "", Strings environment = {}) const {
    environment.push_back(services_->google_login());
    const Outcome outcome =
        bench(recipe("bq_enable: True\nbq_db_project: my-project\nbq_db_dataset: benchmarks") +
                  ' ' + arguments,
              environment);
    EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
    return outcome.err;
  }
  Outcome upload(const std::string& flags = "") const {
    return bench("upload " + flags, {services_->google_login()});
  }
  Json arrived() const { return services_->bigquery()["rows"]; }
  void inject(const std::string& faults) const { services_->bigquery("script?faults=" + faults); }

  Services* services_ = nullptr;
};

TEST_F(BigQuery, TwentyStepsGiveExactlyOneRow) {
  EXPECT_THAT(run("", {"HF_TOKEN=hf_secret", "M_HF_ACCESS_TOKEN=hf_secret"}),
              HasSubstr("sent 1 row"));
  EXPECT_EQ(upload().out, "sent 0 row(s), and 0 stay queued\n");
  ASSERT_EQ(arrived().size(), 1);
  const Json row = arrived()[0];
  EXPECT_EQ(row["metrics_num_steps"], 20);
  EXPECT_EQ(row["result_success"], true);
  EXPECT_EQ(row["workload_gbs"], 2);
  const Json stored = rows().at(0);
  for (const auto& [column, value] : row.items()) EXPECT_EQ(stored[column], value) << column;
  EXPECT_EQ(services_->bigquery()["fields"].size(), bench::columns().size());
  for (const FileEntry& file : files_under(dir_.path("out"))) {
    EXPECT_THAT(contents_of(dir_.path("out/" + file.path)), Not(HasSubstr("hf_secret")))
        << file.path;
  }
}

TEST_F(BigQuery, AnOlderTableGainsItsMissingColumns) {
  run();
  services_->bigquery("reset?columns=5");
  inject("notFound");
  run();
  EXPECT_EQ(arrived().size(), 1);
  EXPECT_EQ(services_->bigquery()["fields"].size(), bench::columns().size() + 1);
}

TEST_F(BigQuery, PassingFaultsLeaveOneRowEach) {
  size_t runs = 0;
  for (const char* faults : {"rateLimitExceeded,backendError,internalError",
                             "row:backendError,row:timeout,row:stopped", "late:backendError"}) {
    inject(faults);
    run();
    EXPECT_EQ(services_->bigquery()["faults"].size(), 0) << faults;
    EXPECT_EQ(arrived().size(), ++runs) << faults;
  }
  services_->fail_every(3);
  run("concurrency=2 slices=[1,2] topologies=[cpu-1,cpu-2,cpu-4]");
  EXPECT_EQ(arrived().size(), runs + 6);
}

TEST_F(BigQuery, ARowThatIsRefusedStaysQueued) {
  size_t runs = 0;
  for (const auto& [fault, reason] :
       std::map<std::string, std::string>{{"row:invalid", "refused the row: invalid"},
                                          {"accessDenied", "Data Editor"},
                                          {"quotaExceeded", "quotas"}}) {
    inject(fault + ',' + fault + ',' + fault);
    EXPECT_THAT(run(), mentions(reason, "weft bench upload"));
    EXPECT_EQ(upload().status, 1);
    inject("");
    EXPECT_EQ(arrived().size(), runs);
    EXPECT_EQ(upload().status, 0);
    EXPECT_EQ(arrived().size(), ++runs);
  }
}

TEST_F(BigQuery, ARowWhoseReplyWasLostIsNotSentAgainLater) {
  inject("late:backendError");
  EXPECT_THAT(run("", {"WEFT_RETRY_SECONDS=0"}), HasSubstr("HTTP 503"));
  EXPECT_EQ(upload().status, 0);
  EXPECT_EQ(arrived().size(), 1);
}

TEST_F(BigQuery, AnOutageOrAWrongNameLosesNothing) {
  EXPECT_THAT(run("", {"BIGQUERY_EMULATOR_HOST=127.0.0.1:1", "WEFT_RETRY_SECONDS=0"}),
              HasSubstr("1 row(s) stay queued"));
  EXPECT_THAT(run("bq_db_dataset=benchmark"), mentions("create the data set", "sent 1 row"));
  EXPECT_EQ(upload("--project my-project --dataset benchmarks").status, 0);
  EXPECT_EQ(arrived().size(), 2);
}

}  // namespace
}  // namespace weft::testing
