#pragma once

namespace weft {

// Functions of single elements. Comparisons give an int32 0 or 1, which kSelect takes first.
enum class Fn {
  // One float32 operand.
  kExp,
  kLog,
  kSqrt,
  kTanh,
  kSigmoid,
  kSin,
  kCos,
  kErfInv,
  kRound,   // To the nearest whole number, and a tie to the even one.
  kBinade,  // The greatest power of two that is at most its size.
  // Two float32 operands.
  kDivide,
  kPower,
  // Two operands of one type.
  kAdd,
  kSubtract,
  kMultiply,
  kMaximum,
  kMinimum,
  kLess,
  kEqual,
  // Two int32 operands. It rounds toward zero, and the divisor is positive.
  kQuotient,
  // From int32 to float32.
  kToFloat,
  kSelect,
};

}  // namespace weft
