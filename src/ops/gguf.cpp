// Decoders for GGUF's block formats. Each gives the parts of element `i` of one block.

#include "ops/gguf.h"

#include <array>

#include "ops/movement.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

Expr to_float(const Expr& x) { return cast(DType::Float32, x); }
Expr to_byte(const Expr& x) { return cast(DType::Int8, x); }
Expr shift_left(const Expr& x, const Expr& count) {
  return binary(Kind::ShiftLeft, x, cast(DType::Int32, count));
}
Expr shift_right(const Expr& x, const Expr& count) {
  return binary(Kind::ShiftRight, x, cast(DType::Int32, count));
}

}  // namespace

/// Reads the fields of one block. Offsets are in bytes, and integers come as int32.
struct Block {
  Builder& b;
  Value bytes;
  Expr start;

  Expr byte(const Expr& offset) const {
    return cast(DType::Int32, b.load(bytes, {start + offset}));
  }
  Expr signed_byte(const Expr& offset) const { return cast(DType::Int32, to_byte(byte(offset))); }
  Expr two_bytes(int offset) const { return byte(offset) | shift_left(byte(offset + 1), 8); }
  Expr half(int offset) const {
    return bitcast(DType::Float16, cast(DType::UInt16, two_bytes(offset)));
  }

  /// Reads bit field `i`, of `bits` bits. Fields fill the lowest bits of `run` consecutive bytes,
  /// then the next bits of the same bytes, and so on, before going on to the next `run` bytes.
  Expr field(const Expr& offset, int bits, int run, const Expr& i) const {
    const int planes = 8 / bits;
    const Expr holder = byte(offset + floor_div(i, run * planes) * run + floor_mod(i, run));
    return shift_right(holder, floor_mod(floor_div(i, run), planes) * bits) & ((1 << bits) - 1);
  }

  /// Looks up a 4-bit code in the non-linear table of the IQ4 formats.
  Expr nonlinear(const Expr& code) const {
    const Value levels =
        b.elements(DType::Int32, {16},
                   {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
    return b.load(levels, {clamp(cast(DType::Index, code), 0, 15)});
  }
};

namespace {

/// Reads a 5-bit code. Its low four bits are at offset `low`, and its fifth in the 4 bytes before.
Expr five_bits(const Block& block, int low, const Expr& i) {
  return block.field(low, 4, 16, i) | shift_left(block.field(low - 4, 1, 1, i), 4);
}

/// Scales a Q4_K or Q5_K `code`. Twelve bytes hold eight 6-bit scales and eight 6-bit offsets.
/// The first four of each lie within one byte, and the others are split over two.
BlockElement with_six_bit_scales(const Block& block, const Expr& i, const Expr& code) {
  const Expr group = floor_div(i, 32);
  const Expr column = floor_mod(group, 4);
  const auto six_bits = [&](int kind) {
    const Expr early = block.byte(4 + (4 * kind) + column);
    const Expr low = shift_right(block.byte(12 + column), 4 * kind) & 15;
    return select(group < 4, early & 63, low | shift_left(shift_right(early, 6), 4));
  };
  return {code, {block.half(0), to_byte(six_bits(0))}, {block.half(2), to_byte(-six_bits(1))}};
}

BlockElement q2_k(const Block& block, const Expr& i) {
  const Expr both = block.byte(floor_div(i, 16));
  return {block.field(16, 2, 32, i),
          {block.half(80), to_byte(both & 15)},
          {block.half(82), to_byte(-shift_right(both, 4))}};
}

BlockElement q3_k(const Block& block, const Expr& i) {
  const Expr group = floor_div(i, 16);
  const Expr scale = block.field(96, 4, 8, group) | shift_left(block.field(104, 2, 4, group), 4);
  const Expr code = block.field(32, 2, 32, i) | shift_left(block.field(0, 1, 32, i), 2);
  return {code - 4, {block.half(108), to_byte(scale - 32)}};
}

BlockElement q4_k(const Block& block, const Expr& i) {
  return with_six_bit_scales(block, i, block.field(16, 4, 32, i));
}

BlockElement q5_k(const Block& block, const Expr& i) {
  return with_six_bit_scales(block, i,
                             block.field(48, 4, 32, i) | shift_left(block.field(16, 1, 32, i), 4));
}

BlockElement q6_k(const Block& block, const Expr& i) {
  const Expr code = block.field(0, 4, 64, i) | shift_left(block.field(128, 2, 32, i), 4);
  return {code - 32, {block.half(208), to_byte(block.byte(192 + floor_div(i, 16)))}};
}

BlockElement q8_k(const Block& block, const Expr& i) {
  const Expr scale = block.two_bytes(0) | shift_left(block.two_bytes(2), 16);
  return {block.signed_byte(4 + i), {bitcast(DType::Float32, scale)}};
}

BlockElement iq4_xs(const Block& block, const Expr& i) {
  const Expr group = floor_div(i, 32);
  const Expr scale = block.field(4, 4, 1, group) | shift_left(block.field(2, 2, 1, group), 4);
  return {block.nonlinear(block.field(8, 4, 16, i)), {block.half(0), to_byte(scale - 32)}};
}

/// A byte is a base-3 fraction of several digits. The bytes come in runs of 32, 16 and then 4.
BlockElement tq1_0(const Block& block, const Expr& i) {
  const auto by_part = [&](const auto& of) {
    return select(i < 160, of(0, 32, i), select(i < 240, of(32, 16, i - 160), of(48, 4, i - 240)));
  };
  const Expr offset =
      by_part([](int first, int run, const Expr& j) { return first + floor_mod(j, run); });
  const Expr digit = by_part([](int, int run, const Expr& j) { return floor_div(j, run); });
  const Value powers = block.b.elements(DType::Int32, {5}, {1, 3, 9, 27, 81});
  const Expr fraction = (block.byte(offset) * block.b.load(powers, {clamp(digit, 0, 4)})) & 255;
  return {shift_right(fraction * 3, 8) - 1, {block.half(52)}};
}

/// Twice a 4-bit float is an integer.
Expr twice_float4(const Expr& code) {
  return cast(DType::Int32, to_float(bitcast(DType::Float4E2M1, cast(DType::UInt8, code))) * 2);
}

/// The scale is a power of two, but unlike in `Float8E8M0` no code is NaN. It is halved, to stay
/// finite.
BlockElement mxfp4(const Block& block, const Expr& i) {
  const Expr code = block.byte(0);
  const Expr bits = select(code < 2, shift_left(code + 1, 21), shift_left(code - 1, 23));
  return {twice_float4(block.field(1, 4, 16, i)), {bitcast(DType::Float32, bits)}};
}

/// The scale is an unsigned `Float8E4M3Fn`, whose NaN counts as 0 and, with the sign bit, as 480.
BlockElement nvfp4(const Block& block, const Expr& i) {
  const Expr code = block.byte(floor_div(i, 16));
  const Expr scale = to_float(bitcast(DType::Float8E4M3Fn, cast(DType::UInt8, code & 127)));
  return {twice_float4(block.field(4, 4, 8, i)),
          {select(equal(code, 127), 0, select(equal(code, 255), 480, scale)) / 2}};
}

using Element = BlockElement;

constexpr auto kFormats = std::to_array<BlockFormat>({
    {"gguf:q1_0", 128, 18, 128,
     [](const Block& x, const Expr& i) {
       return Element{x.field(2, 1, 1, i) * 2 - 1, {x.half(0)}};
     }},
    {"gguf:q2_0", 64, 18, 64,
     [](const Block& x, const Expr& i) { return Element{x.field(2, 2, 1, i) - 1, {x.half(0)}}; }},
    {"gguf:q4_0", 32, 18, 32,
     [](const Block& x, const Expr& i) { return Element{x.field(2, 4, 16, i) - 8, {x.half(0)}}; }},
    {"gguf:q4_1", 32, 20, 32,
     [](const Block& x, const Expr& i) {
       return Element{x.field(4, 4, 16, i), {x.half(0)}, {x.half(2)}};
     }},
    {"gguf:q5_0", 32, 22, 32,
     [](const Block& x, const Expr& i) { return Element{five_bits(x, 6, i) - 16, {x.half(0)}}; }},
    {"gguf:q5_1", 32, 24, 32,
     [](const Block& x, const Expr& i) {
       return Element{five_bits(x, 8, i), {x.half(0)}, {x.half(2)}};
     }},
    {"gguf:q8_0", 32, 34, 32,
     [](const Block& x, const Expr& i) { return Element{x.signed_byte(2 + i), {x.half(0)}}; }},
    {"gguf:q8_1", 32, 36, 32,
     [](const Block& x, const Expr& i) { return Element{x.signed_byte(4 + i), {x.half(0)}}; }},
    {"gguf:q2_k", 256, 84, 16, q2_k},
    {"gguf:q3_k", 256, 110, 16, q3_k},
    {"gguf:q4_k", 256, 144, 32, q4_k},
    {"gguf:q5_k", 256, 176, 32, q5_k},
    {"gguf:q6_k", 256, 210, 16, q6_k},
    {"gguf:q8_k", 256, 292, 32, q8_k},
    {"gguf:iq4_nl", 32, 18, 32,
     [](const Block& x, const Expr& i) {
       return Element{x.nonlinear(x.field(2, 4, 16, i)), {x.half(0)}};
     }},
    {"gguf:iq4_xs", 256, 136, 32, iq4_xs},
    {"gguf:tq1_0", 256, 54, 32, tq1_0},
    {"gguf:tq2_0", 256, 66, 32,
     [](const Block& x, const Expr& i) { return Element{x.field(0, 2, 32, i) - 1, {x.half(64)}}; }},
    {"gguf:mxfp4", 32, 17, 32, mxfp4},
    {"gguf:nvfp4", 64, 36, 16, nvfp4},
    {"gguf:iq1_s", 256, 50, 32, nullptr},
    {"gguf:iq1_m", 256, 56, 16, nullptr},
    {"gguf:iq2_xxs", 256, 66, 32, nullptr},
    {"gguf:iq2_xs", 256, 74, 16, nullptr},
    {"gguf:iq2_s", 256, 82, 16, nullptr},
    {"gguf:iq3_xxs", 256, 98, 32, nullptr},
    {"gguf:iq3_s", 256, 110, 32, nullptr},
});

}  // namespace

Expr product_of_factors(const Exprs& factors) {
  Expr result = to_float(factors[0]);
  for (const Expr& factor : drop(factors, 1)) result = result * to_float(factor);
  return result;
}

BlockElement BlockFormat::read(Builder& b, Value vector, const Expr& number, const Expr& i) const {
  return decode({b, vector, number * bytes}, i);
}

const BlockFormat& find_block_format(std::string_view name) {
  const auto* row = std::ranges::find(kFormats, name, &BlockFormat::name);
  if (row == kFormats.end()) model_error("there is no format {}", quote(name));
  if (row->decode == nullptr) unsupported("format {} is not supported", quote(name));
  return *row;
}

Value DecodeBlocks::define(Builder& b, const Values& inputs) const {
  const Value bytes = inputs[0];
  const BlockFormat* row = &find_block_format(format);
  if (b.dtype(bytes) != DType::UInt8 || b.rank(bytes) != 1) {
    model_error("it takes a vector of uint8, not {}", b.type(bytes));
  }
  if (shape.empty() || shape.back() % row->elements != 0) {
    model_error("the rows of shape [{}] are not whole blocks of {}", join(shape, ","),
                row->elements);
  }
  const int64_t blocks = element_count(shape) / row->elements;
  b.require(equal(b.shape(bytes)[0], blocks * row->bytes),
            Message("{} blocks take {} bytes, but there are {}", blocks, blocks * row->bytes,
                    b.shape(bytes)[0]));
  const Value values = b.compute({blocks, row->elements}, [&](const Exprs& at) {
    const auto [code, scale, offset] = row->read(b, bytes, at[0], at[1]);
    const Expr scaled = product_of_factors(scale) * to_float(code);
    return offset.empty() ? scaled : scaled + product_of_factors(offset);
  });
  return b(Reshape{to_exprs(shape)}, {values});
}

}  // namespace tenon::ops
