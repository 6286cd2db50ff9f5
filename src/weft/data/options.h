#pragma once

#include "weft/chat/template_choice.h"
#include "weft/data/catalog/catalog.h"
#include "weft/data/packing.h"
#include "weft/data/stream/strata.h"
#include "weft/image/markers.h"
#include "weft/tokenizer/loading.h"

namespace weft {

struct EncodingOptions {
  bool needs_tokenizer() const {
    return is_text || framing.add_bos || framing.add_eos || is_mlperf_stream;
  }

  bool is_text = true;  // Otherwise the records are token ids.
  FramingOptions framing;
  bool is_mlperf_stream = false;   // EOS follows each document, whatever the framing.
  double validation_fraction = 0;  // Of the records, which only evaluation takes.
};

// For records that are prompts with answers.
struct ExampleOptions {
  bool has_preferences = false;  // Each has a chosen and a rejected answer.
  bool is_unpaired = false;      // Or one answer with a label. Each answer takes a row of its own.
  bool makes_messages = false;   // Of a prompt and an answer that are plain text.
  Strings ignored_columns;
  Setting<Strings> image_columns;  // If they are set, every row must have them.
  std::optional<ImageOptions> images;
  std::string data_set;    // A Hugging Face one, within which images may lie.
  std::string image_root;  // A further folder for them.
  ChatOptions chat;
  bool scores_prompts = false;
  bool scores_all_rows = false;              // A long example goes on in further rows.
  int64_t length = 0;                        // Of a sequence.
  std::optional<int64_t> max_prompt_length;  // It holds even for pairs that fit.
};

// The defaults are evaluation's: one pass, in the files' order.
struct OrderOptions {
  // Megatron's data, and a mixture that is given its steps, make as many epochs as those need.
  bool repeats_for_steps(size_t sources) const {
    return !epochs.is_set && (has_megatrons_epochs || (sources > 1 && has_given_steps));
  }

  RandomKey key = {};
  bool shuffles = false;
  Setting<int64_t> epochs = {1};
  bool has_megatrons_epochs = false;
  bool has_given_steps = false;
  bool steps_follow_data = false;
  bool repeats_first_batch = false;
  ShuffleSizes sizes;
};

// How one split becomes batches.
struct DataOptions {
  Split split() const { return files.split; }

  bool is_synthetic = false;  // Random tokens take the files' place.
  DataFiles files;
  // A document's one field. An example's fields are told by their names, unless this is set.
  Setting<Strings> columns = {{"text"}};
  bool model_reads_images = false;
  std::optional<ExampleOptions> examples;  // Without these, the records are documents.
  EncodingOptions encoding;
  PackingOptions packing = {};
  OrderOptions order;
  int64_t vocab_size = 0;
  int64_t max_bad_records = 0;
};

}  // namespace weft
