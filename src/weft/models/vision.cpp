#include "weft/models/vision.h"

#include <cmath>

#include "weft/graph/ops.h"
#include "weft/nn/axes.h"
#include "weft/nn/layers.h"
#include "weft/nn/mlp.h"
#include "weft/nn/self_attention.h"

namespace weft {
namespace {

constexpr Axis kLines{"pixel_lines"};
constexpr Axis kColumns{"pixel_columns"};
constexpr Axis kChannels{"channels"};
// A grid of squares, and the places within one.
constexpr Axis kDown{"squares_down"};
constexpr Axis kAcross{"squares_across"};
constexpr Axis kWithinDown{"within_down"};
constexpr Axis kWithinAcross{"within_across"};
constexpr Axis kFeatures{"vision_features"};
constexpr Axis kImageTokens{"image_tokens"};

constexpr const char* kGemmaEncoder = "Gemma3VisionEncoderLayer_0";
constexpr const char* kLlamaEncoder = "Llama4VisionModel_0";

// What sets one family's layers apart from the other's.
struct EncoderLayer {
  std::array<const char*, 2> norms;
  const char* attention;
  const char* mlp;
  std::array<const char*, 2> matrices;
  Tensor (*activation)(const Tensor&);
};

// Each tile is a row of the batch here, and its patches are the length.
class Tower {
 public:
  Tower(const VisionOptions& options, const RematPolicy& remat, int64_t text_width)
      : options_(options),
        remat_(remat),
        embed_{kEmbed(options.width), "embed"},
        text_{kEmbed(text_width), "embed"},
        norm_{options.is_gemma() ? 1e-6F : 1e-5F, NormOptions::Kind::kPlainLayer} {}

  Tensor operator()(const Scope& scope, const Tensor& pixels) const {
    const Tensor tiles = merge_axes(pixels, {kBatch, kTiles}, kBatch);
    const int64_t across = options_.geometry.patches_across();
    const int64_t patch = options_.geometry.patch;
    Tensor x = convert(to_float(tiles) / 127.5 - 1, scope.precision().activations);
    x = split_axis(x, kLines, {kDown(across), kWithinDown(patch)});
    x = split_axis(x, kColumns, {kAcross(across), kWithinAcross(patch)});
    x = merge_axes(x, {kDown, kAcross}, kLength);
    return options_.is_gemma() ? gemma(scope, x) : llama(scope, x);
  }

 private:
  // SigLIP, whose patches are averaged in squares.
  Tensor gemma(const Scope& scope, const Tensor& patches) const {
    constexpr Axis kOne{"one"};
    const Scope encoder = scope / kGemmaEncoder;
    WeightShape of_patch;
    for (const Axis axis : {kWithinDown, kWithinAcross, kChannels})
      of_patch.push_back({patches.shape().dim(axis), ""});
    Tensor x =
        dense(encoder / "embedding", patches, of_patch, {embed_},
              Initializer::truncated_normal(patches.shape().without({kBatch, kLength}).elements()));
    const Tensor positions =
        encoder.parameter("pos_embedding", {{kOne(1), ""}, {x.shape().dim(kLength), ""}, embed_},
                          Initializer::normal(options_.width));
    x = biased(encoder / "embedding", as_residual(x), {embed_}) + split_axis(positions, kOne, {});
    x = encode(
        encoder / "Transformer", "encoderblock", x, {},
        {{"LayerNorm_0", "LayerNorm_1"},
         "MultiHeadDotProductAttention_0",
         "MlpBlockViT_0",
         {"Dense_0", "Dense_1"},
         [](const Tensor& in) { return convert(activate(Gate::kGelu, widened(in)), in.dtype()); }});
    x = norm(encoder / "Transformer" / "encoder_norm", x, norm_);

    const Scope projector = scope / "VisionEmbedder_0";
    const Tensor pooled = mean(mean(in_squares(widened(x)), kWithinAcross), kWithinDown);
    x = norm(projector / "mm_soft_embedding_norm", convert(pooled, x.dtype()), norm_.epsilon);
    const Tensor projection = (projector / "mm_input_projection")
                                  .parameter("w", {{kFeatures(options_.width), "mlp"}, text_},
                                             Initializer::normal(options_.width),
                                             {WeightUse::Kind::kMatrix, {kFeatures}, {kEmbed}, 1});
    return dot(rename(x, kEmbed, kFeatures), projection, kFeatures);
  }

  // It has a class token after the patches, and lays each square's features side by side.
  Tensor llama(const Scope& scope, const Tensor& patches) const {
    const Scope encoder = scope / kLlamaEncoder;
    const Initializer small = Initializer::normal(options_.width);
    Tensor x = project(encoder / "Llama4UnfoldConvolution_0" / "vit_unfold_linear",
                       merge_axes(patches, {kChannels, kWithinDown, kWithinAcross}, kEmbed),
                       options_.width);
    const Tensor last = convert(encoder.parameter("class_embedding", {embed_}, small), x.dtype());
    x = concatenate({x, broadcast_to(last, x.shape().replaced(kLength, {kLength(1)}))}, kLength);
    x = x + encoder.parameter("positional_embedding_vlm", {{x.shape().dim(kLength), ""}, embed_},
                              small);
    x = encode(encoder / "Llama4VisionEncoder_0", "layers",
               norm(encoder / "layernorm_pre", x, norm_), rotations(),
               {{"input_layer_norm", "post_attention_layer_norm"},
                "self_attention_vision",
                "Llama4VisionMLP_0",
                {"vit_encoder_layer_mlp_fc1", "vit_encoder_layer_mlp_fc2"},
                exact_gelu});
    x = slice(norm(encoder / "layernorm_post", x, norm_), patches.shape().dim(kLength), 0);

    x = merge_axes(in_squares(x), {kWithinDown, kWithinAcross, kEmbed}, kEmbed);
    for (const char* name : {"vit_pixel_shuffle_mlp_fc1", "vit_pixel_shuffle_mlp_fc2"})
      x = exact_gelu(project(encoder / "Llama4VisionPixelShuffleMLP_0" / "pixel_shuffle_mlp" / name,
                             x, options_.projector_width));
    return project(scope / "Llama4MultiModalProjector_0" / "vit_multi_modal_projector", x,
                   text_.dim.size);
  }

  static Tensor project(const Scope& scope, const Tensor& x, int64_t width) {
    const int64_t features = x.shape().size(kEmbed);
    return as_residual(dense(scope, rename(x, kEmbed, kFeatures), {{kFeatures(features), "mlp"}},
                             {{kEmbed(width), "embed"}}, Initializer::truncated_normal(features)));
  }

  // The length then counts tokens, each with its square of patches.
  Tensor in_squares(const Tensor& x) const {
    const int64_t pool = options_.geometry.pool;
    const int64_t across = options_.geometry.patches_across() / pool;
    return merge_axes(
        split_axis(x, kLength,
                   {kDown(across), kWithinDown(pool), kAcross(across), kWithinAcross(pool)}),
        {kDown, kAcross}, kLength);
  }

  // Half of the pairs turn with a patch's column, and half with its line. The class token stays.
  RotaryTable rotations() const {
    const int64_t across = options_.geometry.patches_across();
    const int64_t half = options_.width / options_.heads / 4;
    const Shape shape = {kLength(across * across + 1), kRotaryPairs(2 * half)};
    std::vector<double> angles;
    for (int64_t patch = 0; patch < across * across; ++patch) {
      for (const int64_t place : {patch % across + 1, patch / across + 1}) {
        for (int64_t pair = 0; pair < half; ++pair)
          angles.push_back(static_cast<double>(place) /
                           std::pow(options_.rope_timescale,
                                    static_cast<double>(pair) / static_cast<double>(half)));
      }
    }
    angles.resize(shape.elements());
    const Tensor table = constant({DType::kFloat32, shape}, angles);
    return {cos(table), sin(table), kRotaryPairs, true};
  }

  Tensor encode(const Scope& scope, const std::string& name, const Tensor& patches,
                const RotaryTable& rotary, const EncoderLayer& kind) const {
    // At one position, every patch sees every other.
    const Shape tokens = patches.shape().without({kEmbed});
    const Sequence sequence = {
        {broadcast_to(scalar(1, DType::kInt32), tokens), zeros({DType::kInt32, tokens})}, rotary};
    const int64_t head_dim = options_.width / options_.heads;
    const AttentionOptions attention = {.heads = options_.heads,
                                        .kv_heads = options_.heads,
                                        .head_dim = head_dim,
                                        .scale = 1 / std::sqrt(head_dim),
                                        .has_bias = true,
                                        .has_output_bias = true,
                                        .rotates = static_cast<bool>(rotary.cos)};
    const WeightDim wide = {kMlp(options_.mlp_width), "mlp"};
    return scope.stack(
        name, {options_.layers}, remat_, as_residual(patches),
        [&](const Scope& layer, const Tensor& in) {
          const Tensor x =
              in + self_attention(layer / kind.attention, norm(layer / kind.norms[0], in, norm_),
                                  sequence, attention);
          const Scope first = layer / kind.mlp / kind.matrices[0];
          const Scope second = layer / kind.mlp / kind.matrices[1];
          Tensor y = dense(first, norm(layer / kind.norms[1], x, norm_), {embed_}, {wide},
                           Initializer::truncated_normal(options_.width));
          y = kind.activation(checkpoint_name(biased(first, as_mlp_hidden(y), {wide}), "mlpwi"));
          y = dense(second, y, {wide}, {embed_}, Initializer::truncated_normal(options_.mlp_width));
          return as_residual(x + biased(second, as_residual(y), {embed_}));
        });
  }

  const VisionOptions& options_;
  const RematPolicy& remat_;
  WeightDim embed_;
  WeightDim text_;
  NormOptions norm_;
};

}  // namespace

Shape VisionOptions::pixels(int64_t tiles) const {
  return {kTiles(tiles), kLines(geometry.tile), kColumns(geometry.tile),
          kChannels(ImageGeometry::kChannels)};
}

// A matmul with ones and zeros keeps each row on its device, where a lookup would gather them all.
Tensor with_images(const Scope& root, const Tensor& embedded, const ImageInputs& images,
                   const VisionOptions& options, const RematPolicy& remat) {
  const Scope scope =
      root.without_rounding() / std::string(kVisionPrefix.substr(0, kVisionPrefix.size() - 1));
  const AttributedTo named = scope.naming();
  Tensor features = Tower(options, remat, embedded.shape().size(kEmbed))(scope, images.pixels);
  features = split_axis(features, kBatch, images.pixels.shape().ordered({kBatch, kTiles}));
  features = merge_axes(features, {kTiles, kLength}, kImageTokens);
  const Tensor picks = to_float(equal(images.places, iota(features.shape().dim(kImageTokens)) + 1));
  const Tensor placed =
      as_residual(exact_dot(convert(picks, features.dtype()), features, {kImageTokens}));
  return as_residual(broadcast_to(select(images.places, placed, embedded), embedded.shape()));
}

std::optional<SegmentsAndPositions> places_in_images(const ImageInputs& images,
                                                     const VisionOptions& options) {
  if (!options.is_gemma()) return std::nullopt;
  const auto tokens = static_cast<double>(options.geometry.tokens());
  const Tensor image = quotient(images.places + (tokens - 1), options.geometry.tokens());
  return SegmentsAndPositions{image, image * tokens - images.places + 1};
}

bool is_of_vision_encoder(const std::string& name) {
  return name.starts_with(kVisionPrefix) &&
         contains({kGemmaEncoder, kLlamaEncoder}, split(name, '.')[1]);
}

}  // namespace weft
