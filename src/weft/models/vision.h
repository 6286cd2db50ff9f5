#pragma once

#include "weft/base/image_geometry.h"
#include "weft/nn/scope.h"
#include "weft/nn/sequence.h"

// Vision towers, and how their results enter a decoder.

namespace weft {

inline constexpr Axis kTiles{"image_tiles"};

struct VisionOptions {
  bool is_gemma() const { return geometry.family == ImageGeometry::Family::kGemma3; }
  // Of one row: bytes as int32, line by line, with a pixel's red, green and blue together.
  Shape pixels(int64_t tiles) const;

  ImageGeometry geometry;
  int64_t width;
  int64_t layers;
  int64_t heads;
  int64_t mlp_width;
  // Llama 4's.
  double rope_timescale;
  int64_t projector_width;
};

struct ImageInputs {
  Tensor pixels;  // The batch's axis, and then VisionOptions::pixels().
  // By token: 0 for text, and else which of its row's tiles' tokens it is, from 1.
  Tensor places;
};

// `embedded`, with each image's tokens replaced by what the tower makes of its pixels.
Tensor with_images(const Scope& root, const Tensor& embedded, const ImageInputs& images,
                   const VisionOptions& options, const RematPolicy& remat);

// For Sequence::images.
std::optional<SegmentsAndPositions> places_in_images(const ImageInputs& images,
                                                     const VisionOptions& options);

// Whether a weight is of the tower before its projector.
bool is_of_vision_encoder(const std::string& name);

}  // namespace weft
