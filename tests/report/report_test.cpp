#include <csignal>

#include "support/errors.h"
#include "support/tags.h"
#include "support/text_run.h"
#include "weft/report/html.h"

namespace weft::testing {
namespace {

using Report = TextRun;
using Compare = TextRun;

int64_t count(const std::string& text, const std::string& part) {
  int64_t found = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

SUITE_THREADED(Report);

TEST_F(Report, ChromiumShowsMarkupInANameAsText) {
  const std::string name =
      R"(</title><script>document.title='run'</script><img src=x onerror=alert(1)>"&amp;)";
  ASSERT_EQ(run_weft(command("marked"), {"run_name=" + name, "prompt=</td><b id=bold>"}).status, 0);
  train("plain", "learning_rate=0.02");
  const std::string page = dir_.path("page.html");
  ASSERT_EQ(run_weft("report -o " + page, {dir_.path(name), dir_.path("plain")}).status, 0);

  const Outcome browser =
      run_program({"chromium-headless-shell", "--no-sandbox", "--disable-gpu", "--log-level=3",
                   "--host-resolver-rules=MAP * ~NOTFOUND",
                   "--user-data-dir=" + dir_.path("browser"), "--dump-dom", "file://" + page});
  if (browser.status == 127)
    GTEST_SKIP() << "needs chromium-headless-shell, which scripts/test installs";
  ASSERT_EQ(browser.status, 0) << browser.out;
  EXPECT_THAT(browser.out,
              mentions("<title>2 runs</title>", "&lt;script&gt;document.title='run'&lt;/script&gt;",
                       "\"&amp;amp;</label>", "learning_rate</th><td>0.01</td><td>0.02</td>"));
  for (const char* element : {"<script", "<img", "<b ", "<link", "http://", "https://"})
    EXPECT_EQ(count(browser.out, element), 0) << element;
  EXPECT_EQ(count(browser.out, "<figure>"), 6);
  EXPECT_EQ(count(browser.out, "<polyline"), 12 + 2 * count(browser.out, "<svg class=\"log\""));
}

TEST_F(Report, WorksOnARunInProgress) {
  Weft running(command("run", "steps=1000000 num_epoch=1000000"));
  running.await("completed step: 5,");
  const Outcome outcome =
      run_weft("report " + dir_.path("run") + " --output " + dir_.path("a/page.html"));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(contents_of(dir_.path("a/page.html")),
              mentions(" of 1000000</td>", "Loss</figcaption>", "Goodput"));
}

TEST_F(Report, SaysWhatIsWrongWithARun) {
  train("a");
  train("b");
  const auto refusal = [&](const std::string& name) {
    const Outcome outcome = run_weft("report " + dir_.path(name));
    EXPECT_EQ(outcome.status, 1);
    return outcome.err;
  };
  dir_.write("text.jsonl", R"({"step": 0, "learning/loss": "n/a"})");
  EXPECT_THAT(refusal("text.jsonl"), HasSubstr("text.jsonl:1: learning/loss is not a number"));
  EXPECT_THAT(refusal("absent"), HasSubstr("absent"));
  EXPECT_THAT(refusal(""), HasSubstr("the events of 2 runs"));
  EXPECT_THAT(refusal("a/checkpoints"), HasSubstr("no TensorBoard events"));
  EXPECT_THAT(refusal("train.txt"), HasSubstr("train.txt:1: this is not a line of a metrics_file"));
}

TEST(Chart, KeepsASpikeAndAFaultAmongAMillionPoints) {
  Series series;
  for (int step = 0; step < 1'000'000; ++step)
    series.add(step, step == 777'777 ? 90.0F : step == 5 ? NAN : 1.0F);
  const std::string figure = report::chart("Loss", "step", {{"run", &series, 0}});
  EXPECT_THAT(figure, mentions(">80</text>", ">800k</text>", "class=\"fault\""));
  EXPECT_THAT(figure, Not(HasSubstr("nan")));
  EXPECT_LT(figure.size(), 30'000);
}

TEST(Chart, HasALogScaleWhereItHelps) {
  const auto figure = [](const std::vector<float>& values) {
    Series series;
    for (const float value : values) series.add(std::ssize(series.steps), value);
    return report::chart("Loss", "step", {{"run", &series, 0}},
                         {.log_scale = report::LogScale::kForWideRange});
  };
  EXPECT_THAT(figure({3, 2, 0}), Not(HasSubstr("checkbox")));
  EXPECT_THAT(figure({9, 2}), HasSubstr("<input type=\"checkbox\">"));
  const std::string wide = figure({100, 1, 0.01F, 0, -1});
  EXPECT_THAT(wide, HasSubstr("checked>"));
  // The plot spans 10 to 196, with a margin of a twentieth of the range at either end.
  EXPECT_THAT(wide.substr(wide.find("<svg class=\"log\"")),
              mentions(R"(points="52.0,18.5 145.0,103.0 238.0,187.5 ")", ">0.1</text>"));
}

TEST_F(Report, NamesAndMarksTheBestEvaluation) {
  std::string lines;
  int step = 0;
  for (const char* loss : {"NaN", "3", "1.5", "2", "1.5"})
    lines += fmt::format("{{\"step\": {}, \"eval/avg_loss\": {}}}\n", 10 * step++, loss);
  ASSERT_EQ(run_weft("report -o " + dir_.path("page.html"), {dir_.write("run", lines)}).status, 0);
  EXPECT_THAT(contents_of(dir_.path("page.html")),
              mentions("Best evaluation loss</th><td>1.5 at step 20<",
                       R"(<circle class="best" cx="238.0")", ">best<"));
}

TEST(Chart, DrawsOnePointOfAnySize) {
  for (const float value : {0.0F, -3.0F, 1e-44F, 3e38F, INFINITY}) {
    Series series;
    series.add(int64_t{1} << 53, value);
    const std::string figure = report::chart("Loss", "step", {{"run", &series, 0}});
    EXPECT_THAT(figure, HasSubstr(std::isfinite(value) ? "<circle" : "fault"));
    EXPECT_THAT(figure, Not(HasSubstr("nan"))) << value;
  }
}

SUITE_THREADED(Compare);

TEST_F(Compare, NamesTheFirstStepThatDiffers) {
  train("a");
  train("b", "remat_policy=full");
  train("c", "learning_rate_final_fraction=0.5");
  const auto compare = [&](const std::string& first, const std::string& second,
                           const std::string& flags = "") {
    return run_weft("compare " + dir_.path(first) + ' ' + dir_.path(second) + ' ' + flags);
  };
  EXPECT_EQ(compare("a", "b").status, 0);
  EXPECT_THAT(compare("a", "b.jsonl").out, HasSubstr("agree exactly on the 10 steps"));

  const std::vector<double> ours = series("a", "learning/current_learning_rate");
  const std::vector<double> theirs = series("c", "learning/current_learning_rate");
  const int64_t step = std::ranges::mismatch(ours, theirs).in1 - ours.begin();
  const Outcome parted = compare("a", "c");
  EXPECT_EQ(parted.status, 1);
  EXPECT_THAT(parted.out, mentions(fmt::format("a and c part at step {}:", step),
                                   "learning/current_learning_rate: ",
                                   "learning_rate_final_fraction: '0.1' against '0.5'"));
  EXPECT_EQ(compare("a", "c", "--tolerance 0.9").status, 0);
}

TEST_F(Compare, TakesANanOrNoSharedStepForADifference) {
  const std::string good = dir_.write(
      "good",
      "{\"step\": 0.0, \"learning/loss\": 2}\r\n\r\n{\"step\": 1, \"learning/loss\": 1}\n{\"st");
  for (const char* value : {"null", "NaN", "-Infinity"}) {
    const std::string bad = dir_.write(
        "bad",
        fmt::format(
            "{{\"step\": 0, \"learning/loss\": 2}}\n{{\"step\": 1, \"learning/loss\": {}}}\n",
            value));
    EXPECT_THAT(run_weft("compare --tolerance 1e9", {good, bad}).out, HasSubstr("part at step 1:"))
        << value;
  }
  const Outcome apart =
      run_weft("compare", {good, dir_.write("later", R"({"step": 7, "learning/loss": 1})")});
  EXPECT_EQ(apart.status, 1);
  EXPECT_THAT(apart.err, HasSubstr("no step in common"));
}

}  // namespace
}  // namespace weft::testing
