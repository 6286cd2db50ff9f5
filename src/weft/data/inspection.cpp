#include "weft/data/inspection.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "weft/base/error.h"
#include "weft/data/mismatch.h"
#include "weft/io/json.h"

namespace weft {
namespace {

int64_t count_set(std::span<const int32_t> marks) {
  return std::ssize(marks) - std::ranges::count(marks, 0);
}

// Decoding hides SentencePiece's BOS and EOS, which are what a reader looks for.
std::string text_of(Tokens tokens, const std::optional<Tokenizer>& tokenizer) {
  if (!tokenizer || *std::ranges::max_element(tokens) >= tokenizer->size())
    return fmt::format("{}", fmt::join(tokens, " "));
  if (tokenizer->type() != "sentencepiece") return tokenizer->decode(tokens);
  std::string text;
  Tokens plain;
  for (const int32_t token : tokens) {
    if (token != tokenizer->bos() && token != tokenizer->eos()) {
      plain.push_back(token);
    } else {
      text += tokenizer->decode(std::exchange(plain, {})) +
              (token == tokenizer->bos() ? "<s>" : "</s>");
    }
  }
  return text + tokenizer->decode(plain);
}

// Of a document that is not scored throughout, the text of each run of targets that is.
Strings scored_runs(const Batch& row, int64_t first, int64_t end,
                    const std::optional<Tokenizer>& tokenizer) {
  const auto& target_segments = row.field(Batch::kTargetSegments);
  Strings runs;
  Tokens run;
  for (int64_t at = first; at < end; ++at) {
    if (target_segments[at] != 0) run.push_back(row.field(Batch::kTargets)[at]);
    if (std::ssize(run) >= end - first - 1) return {};
    if (!run.empty() && (target_segments[at] == 0 || at + 1 == end))
      runs.push_back(text_of(std::exchange(run, {}), tokenizer));
  }
  return runs;
}

Json describe_row(const Batch& row, const std::optional<Tokenizer>& tokenizer) {
  const auto& inputs = row.field(Batch::kInputs);
  const auto& segments = row.field(Batch::kSegments);
  const auto& target_segments = row.field(Batch::kTargetSegments);
  Json documents = Json::array();
  for (int64_t first = 0, end = 0; first < row.length && segments[first] != 0; first = end) {
    while (end < row.length && segments[end] == segments[first]) ++end;
    documents.push_back(
        {{"start", first},
         {"tokens", end - first},
         {"scored", count_set(std::span(target_segments).subspan(first, end - first))},
         {"text", text_of({inputs.begin() + first, inputs.begin() + end}, tokenizer)}});
    if (const Strings runs = scored_runs(row, first, end, tokenizer); !runs.empty())
      documents.back()["scored_text"] = runs;
    if (first == 0 && end == count_set(segments) && is_undesirable(row, 0))
      documents.back()["undesirable"] = true;
  }
  return {{"documents", documents},
          {"inputs", inputs},
          {"inputs_position", row.field(Batch::kPositions)},
          {"inputs_segmentation", segments},
          {"targets", row.field(Batch::kTargets)},
          {"targets_segmentation", target_segments}};
}

// As JSON strings, so that a document's control characters never reach the terminal.
std::string format_row(size_t number, const Json& row) {
  const Tokens segments = row["inputs_segmentation"];
  std::string text = fmt::format(
      "row {}: {} tokens, {} scored, {} of padding\n", number, count_set(segments),
      count_set(row["targets_segmentation"].get<Tokens>()), std::ranges::count(segments, 0));
  for (const Json& document : row["documents"]) {
    const int64_t start = document["start"];
    text += fmt::format(
        "  tokens {}-{}, {} scored{}: {}\n", start, start + document["tokens"].get<int64_t>() - 1,
        document["scored"].get<int64_t>(),
        document.contains("undesirable") ? " as undesirable" : "", dump_json(document["text"]));
    if (document.contains("scored_text"))
      text += fmt::format("    scored: {}\n", dump_json(document["scored_text"]));
  }
  return text;
}

}  // namespace

std::string inspect_data(BatchSource& source, const std::optional<Tokenizer>& tokenizer,
                         const InspectionOptions& options) {
  Json shown = Json::array();
  int64_t rows = 0;
  int64_t slots = 0;
  int64_t documents = 0;
  int64_t tokens = 0;
  int64_t scored = 0;
  int64_t dropped = 0;
  int64_t left_out = 0;
  for (; options.counted_rows == 0 || rows < std::max(options.counted_rows, options.shown_rows);
       ++rows) {
    const std::optional<Batch> row = source.next(1);
    if (!row) break;
    if (rows < options.shown_rows) shown.push_back(describe_row(*row, tokenizer));
    slots += row->length;
    documents += *std::ranges::max_element(row->field(Batch::kSegments));
    tokens += count_set(row->field(Batch::kSegments));
    scored += count_set(row->field(Batch::kTargetSegments));
    dropped += row->dropped_tokens;
    left_out += row->dropped_examples;
  }
  if (tokens == 0)
    fail(
        "the files have no rows; or each is empty, or has a blank answer, equal answers, or none "
        "within max_target_length");
  const double efficiency = static_cast<double>(tokens) / static_cast<double>(slots);
  if (options.as_json) {
    return dump_json({{"rows", shown},
                      {"counted_rows", rows},
                      {"documents", documents},
                      {"tokens", tokens},
                      {"scored_tokens", scored},
                      {"truncated_tokens", dropped},
                      {"dropped_examples", left_out},
                      {"packing_efficiency", efficiency}});
  }
  std::string text;
  for (size_t i = 0; i < shown.size(); ++i) text += format_row(i, shown[i]);
  if (left_out > 0)
    text += fmt::format(
        "{} example(s) with a blank answer, equal answers, or none that fits, are left out\n",
        left_out);
  return text + fmt::format(
                    "{} rows hold {} documents and {} tokens, of which {} are scored\n"
                    "packing efficiency: {:.1f}%\n"
                    "tokens lost to truncation: {} ({:.1f}%)",
                    rows, documents, tokens, scored, 100 * efficiency, dropped,
                    100 * static_cast<double>(dropped) / static_cast<double>(tokens + dropped));
}

}  // namespace weft
