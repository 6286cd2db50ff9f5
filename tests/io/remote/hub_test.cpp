// The Hub's paths, cache and limits, against a mock.
#include "weft/io/remote/hub.h"

#include <atomic>
#include <csignal>
#include <latch>

#include "support/mock_hub.h"
#include "support/text_run.h"
#include "weft/base/stop_signal.h"
#include "weft/io/digest.h"
#include "weft/io/file.h"
#include "weft/io/remote/backoff.h"
#include "weft/io/remote/http.h"
#include "weft/io/remote/hub_cache.h"

namespace weft::testing {
namespace {

using ::testing::Each;
using ::testing::IsEmpty;

// Every other request fails, in turn in each way that may pass.
MockHub::Fault flaky_service() {
  return [count = std::make_shared<std::atomic<int>>()](const MockHub::Request& request,
                                                        MockHub::Reply& reply) {
    if (reply.status / 100 == 3) return;
    const int turn = ++*count;
    if (turn % 6 == 2) reply = {429};
    if (turn % 6 == 4) reply = {503};
    reply.is_cut_short = turn % 6 == 0 && request.method == "GET";
  };
}

std::string numbered_bytes(int count) {
  std::string text;
  for (int i = 0; std::ssize(text) < count; ++i) text += std::to_string(i) + ' ';
  return text.substr(0, count);
}

TEST(HubPaths, ARevisionMayHaveSlashes) {
  for (const auto& [tail, revision, file] : std::vector<std::array<std::string, 3>>{
           {"/a/b@1.txt", "main", "a/b@1.txt"},
           {"@v1.0/refs/a", "v1.0", "refs/a"},
           {"@refs/convert/parquet", "refs/convert/parquet", ""},
           {"@refs/convert/parquet-v2/en/train", "refs/convert/parquet-v2", "en/train"},
           {"@refs%2Fconvert%2Fparquet/en", "refs/convert/parquet", "en"},
           {"@~parquet/en", "refs/convert/parquet", "en"},
           {"@refs/pr/12/a.txt", "refs/pr/12", "a.txt"},
           {"@feature%2fnew/a.txt", "feature/new", "a.txt"}}) {
    const HubPath path = HubPath::parse("hf://datasets/org/name" + tail);
    for (const HubPath& same : {path, HubPath::parse(path.url())}) {
      EXPECT_THAT((Strings{same.repository, same.revision, same.file}),
                  ElementsAre("org/name", revision, file));
    }
  }
  for (const char* url : {"hf://org/../x", "hf://org/name@", "hf://org/name@..%2Fx",
                          "hf://org/name@%2Fx", "hf://org/name@a%2", "hf://org/name@a%00"})
    EXPECT_THAT(error_of([&] { HubPath::parse(url); }), HasSubstr("not a Hub path")) << url;
}

class HubModel : public TextRun {
 protected:
  std::string publish(const std::string& name, const std::string& revision = "main") {
    static const MockHub::Files kModel = [&] {
      train("run", "steps=2");
      run_weft(fmt::format("convert {} {} --to hf", dir_.path("run"), dir_.path("model")));
      return files_in(dir_.path("model"));
    }();
    weights_ = kModel.at("model.safetensors");
    return hub_.push(name, kModel, revision);
  }

  Outcome decode(const std::string& path, Strings environment = {}) const {
    environment.push_back("HF_HOME=" + dir_.path("home"));
    return run_weft("decode prompt=the max_target_length=8 load_parameters_path=" + path, {}, "",
                    environment);
  }

  std::string blob_of(const std::string& name) const {
    return fmt::format("home/hub/models--org--{}/blobs/{}", name,
                       sha256_of_file(dir_.write("weights", weights_)));
  }

  MockHub hub_;
  std::string weights_;
};

TEST_F(HubModel, IsDownloadedOnceAndThenServesWithoutTheHub) {
  const std::string commit = publish("org/tiny");
  hub_.set_fault(flaky_service());
  const std::string expected = decode("hf://org/tiny").out;
  ASSERT_THAT(expected, HasSubstr("Input `the`"));
  const std::string cache = dir_.path("home/hub/models--org--tiny/");
  EXPECT_EQ(contents_of(cache + "refs/main"), commit);
  EXPECT_EQ(canonical_path(cache + "snapshots/" + commit + "/model.safetensors"),
            canonical_path(dir_.path(blob_of("tiny"))));
  EXPECT_TRUE(contents_of(dir_.path(blob_of("tiny"))) == weights_);

  hub_.set_fault([](const auto&, MockHub::Reply& reply) {
    reply = {429, {{"RateLimit", "\"resolvers\";r=0;t=15"}}};
  });
  hub_.take_log();
  EXPECT_EQ(decode("hf://org/tiny").out, expected);
  EXPECT_THAT(hub_.take_log(), ElementsAre(HasSubstr("HEAD")));
  EXPECT_EQ(decode("hf://org/tiny@" + commit).out, expected);
  EXPECT_EQ(decode("hf://org/tiny", {"HF_HUB_OFFLINE=1"}).out, expected);
  EXPECT_EQ(decode("hf://org/tiny", {"TRANSFORMERS_OFFLINE=yes"}).out, expected);
  EXPECT_THAT(decode("hf://org/tiny",
                     {"TRANSFORMERS_OFFLINE=1", "HUGGINGFACE_HUB_CACHE=" + dir_.path("empty")})
                  .err,
              HasSubstr("TRANSFORMERS_OFFLINE is set"));
  EXPECT_THAT(hub_.take_log(), IsEmpty());
}

TEST_F(HubModel, IfGatedNeedsATokenOnceAndNeverShowsIt) {
  publish("org/gated", "refs/pr/3");
  const std::string model = "hf://org/gated@refs/pr/3";
  const Outcome refused = decode(model, {"HF_TOKEN=hf_wrong"});
  EXPECT_THAT(refused.err, mentions("401", "Check the name", "HF_TOKEN"));
  EXPECT_THAT(refused.err, Not(HasSubstr("hf_wrong")));
  hub_.take_log();
  const Strings withheld = {"HF_TOKEN=hf_secret", "HF_HUB_DISABLE_IMPLICIT_TOKEN=1"};
  EXPECT_THAT(decode(model, withheld).err, mentions("401", "hf_access_token"));
  EXPECT_EQ(count_with(hub_.take_log(), "Bearer"), 0);

  EXPECT_EQ(decode(model + " hf_access_token=hf_secret", withheld).status, 0);
  for (const std::string& line : hub_.take_log())
    EXPECT_EQ(line.ends_with("hf_secret"), line.find("/cdn/") == std::string::npos) << line;
  // As in a cache that another program filled, nothing says which files the model lacks.
  remove_tree(dir_.path("home/hub/models--org--gated/.no_exist"));
  EXPECT_EQ(decode(model).status, 0);
  EXPECT_THAT(decode("hf://org/gated@gone", {"HF_TOKEN=hf_secret"}).err,
              HasSubstr("no revision gone"));

  EXPECT_THAT(train("tuned", "steps=1 hf_access_token=hf_secret tokenizer_path=" + model).err,
              Not(HasSubstr("hf_secret")));
  EXPECT_THAT(contents_of(checkpoints("tuned") + "0/manifest.json"), Not(HasSubstr("hf_secret")));
}

class HubFiles : public ::testing::Test {
 protected:
  void SetUp() override {
    unsetenv("WEFT_RETRY_SECONDS");
    slept_ = 0;
    Backoff::pretend_to_sleep = [](double seconds) { slept_ = slept_ + seconds; };
  }
  void TearDown() override {
    Backoff::pretend_to_sleep = nullptr;
    setenv("WEFT_RETRY_SECONDS", retry_seconds_.c_str(), 1);
  }

  // Until so many seconds have been slept.
  void refuse_for(double seconds, const MockHub::Reply& refusal) {
    slept_ = 0;
    hub_.take_log();
    hub_.set_fault([=](const auto&, MockHub::Reply& reply) {
      if (slept_ < seconds) reply = refusal;
    });
  }

  void download(const std::string& url) const {
    const HubPath path = HubPath::parse(url);
    download_hub_file(path, find_hub_file(path).file.value(), dir_.path("blob"));
  }

  static inline std::atomic<double> slept_;
  std::string retry_seconds_ = environment_variable("WEFT_RETRY_SECONDS").value_or("");
  std::string contents_ = numbered_bytes(10000);
  TempDir dir_;
  MockHub hub_;
};

TEST_F(HubFiles, ABrokenDownloadResumesAndIsVerified) {
  hub_.push("org/broken", {{"a.bin", contents_}});
  dir_.write("blob.weft-1.incomplete", contents_.substr(0, 5000));
  dir_.write("blob.incomplete", contents_.substr(0, 100));
  const std::string pythons = dir_.write("blob.0123abcd.incomplete", std::string(9000, '\0'));
  download("hf://org/broken/a.bin");
  EXPECT_TRUE(contents_of(dir_.path("blob")) == contents_);
  const Strings log = hub_.take_log();
  EXPECT_EQ(count_with(log, "GET"), 1);
  EXPECT_EQ(count_with(log, "bytes=5000-9999"), 1);
  EXPECT_THAT(list_directory(dir_.path()), ElementsAre("blob", base_name(pythons)));

  remove_file(dir_.path("blob"));
  dir_.write("blob.incomplete", "damaged");
  download("hf://org/broken/a.bin");
  EXPECT_TRUE(contents_of(dir_.path("blob")) == contents_);

  remove_file(dir_.path("blob"));
  hub_.set_fault([](const auto&, MockHub::Reply& reply) {
    if (reply.status == 206) reply.body[0] ^= 1;
  });
  EXPECT_THAT(error_of([&] { download("hf://org/broken/a.bin"); }), HasSubstr("arrived damaged"));
  EXPECT_THAT(list_directory(dir_.path()), ElementsAre(base_name(pythons)));
}

TEST_F(HubFiles, DownloadsThatNoLockKeepsApartDoNotMix) {
  hub_.push("org/raced", {{"a.bin", contents_}});
  std::latch both_have_asked(2);
  hub_.set_fault([&](const auto&, const MockHub::Reply& reply) {
    if (reply.status == 206) both_have_asked.arrive_and_wait();
  });
  Strings errors(2);
  {
    std::vector<std::jthread> threads;
    for (std::string& error : errors)
      threads.emplace_back([&] { error = error_of([&] { download("hf://org/raced/a.bin"); }); });
  }
  EXPECT_THAT(errors, Each("no error"));
  EXPECT_TRUE(contents_of(dir_.path("blob")) == contents_);
  EXPECT_THAT(list_directory(dir_.path()), ElementsAre("blob"));
}

TEST_F(HubFiles, AFileIsResolvedOnceUntilItsAddressExpires) {
  const std::string commit = hub_.push("datasets/org/parts", {{"a.txt", contents_}});
  ASSERT_EQ(files_under("hf://datasets/org/parts").size(), 1);
  hub_.push("datasets/org/parts", {{"a.txt", "another"}});
  const auto resolves = [&] {
    hub_.take_log();
    for (int at = 0; at < 10000; at += 500)
      EXPECT_EQ(File::open("hf://datasets/org/parts/a.txt").read_at(at, 9),
                contents_.substr(at, 9));
    Strings log = hub_.take_log();
    std::erase_if(log, [](const std::string& line) { return line.starts_with("GET /cdn/"); });
    return log;
  };
  EXPECT_THAT(resolves(), ElementsAre(HasSubstr("/resolve/" + commit)));
  EXPECT_THAT(resolves(), IsEmpty());
  hub_.expire_signatures();
  EXPECT_THAT(resolves(), ElementsAre(HasSubstr("/resolve/" + commit)));
}

TEST_F(HubFiles, AMirrorIsAskedForTheCommitThatItsRefusalsLack) {
  const std::string commit = hub_.push("datasets/org/mirrored", {{"a.txt", "a"}});
  hub_.set_fault([](const auto&, MockHub::Reply& reply) {
    if (reply.status == 404) reply.headers.clear();
  });
  EXPECT_THAT(list_directory("hf://datasets/org/mirrored"), ElementsAre("a.txt"));
  EXPECT_EQ(pinned_hub_commits().at("hf://datasets/org/mirrored"), commit);
}

TEST_F(HubFiles, AStrangeOrEndlessListingIsRefused) {
  const std::string folder = "hf://org/strange@" + hub_.push("org/strange", {});
  for (const auto& [body, cause] : std::vector<std::array<std::string, 2>>{
           {"[]", "does not answer as the Hub does"},
           {"<html>", "does not answer as the Hub does"},
           {R"([{"path": 3}])", "does not answer as the Hub does"},
           {R"([{"path": "a", "size": -1}])", "the size of"}}) {
    const std::string again = "</api/models/org/strange/tree/main>; rel=\"next\"";
    hub_.set_fault([strange = MockHub::Reply{200, {{"Link", again}}, body}](
                       const auto&, MockHub::Reply& reply) { reply = strange; });
    EXPECT_THAT(error_of([&] { list_directory(folder); }), HasSubstr(cause)) << body;
  }
}

TEST_F(HubFiles, AWaitThatTheServiceAsksForIsObeyed) {
  hub_.push("org/limited", {{"a.json", "{}"}});
  const HttpRequest request = {"GET", hub_.endpoint() + "/api/models/org/limited/revision/main"};
  const File file = File::open("hf://org/limited/a.json");
  for (const MockHub::Reply& refusal : std::vector<MockHub::Reply>{
           {429, {{"RateLimit", "\"resolvers\";r=0;t=400"}, {"Retry-After", "1"}}},
           {429, {{"RateLimit", R"("pages";r=7;t=800, "api"; r=0; t=400)"}}},
           {429, {{"RateLimit", "\"api\";r=5;t=800"}, {"Retry-After", "400"}}},
           {503,
            {{"Date", "Wed, 21 Oct 2015 07:28:00 GMT"},
             {"Retry-After", "Wed, 21 Oct 2015 07:34:40 GMT"}}}}) {
    refuse_for(400, refusal);
    EXPECT_TRUE(send_request(request).is_success());
    EXPECT_EQ(hub_.take_log().size(), 2);
    EXPECT_LT(slept_, 403);
    refuse_for(400, refusal);
    EXPECT_EQ(file.read_at(0, 2), "{}");
    EXPECT_EQ(hub_.take_log().size(), 2);
  }

  refuse_for(1e9, {429, {{"Retry-After", "400"}}});
  EXPECT_EQ(send_request(request).status, 429);
  EXPECT_EQ(hub_.take_log().size(), 3);
  refuse_for(1e9, {429, {{"Retry-After", "3600"}}});
  EXPECT_THAT(error_of([&] { file.read_at(0, 2); }), mentions("429", "3600 s", "HF_TOKEN"));
  EXPECT_EQ(slept_, 0);
}

TEST_F(HubFiles, AStopSignalEndsTheWaitOfAReadButNotOfASave) {
  hub_.push("org/stopped", {{"a.json", "{}"}});
  const File file = File::open("hf://org/stopped/a.json");
  {
    const StopSignal signal;
    Backoff::pretend_to_sleep = [](double seconds) {
      slept_ = slept_ + seconds;
      if (slept_ > 10 && StopSignal::received() == 0) request_stop(SIGTERM);
    };
    refuse_for(200, {429, {{"Retry-After", "200"}}});
    EXPECT_THAT(error_of([&] { file.read_at(0, 2); }), HasSubstr("429"));
    EXPECT_NEAR(slept_, 10, 0.5);
    EXPECT_TRUE(
        send_request({"GET", hub_.endpoint() + "/api/models/org/stopped/tree/main"}).is_success());
  }
  const StopSignal forgets_the_signal;
}

}  // namespace
}  // namespace weft::testing
