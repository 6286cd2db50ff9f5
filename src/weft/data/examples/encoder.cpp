#include "weft/data/examples/encoder.h"

#include <algorithm>

#include "weft/base/error.h"
#include "weft/chat/conversation.h"
#include "weft/data/examples/example.h"
#include "weft/data/examples/legacy_scoring.h"
#include "weft/data/examples/token_roles.h"
#include "weft/data/prompts.h"

namespace weft {
namespace {

int64_t first_scored(const TokenSequence& sequence) {
  return std::ranges::find(sequence.roles, TokenSequence::kScored) - sequence.roles.begin();
}

// Returns how many tokens that drops.
int64_t keep(TokenSequence& sequence, int64_t first, int64_t end) {
  const int64_t before = std::ssize(sequence.tokens);
  for (Tokens* values : {&sequence.tokens, &sequence.roles})
    *values = {values->begin() + first, values->begin() + std::min(end, before)};
  return before - std::ssize(sequence.tokens);
}

// The first token is no target.
bool has_target(const TokenSequence& sequence) {
  return sequence.roles.size() > 1 &&
         std::count(sequence.roles.begin() + 1, sequence.roles.end(), TokenSequence::kScored) > 0;
}

// Rows that score each target once between them. Each after the first is at least half context,
// which starts with BOS if the whole does.
std::vector<TokenSequence> sliding_windows(const TokenSequence& whole, int64_t length,
                                           std::optional<int32_t> bos) {
  std::vector<TokenSequence> windows;
  const int64_t size = std::ssize(whole.tokens);
  for (int64_t next = 1; next < size;) {
    if (whole.roles[next] != TokenSequence::kScored) {
      ++next;
      continue;
    }
    const int64_t end = std::min(size, next < length ? length : next + length / 2);
    const int64_t first = std::max<int64_t>(0, end - length);
    TokenSequence& window = windows.emplace_back();
    window.tokens.assign(whole.tokens.begin() + first, whole.tokens.begin() + end);
    window.roles.assign(next - first, TokenSequence::kContext);
    window.roles.insert(window.roles.end(), whole.roles.begin() + next, whole.roles.begin() + end);
    if (whole.tokens[0] == bos && next - first > 1) window.tokens[0] = whole.tokens[0];
    next = end;
  }
  return windows;
}

Transcript with_image_marks(const Transcript& plain, const ImageMarkers& markers) {
  Transcript marked = {.scored = plain.scored};
  size_t done = 0;
  const auto advance_to = [&](size_t offset) {
    marked.text += markers.prepared(plain.text.substr(done, offset - done));
    done = offset;
    return marked.text.size();
  };
  for (TextSpan& span : marked.scored) span = {advance_to(span.begin), advance_to(span.end)};
  advance_to(plain.text.size());
  return marked;
}

}  // namespace

ExampleEncoder::ExampleEncoder(const ExampleOptions& options, const Tokenizer& tokenizer,
                               const Framing& framing, bool is_legacy, bool keeps_scoring)
    : options_(options),
      tokenizer_(tokenizer),
      framing_(framing),
      markers_(ImageMarkers::from(options.images, tokenizer)),
      keeps_scoring_(keeps_scoring || is_legacy),
      cuts_every_pair_(is_legacy),
      prompt_length_(options.max_prompt_length.value_or(options_.length / 2)) {
  try {
    template_ = required_chat_template(options.chat, tokenizer);
  } catch (const Error& error) {
    if (!given_chat_template(options.chat).empty()) throw;
    template_obstacle_ = error.what();
  }
}

// A token that spans the prompt's end is the answer's.
std::vector<TokenSequence> ExampleEncoder::of_texts(const Example& example) const {
  const std::string prompt = example.prompt.is_null() ? "" : example.prompt.get<std::string>();
  std::vector<TokenSequence> sequences;
  for (const OrderedJson& answer : example.answers)
    sequences.push_back({framing_.apply(tokenizer_.encode(prompt + answer.get<std::string>()))});
  const Tokens alone = example.prompt.is_null()
                           ? sequences[0].tokens
                           : Framing{framing_.bos}.apply(tokenizer_.encode(prompt));
  int64_t start = std::ssize(alone);
  for (const TokenSequence& sequence : sequences)
    start = std::min({start, common_start(alone, sequence.tokens),
                      std::max<int64_t>(0, std::ssize(sequence.tokens) - 1)});
  for (TokenSequence& sequence : sequences) {
    sequence.roles.assign(options_.scores_prompts ? 0 : start, TokenSequence::kContext);
    sequence.roles.resize(sequence.tokens.size(), TokenSequence::kScored);
  }
  return sequences;
}

TokenSequence ExampleEncoder::of_messages(const Example& example, size_t answer) const {
  if (!template_) throw MissingChatTemplate(template_obstacle_);
  Conversation conversation = {example.prompt, example.variables};
  OrderedJson& messages = conversation.messages;
  messages.insert(messages.end(), example.answers[answer].begin(), example.answers[answer].end());
  if (markers_) add_image_marks(messages, *markers_, std::ssize(example.images));
  const auto encode = [&](std::string_view text) { return template_.value().encode(text); };
  const auto is_context = [](const OrderedJson& message) { return message.contains("weight"); };
  // No run goes on learning an answer that is marked as not to be learnt.
  if (keeps_scoring_ && std::ranges::none_of(messages, is_context)) {
    const auto render = [&](std::string_view variables) {
      std::string text = template_.value().render(variables);
      return markers_ ? markers_->prepared(std::move(text)) : text;
    };
    TokenSequence sequence =
        legacy_sequence({render, encode}, messages, example.variables,
                        options_.scores_prompts ? messages.size() : example.prompt.size());
    if (options_.scores_prompts) std::ranges::fill(sequence.roles, TokenSequence::kScored);
    return sequence;
  }
  const Transcript transcript =
      template_.value().transcript(conversation, {example.prompt.size(), options_.scores_prompts});
  if (markers_)
    return tokenize_transcript(with_image_marks(transcript, *markers_), tokenizer_, encode);
  return tokenize_transcript(transcript, tokenizer_, encode);
}

// Decoding each image now shows a damaged one while its place in the data is known.
void ExampleEncoder::add_images(const Example& example, TokenizedExample& tokenized) const {
  const ImageGeometry& geometry = markers_.value().geometry();
  if (std::ssize(example.images) > geometry.images_in_row)
    fail("it has {0} images; set max_num_images_per_example={0}", example.images.size());
  std::vector<TileGrid> grids;
  for (const Example::Image& image : example.images) {
    tokenized.images.push_back(image.contents);
    grids.push_back(grid_for(decode_image(tokenized.images, grids.size()), geometry));
  }
  TokenSequence& sequence = tokenized.sequences[0];
  ImageMarkers::Spread spread = markers_.value().spread(sequence.tokens, grids);
  std::vector<int32_t> roles;
  for (const int64_t origin : spread.origins) roles.push_back(sequence.roles[origin]);
  for (const int64_t start : spread.tile_starts)
    std::fill_n(roles.begin() + start, geometry.tokens(), TokenSequence::kImage);
  sequence = {std::move(spread.tokens), std::move(roles)};

  // An image that does not fit goes whole, with all that follows it.
  for (size_t image = 0; image < grids.size(); ++image) {
    const int64_t tiles = tokenized.tiles + grids[image].tiles();
    if (spread.tile_starts[tiles - 1] + geometry.tokens() > options_.length) {
      tokenized.dropped_tokens +=
          static_cast<int32_t>(keep(sequence, 0, spread.tile_starts[tokenized.tiles]));
      tokenized.images.resize(image);
      return;
    }
    tokenized.tiles = static_cast<int32_t>(tiles);
  }
}

// Where both sides of a pair start. The prompt gives way from its start, but only for tokens of
// the answers; and so does the answers' common start, if they would not differ within the row.
// KTO's single answer is cut as a pair's is.
int64_t ExampleEncoder::start_of_pair(const TokenizedExample& pair) const {
  const TokenSequence& chosen = pair.sequences[0];
  const TokenSequence& rejected = pair.sequences.back();
  const int64_t longest = std::max(std::ssize(chosen.tokens), std::ssize(rejected.tokens));
  const auto start_for = [&](int64_t answer) {
    return std::max<int64_t>(0, std::min(answer - prompt_length_, longest - options_.length));
  };
  const int64_t answer = std::min(first_scored(chosen), first_scored(rejected));
  const int64_t start = options_.max_prompt_length ? std::max<int64_t>(0, answer - prompt_length_)
                                                   : start_for(answer);
  if (pair.sequences.size() == 1) return start;
  const int64_t difference = common_start(chosen.tokens, rejected.tokens);
  return difference < start + options_.length ? start : start_for(difference);
}

void ExampleEncoder::truncate(TokenizedExample& tokenized) const {
  const bool is_pair = tokenized.sequences.size() == 2;
  const int64_t start = options_.has_preferences ? start_of_pair(tokenized) : 0;
  int64_t dropped = 0;
  for (TokenSequence& sequence : tokenized.sequences) {
    const int64_t answer = first_scored(sequence);
    dropped += is_pair && cuts_every_pair_
                   ? keep(sequence, std::max<int64_t>(0, answer - prompt_length_),
                          answer + options_.length - prompt_length_)
                   : keep(sequence, start, start + options_.length);
  }
  const bool has_equal_answers = is_pair && !cuts_every_pair_ &&
                                 tokenized.sequences[0].tokens == tokenized.sequences[1].tokens;
  if (has_equal_answers || !std::ranges::all_of(tokenized.sequences, has_target)) {
    for (const TokenSequence& sequence : tokenized.sequences)
      dropped += std::ssize(sequence.tokens);
    tokenized = {.dropped_tokens = tokenized.dropped_tokens};
  }
  tokenized.dropped_tokens += static_cast<int32_t>(dropped);
}

TokenizedExample ExampleEncoder::encode(const Example& example) const {
  TokenizedExample tokenized;
  if (example.has_blank_answer) return tokenized;
  if (example.answers[0].is_string()) {
    tokenized.sequences = of_texts(example);
  } else {
    for (size_t answer = 0; answer < example.answers.size(); ++answer)
      tokenized.sequences.push_back(of_messages(example, answer));
  }
  if (markers_) add_images(example, tokenized);
  // A later row would lack the images that its answer is about.
  if (options_.scores_all_rows && tokenized.images.empty() && options_.length > 1) {
    tokenized.sequences =
        sliding_windows(tokenized.sequences[0], options_.length, tokenizer_.bos());
  } else {
    truncate(tokenized);
  }
  if (options_.is_unpaired && !tokenized.sequences.empty() &&
      (example.is_undesirable || example.answers.size() == 2))
    std::ranges::replace(tokenized.sequences.back().roles, TokenSequence::kScored,
                         TokenSequence::kUndesirable);
  return tokenized;
}

TokenizedExample ExampleEncoder::operator()(const Example& example) const {
  try {
    return encode(example);
  } catch (const MissingChatTemplate&) {
    throw;
  } catch (const Error& error) {
    fail("{}: {}", example.where, error.what());
  }
}

}  // namespace weft
