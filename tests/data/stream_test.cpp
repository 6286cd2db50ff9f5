#include <numeric>

#include "support/tags.h"
#include "support/text_run.h"
#include "weft/data/formats/megatron.h"
#include "weft/data/source.h"
#include "weft/data/stream/lane.h"
#include "weft/job/options/data.h"

namespace weft::testing {
namespace {

constexpr const char* kPlain =
    "tokenize_train_data=false tokenize_eval_data=false add_bos=false add_eos=false "
    "max_target_length=8 vocab_size=1000000 enable_data_shuffling=false use_truncation=true ";

class Streams : public TextRun {
 protected:
  std::string write_ids(const std::string& name, const std::vector<Tokens>& documents) const {
    MegatronWriter writer(dir_.path(name), 1000000);
    for (const Tokens& document : documents) writer.add(document);
    writer.finish();
    return dir_.path(name);
  }

  // A document's first token is its number.
  std::string numbered(const std::string& name, int first, int count, size_t length = 2) const {
    std::vector<Tokens> documents;
    for (int i = first; i < first + count; ++i) documents.emplace_back(length + i % 3, i);
    return write_ids(name, documents);
  }

  static std::unique_ptr<BatchSource> open(const std::string& files, const std::string& more = "",
                                           Split split = Split::kTrain) {
    return make_source(
        data_options(config_of(fmt::format("{0} grain_train_files={1} grain_eval_files={1} {2}",
                                           kPlain, files, more)),
                     split),
        std::nullopt);
  }

  static Tokens order_of(BatchSource& source, int64_t rows = 64) {
    Tokens order;
    while (const std::optional<Batch> batch = source.next(rows)) {
      for (size_t i = 0; i < batch->field(Batch::kInputs).size(); ++i) {
        if (batch->field(Batch::kSegments)[i] != 0 && batch->field(Batch::kPositions)[i] == 0)
          order.push_back(batch->field(Batch::kInputs)[i]);
      }
    }
    return order;
  }
};

SUITE_THREADED(Streams);

TEST_F(Streams, ProgressIsTheShareOfBytesBehind) {
  FileSet set;
  for (const int64_t size : {100, 0, 300}) set.files.emplace_back().size = size;
  const PartOrder order(set, std::nullopt);
  EXPECT_EQ(order.progress(0, 0.5), 0.125);
  EXPECT_EQ(order.progress(1, 0), 0.25);
  EXPECT_EQ(order.progress(2, 0.5), 0.625);
  EXPECT_EQ(order.progress(3, 0), 1);
}

TEST_F(Streams, TokensThatWereWrittenBehindAreAllInTheFile) {
  constexpr int kLength = 3 << 19;
  std::vector<Tokens> documents;
  std::string expected;
  for (int i = 1; i <= 6; ++i) {
    documents.emplace_back(kLength, i * 0x010101);
    const char byte = static_cast<char>(i);
    for (int token = 0; token < kLength; ++token) expected.append({byte, byte, byte, 0});
  }
  EXPECT_TRUE(read_file(write_ids("long", documents) + ".bin", 1 << 26) == expected);
}

TEST_F(Streams, EachEpochIsANewOrderOfEveryRecordOfUnequalFiles) {
  constexpr int kCount = 30002;
  numbered("a", 0, 2);
  numbered("b", 2, kCount - 2, 40);
  const std::string keys = "enable_data_shuffling=true num_epoch=2 ";
  const Tokens order = order_of(*open(dir_.path("*.bin"), keys), 7);
  ASSERT_EQ(order.size(), 2 * kCount);
  EXPECT_EQ(order_of(*open(dir_.path("*.idx"), keys)), order);
  EXPECT_NE(order_of(*open(dir_.path(), keys + "data_shuffle_seed=1")), order);
  const auto [least, most] = std::minmax_element(order.begin(), order.begin() + 50);
  EXPECT_GT(*most - *least, kCount / 2);

  Tokens first(order.begin(), order.begin() + kCount);
  Tokens second(order.begin() + kCount, order.end());
  EXPECT_NE(first, second);
  Tokens all(kCount);
  std::iota(all.begin(), all.end(), 0);
  for (Tokens* epoch : {&first, &second}) {
    std::ranges::sort(*epoch);
    EXPECT_EQ(*epoch, all);
  }
}

TEST_F(Streams, APositionResumesEveryKindOfPacking) {
  const std::string files =
      numbered("a", 0, 16000, 40) + ",3;" + numbered("b", 50000, 9000, 3) + ",1";
  for (const char* type : {"first_fit", "best_fit", "concat_then_split use_truncation=false"}) {
    const std::string keys = fmt::format(
        "enable_data_shuffling=true max_target_length=100 num_epoch=2 grain_packing_type={}", type);
    for (const int64_t rows : {1, 128, 6500, 9000}) {
      const auto source = open(files, keys);
      source->next(rows);
      const auto resumed = open(files, keys);
      resumed->seek(source->position());
      const Tokens rest = order_of(*source);
      EXPECT_FALSE(rest.empty());
      EXPECT_TRUE(order_of(*resumed) == rest) << type << " after " << rows;
    }
  }
}

TEST_F(Streams, ResumingDoesNotReadWhatIsBehind) {
  const std::string files = numbered("a", 0, 30000, 40);
  const auto source = open(files);
  source->next(20000);
  flip_byte(files + ".bin", 3);
  EXPECT_THAT(error_of([&] { open(files)->next(1); }),
              mentions("a.bin", "document 0", "vocab_size"));
  const auto resumed = open(files);
  resumed->seek(source->position());
  EXPECT_EQ(resumed->next(1).value().field(Batch::kInputs)[0], 20000);
}

TEST_F(Streams, AMixtureFollowsItsWeightsUntilEverySourceEnds) {
  const std::string a = numbered("a", 0, 300);
  const std::string b = numbered("b", 1000, 1000);
  const Tokens order = order_of(*open(a + ",0.75;" + b + ",0.25;nowhere,0", "packing=false"));
  EXPECT_NEAR(order.size(), 4000, 3);
  EXPECT_EQ(std::count_if(order.begin(), order.begin() + 40, [](int id) { return id < 1000; }), 30);
  const std::string file = dir_.write(
      "mixture.json", "\xEF\xBB\xBF" + dump_json({{"a", {{"path", a}, {"weight", 3}}},
                                                  {"b", {{"path", b}, {"weight", "1"}}}}));
  EXPECT_EQ(order_of(*open("", "packing=false grain_train_mixture_config_path=" + file)), order);
  EXPECT_THAT(error_of([&] { open(a + ",1;" + b); }), HasSubstr("a comma and a weight"));
  EXPECT_THAT(error_of([&] { open(a + ",1;nowhere,1"); }), HasSubstr("no file matches nowhere"));
}

TEST_F(Streams, BestFitTakesTheFullestRow) {
  const std::string files = write_ids("a", {Tokens(5, 1), Tokens(6, 2), Tokens(2, 3)});
  EXPECT_EQ(open(files)->next(2)->field(Batch::kInputs),
            (Tokens{1, 1, 1, 1, 1, 3, 3, 0, 2, 2, 2, 2, 2, 2, 0, 0}));
  EXPECT_EQ(open(files, "grain_packing_type=best_fit")->next(2)->field(Batch::kInputs),
            (Tokens{1, 1, 1, 1, 1, 0, 0, 0, 2, 2, 2, 2, 2, 2, 3, 3}));
}

TEST_F(Streams, MegatronsDocumentsRunOnAcrossRows) {
  const std::string files =
      write_ids("a", {{1, 2, 3}, {4, 5, 6, 7, 8, 9, 10, 11, 12, 13}, {14, 15}});
  const Batch batch =
      open(files, "grain_file_type=mmap add_eos=true use_truncation=false")->next(2).value();
  EXPECT_EQ(batch.field(Batch::kInputs),
            (Tokens{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 0}));
  EXPECT_EQ(batch.field(Batch::kPositions),
            (Tokens{0, 1, 2, 0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 1, 0}));
  EXPECT_EQ(batch.field(Batch::kTargetSegments),
            (Tokens{1, 1, 0, 2, 2, 2, 2, 2, 1, 1, 1, 1, 0, 2, 0, 0}));
  const std::string joined = "grain_file_type=mmap reset_attention_mask=false ";
  EXPECT_EQ(open(files, joined)->next(1)->field(Batch::kSegments), Tokens(8, 1));
  EXPECT_EQ(open(files, joined)->next(1)->field(Batch::kTargets), (Tokens{2, 3, 4, 5, 6, 7, 8, 9}));
  EXPECT_EQ(open(files, joined + "eod_mask_loss=true")->next(1)->field(Batch::kTargetSegments),
            (Tokens{1, 1, 0, 1, 1, 1, 1, 1}));
}

TEST_F(Streams, MegatronsSplitSharesOutTheDocuments) {
  const std::string files = "indices|" + numbered("a", 0, 6) + ':' + numbered("b", 6, 4);
  const std::string keys =
      "grain_file_type=mmap_npy packing=false num_epoch=1 mmap_npy_split=7,2,1";
  EXPECT_THAT(order_of(*open(files, keys)), ElementsAre(0, 1, 2, 3, 4, 5, 6));
  EXPECT_THAT(order_of(*open(files, keys, Split::kEval)), ElementsAre(7, 8));
}

TEST_F(Streams, APieceOfACutDocumentStartsWithBos) {
  const Config config = config_of(
      fmt::format("{} add_bos=true grain_packing_type=concat_then_split grain_train_files={}",
                  kPlain, dir_.write("ids.txt", "10 11 12 13\n20 21 22 23 24\n")));
  const auto source = make_source(data_options(config, Split::kTrain),
                                  Tokenizer::load(dir_.path("tokenizer.model")));
  EXPECT_EQ(source->next(2)->field(Batch::kInputs),
            (Tokens{1, 10, 11, 12, 13, 1, 20, 21, 1, 23, 24, 0, 0, 0, 0, 0}));
}

TEST_F(Streams, TheSegmentLimitHoldsForEachSourceAndPacking) {
  copy_tree(fixture("records"), dir_.path("r"));
  dir_.write("tfds/c4/en/3.1.0/c4-train.tfrecord-00000-of-00001",
             contents_of(dir_.path("r/ids-a.tfrecord")));
  for (const std::string& source :
       {"dataset_type=tfds eval_split=train dataset_path=" + dir_.path("tfds"),
        "dataset_type=hf hf_path=" + dir_.path("r/ids-a.parquet"), std::string()}) {
    for (const char* type : {"first_fit", "best_fit", "concat_then_split"}) {
      for (const Split split : {Split::kTrain, Split::kEval}) {
        const auto most = [&](int limit) {
          const std::string keys =
              fmt::format("{} max_target_length=64 grain_packing_type={} max_segments_per_seq={}",
                          source, type, limit);
          return std::ranges::max(
              open(dir_.path("r/ids-sentences"), keys, split)->next(30)->field(Batch::kSegments));
        };
        EXPECT_GT(most(-1), 3);
        EXPECT_EQ(most(3), 3) << source << type;
      }
    }
  }
}

TEST_F(Streams, MlperfRowsAreOneStreamWithEosBetweenDocuments) {
  dir_.write("tfds/c4/en/3.1.0/c4-train.tfrecord-00000-of-00001",
             contents_of(fixture("records/ids-a.tfrecord")));
  const Config config =
      config_of(kPlain + std::string("dataset_type=c4_mlperf dataset_path=") + dir_.path("tfds"));
  const Batch batch = make_source(data_options(config, Split::kTrain),
                                  Tokenizer::load(dir_.path("tokenizer.model")))
                          ->next(1)
                          .value();
  // The second document ends in the tokenizer's EOS already.
  EXPECT_EQ(batch.field(Batch::kInputs), (Tokens{0, 0, 2, 1, 1, 2, 2, 2}));
  EXPECT_EQ(batch.field(Batch::kSegments), Tokens(8, 1));
}

TEST_F(Streams, ARunThatWasIndexedStaysSo) {
  std::string lines;
  for (int i = 0; i < 66; ++i) lines += "1" + std::string(1 << 20, ' ') + "2\n";
  const Config config = config_of(kPlain + ("grain_train_files=" + dir_.write("large.txt", lines)));
  const auto fingerprint = [&](const char* saved) {
    return make_source(data_options(config, Split::kTrain), std::nullopt, Processes::alone(), saved)
        ->fingerprint();
  };
  EXPECT_THAT(fingerprint(""), HasSubstr("1 files"));
  EXPECT_THAT(fingerprint("66 documents with checksum 0"), HasSubstr("66 documents"));
}

TEST_F(Streams, RanksShareTheReadingAndResumeOnAnotherCount) {
  dir_.write("a.txt", sentences(200));
  const std::string data =
      fmt::format("grain_train_files={},1;{},1 num_epoch=9 learning_rate_schedule_steps=10 ",
                  dir_.path("*.txt"), fixture("records/a.parquet"));
  train("one", data + "per_device_batch_size=6");
  ASSERT_EQ(run_weft(mpirun(3) + command("many", data + "steps=4 sharding_tolerance=1")).status, 0);
  ASSERT_EQ(run_weft(mpirun(2) + command("many", data + "per_device_batch_size=3")).status, 0);
  expect_close_runs("many", "one");
  EXPECT_THAT(run_weft(command("many", "steps=11 num_epoch=9")).err,
              HasSubstr("the training data was 3 files"));
}

TEST_F(Streams, TokenFilesTrainAsTheTextDoes) {
  const std::string keys =
      " enable_data_shuffling=false tokenizer_path=" + dir_.path("tokenizer.model");
  const std::string tokenize = "data tokenize grain_train_files=" + dir_.path("train.txt") + keys +
                               " -o " + dir_.path("tokens");
  EXPECT_THAT(run_weft(tokenize).out, HasSubstr("300 documents"));
  EXPECT_THAT(run_weft(tokenize).err, HasSubstr("--force"));
  EXPECT_EQ(run_weft(tokenize + " --force").status, 0);
  train("text", keys);
  train("tokens-run", keys + " grain_train_files=" + dir_.path("tokens"));
  EXPECT_EQ(series("tokens-run", "learning/loss"), series("text", "learning/loss"));

  dir_.write("tokens/UNFINISHED", "");
  for (const char* files : {"tokens", "tokens/*", "tokens/*.bin"})
    EXPECT_THAT(error_of([&] { open(dir_.path(files)); }), HasSubstr("is unfinished")) << files;
}

TEST_F(Streams, InspectionShowsTheRowsAndWhatIsLost) {
  const std::string inspect =
      fmt::format("data inspect {} ici_pipeline_parallelism=4 grain_train_files={} ", kPlain,
                  dir_.write("ids.txt", "1 2 3\n4 5 6 7 8 9 10 11 12 13\n14 15\n"));
  EXPECT_THAT(run_weft(inspect).out,
              mentions("row 0: 5 tokens, 3 scored, 3 of padding", "tokens 3-4, 1 scored: \"14 15\"",
                       "packing efficiency: 81.2%", "truncation: 2 (13.3%)"));
  const Json report = parse_json(run_weft(inspect + "--json --rows 1").out);
  EXPECT_EQ(report["scored_tokens"], 10);
  EXPECT_EQ(report["rows"][0]["targets"], Json({2, 3, 0, 15, 0, 0, 0, 0}));
  EXPECT_THAT(
      run_weft(fmt::format(
                   "data inspect grain_train_files={0}train.txt tokenizer_path={0}tokenizer.model",
                   dir_.path()))
          .out,
      HasSubstr("\"<s>the cat sees the loom.</s>\""));
}

TEST_F(Streams, APositionOutsideTheDataIsRefused) {
  numbered("a", 0, 10);
  // How many numbers follow, the count of documents drawn, and the next in the window.
  for (const auto& [index, number] :
       {std::pair<size_t, int64_t>(0, 999), {1, INT64_MAX}, {4, -1}}) {
    const std::unique_ptr<BatchSource> source = open(dir_.path("*.bin"));
    DataPosition position = source->position();
    position.cursors.at(index) = number;
    EXPECT_THAT(error_of([&] { source->seek(position); }), HasSubstr("saved position"));
  }
}

}  // namespace
}  // namespace weft::testing
