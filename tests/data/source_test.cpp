#include "weft/data/source.h"

#include <numeric>

#include "support/tags.h"
#include "support/text_run.h"
#include "weft/data/packing.h"
#include "weft/job/options/data.h"

namespace weft::testing {
namespace {

class Data : public TextRun {
 protected:
  std::unique_ptr<BatchSource> ids(const std::string& lines, const std::string& more,
                                   Split split = Split::kTrain) const {
    const std::string path = dir_.write("ids.txt", lines);
    return make_source(
        data_options(
            config_of(
                "tokenize_train_data=false tokenize_eval_data=false add_bos=false add_eos=false "
                "enable_data_shuffling=false max_target_length=8 grain_train_files=" +
                path + " grain_eval_files=" + path + ' ' + more),
            split),
        std::nullopt);
  }

  Tokenizer tokenizer() const { return Tokenizer::load(dir_.path("tokenizer.model")); }

  Batch text(const std::string& name, const std::string& contents,
             const std::string& more = "") const {
    const Config config =
        config_of("max_target_length=64 enable_data_shuffling=false grain_train_files=" +
                  dir_.write(name, contents) + ' ' + more);
    return make_source(data_options(config, Split::kTrain), tokenizer())->next(1).value();
  }

  // The first token of each document, until the data ends.
  static Tokens order_of(BatchSource& source, int64_t rows) {
    Tokens order;
    while (const std::optional<Batch> batch = source.next(rows)) {
      for (size_t i = 0; i < batch->field(Batch::kInputs).size(); ++i) {
        if (batch->field(Batch::kSegments)[i] != 0 && batch->field(Batch::kPositions)[i] == 0)
          order.push_back(batch->field(Batch::kInputs)[i]);
      }
    }
    return order;
  }

  static std::string numbered(int count) {
    std::string lines;
    for (int i = 0; i < count; ++i)
      lines += std::to_string(i) + (i % 3 == 0 ? " 1 1 1 1\n" : " 1\n");
    return lines;
  }
};

SUITE_THREADED(Data);

TEST_F(Data, FirstFitPacksAndNoTargetCrossesDocuments) {
  const Batch batch = ids("1 2 3 4 5\n6 7 8 9\n10 11\n", "")->next(3).value();
  EXPECT_EQ(batch.field(Batch::kInputs),
            (Tokens{1, 2, 3, 4, 5, 10, 11, 0, 6, 7, 8, 9, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}));
  const auto first_row = [](const Tokens& array) {
    return Tokens(array.begin(), array.begin() + 8);
  };
  EXPECT_THAT(first_row(batch.field(Batch::kPositions)), ElementsAre(0, 1, 2, 3, 4, 0, 1, 0));
  EXPECT_THAT(first_row(batch.field(Batch::kSegments)), ElementsAre(1, 1, 1, 1, 1, 2, 2, 0));
  EXPECT_THAT(first_row(batch.field(Batch::kTargets)), ElementsAre(2, 3, 4, 5, 0, 11, 0, 0));
  EXPECT_THAT(first_row(batch.field(Batch::kTargetSegments)), ElementsAre(1, 1, 1, 1, 0, 2, 0, 0));
}

TEST_F(Data, TokenZeroIsNotPadding) {
  for (const char* packing : {"packing=true", "packing=false"}) {
    const Batch batch = ids("5,0,7,0,9", packing)->next(1).value();
    EXPECT_THAT(batch.field(Batch::kSegments), ElementsAre(1, 1, 1, 1, 1, 0, 0, 0));
    EXPECT_THAT(batch.field(Batch::kTargetSegments), ElementsAre(1, 1, 1, 1, 0, 0, 0, 0));
  }
}

TEST_F(Data, TheSegmentLimitHoldsInTrainingAndEvaluation) {
  for (const Split split : {Split::kTrain, Split::kEval}) {
    const auto most = [&](const char* more) {
      const Batch batch = ids("1 2\n3 4\n5 6\n7 8\n", more, split)->next(4).value();
      return *std::max_element(batch.field(Batch::kSegments).begin(),
                               batch.field(Batch::kSegments).end());
    };
    EXPECT_EQ(most(""), 4);
    EXPECT_EQ(most("max_segments_per_seq=3"), 3);
    EXPECT_EQ(most("packing=false"), 1);
  }
}

TEST_F(Data, ALongDocumentIsCutOrSplit) {
  const std::string eleven = "1 2 3 4 5 6 7 8 9 10 11";
  const Batch cut = ids(eleven, "use_truncation=true")->next(2).value();
  EXPECT_EQ(cut.dropped_tokens, 3);
  EXPECT_EQ(cut.field(Batch::kSegments)[8], 0);
  const Batch parts = ids(eleven, "use_truncation=false")->next(2).value();
  EXPECT_EQ(parts.dropped_tokens, 0);
  EXPECT_EQ(parts.field(Batch::kInputs),
            (Tokens{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 0, 0, 0, 0, 0}));
}

TEST_F(Data, OneTokenCanBeBothBosAndEos) {
  EXPECT_THAT((Framing{7, 7}.apply({1, 2})), ElementsAre(7, 1, 2, 7));
  EXPECT_THAT((Framing{7, 7}.apply({7})), ElementsAre(7, 7));
  EXPECT_THAT((Framing{1, 2}.apply({1, 5, 2})), ElementsAre(1, 5, 2));
}

TEST_F(Data, EachEpochIsANewOrderOfEveryRecord) {
  const std::string shuffled = "enable_data_shuffling=true num_epoch=2 ";
  const Tokens order = order_of(*ids(numbered(20000), shuffled), 7);
  ASSERT_EQ(order.size(), 40000);
  Tokens first(order.begin(), order.begin() + 20000);
  Tokens second(order.begin() + 20000, order.end());
  EXPECT_NE(first, second);
  EXPECT_EQ(order_of(*ids(numbered(20000), shuffled), 64), order);
  EXPECT_NE(order_of(*ids(numbered(20000), shuffled + "data_shuffle_seed=1"), 64), order);
  Tokens all(20000);
  std::iota(all.begin(), all.end(), 0);
  for (Tokens* epoch : {&first, &second}) {
    std::sort(epoch->begin(), epoch->end());
    EXPECT_EQ(*epoch, all);
  }
}

TEST_F(Data, APositionResumesTheStreamInAnyWindow) {
  const std::string lines = numbered(20000);
  for (const int64_t rows : {1, 3000, 9000}) {
    const auto source = ids(lines, "enable_data_shuffling=true num_epoch=2");
    source->next(rows);
    const auto resumed = ids(lines, "enable_data_shuffling=true num_epoch=2");
    resumed->seek(source->position());
    EXPECT_EQ(order_of(*resumed, 50), order_of(*source, 50));
  }
}

TEST_F(Data, EveryFileOfAGlobIsRead) {
  dir_.write("parts/a.txt", "1 1\n2 1\n");
  dir_.write("parts/b.jsonl", "{\"text\": [3, 1]}\n{\"text\": []}\n{\"text\": [4, 1]}\n");
  EXPECT_THAT(order_of(*ids("", "grain_train_files=" + dir_.path("parts/*")), 5),
              ElementsAre(1, 2, 3, 4));
}

TEST_F(Data, AnExampleBatchIsReused) {
  const auto source = ids(numbered(40), "reuse_example_batch=1");
  const Tokens first = source->next(2).value().field(Batch::kInputs);
  for (int i = 0; i < 50; ++i) EXPECT_EQ(source->next(2).value().field(Batch::kInputs), first);
}

TEST_F(Data, OrdinaryFilesReadLikeCleanOnes) {
  Tokens expected = {1};
  for (const int32_t token : tokenizer().encode("the cat")) expected.push_back(token);
  expected.insert(expected.end(), {2, 1});
  const Tokens clean = text("a.txt", "the cat\nthe sea\n").field(Batch::kInputs);
  EXPECT_TRUE(std::equal(expected.begin(), expected.end(), clean.begin()));
  EXPECT_EQ(text("b.TXT", "\xEF\xBB\xBFthe cat\r\n\r\n \r\nthe sea").field(Batch::kInputs), clean);
  EXPECT_EQ(text("c.jsonl", "\xEF\xBB\xBF{\"Text\": \"the cat\"}\r\n\r\n{\"text\": \"the sea\"}")
                .field(Batch::kInputs),
            clean);
  EXPECT_EQ(text("d.data",
                 R"({"body": "the cat"})"
                 "\n"
                 R"({"body": "the sea"})",
                 "grain_file_type=jsonl train_data_columns=[body]")
                .field(Batch::kInputs),
            clean);
}

TEST_F(Data, ABadRecordIsNamedWithItsLine) {
  const auto problem = [&](const char* contents) {
    return error_of([&] { text("f.jsonl", contents); });
  };
  EXPECT_THAT(problem("{\"text\": \"a\"}\n\n{\"text\": "), HasSubstr("f.jsonl:3"));
  EXPECT_THAT(problem(R"({"body": "a", "id": 1})"),
              mentions("f.jsonl:1", "body, id", "train_data_columns"));
  EXPECT_THAT(problem(R"({"text": [1, 2]})"), HasSubstr("tokenize_train_data=false"));
  EXPECT_THAT(problem("\n\n"), HasSubstr("no document"));
  EXPECT_THAT(error_of([&] { text("f.xml", "a,b"); }), mentions("f.xml", "grain_file_type"));
  EXPECT_THAT(error_of([&] { ids("1 2\n3 50\n", "vocab_size=50"); }),
              mentions("ids.txt:2", "vocab_size=50"));
  EXPECT_THAT(error_of([&] { ids("1 -2", ""); }), mentions("ids.txt:1", "-2"));
  EXPECT_THAT(error_of([&] { ids("1 2", "add_eos=true"); }), HasSubstr("add_eos=false"));
}

}  // namespace
}  // namespace weft::testing
