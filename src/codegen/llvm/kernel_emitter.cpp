#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include "codegen/llvm/emitters.h"
#include "codegen/llvm/expr_emitter.h"
#include "codegen/llvm/poller.h"
#include "expr/arithmetic.h"
#include "support/error.h"
#include "support/ranges.h"
#include "support/text.h"

namespace tenon::codegen {
namespace {

using llvm::Value;
using Space = loop::Buffer::Space;

class KernelEmitter {
 public:
  KernelEmitter(llvm::Function& code, const loop::Function& function, const Target& target)
      : code_(code),
        target_(target),
        function_(function),
        ir_(llvm::BasicBlock::Create(code.getContext(), "entry", &code)),
        expr_(ir_, &target.processor) {}

  void run() {
    if (function_.polls) poller_.emplace(ir_, code_.getArg(4));
    uint64_t slot = 0;
    const auto next_argument = [&](llvm::Type* type, const std::string& name) {
      return ir_.CreateLoad(type, ir_.CreateConstGEP1_64(ir_.getInt64Ty(), code_.getArg(0), slot++),
                            name);
    };
    for (const int number : function_.arguments) {
      const loop::Buffer& buffer = function_.buffers[number];
      expr_.bind_buffer(
          number, {next_argument(ir_.getPtrTy(), buffer.name), buffer.space == Space::ReadOnly});
    }
    for (const Expr& symbol : function_.symbols)
      expr_.bind(symbol, next_argument(register_type(ir_.getContext(), symbol.type()), "symbol"));
    for (int number = 0; number < std::ssize(function_.buffers); ++number) allocate(number);
    if (function_.flushes_denormals && !is_wasm()) flush_denormals();
    if (function_.is_coarse) expr_.allow_coarse_functions();
    if (function_.uses_tiles) configure_tiles();
    emit_loop(function_.task, code_.getArg(1), code_.getArg(2), function_.body);
    if (function_.uses_tiles) call("x86.tilerelease", {});
    ir_.CreateRetVoid();
  }

 private:
  /// Calls an intrinsic that returns nothing, by its name without `llvm.`.
  void call(std::string_view name, llvm::ArrayRef<Value*> operands) {
    ir_.CreateIntrinsic(ir_.getVoidTy(), llvm::Intrinsic::lookupIntrinsicID(text("llvm.{}", name)),
                        operands);
  }

  /// Gives every tile register its full size.
  void configure_tiles() {
    ensure(!function_.polls, "no other code runs while a kernel holds the tiles");
    // The record starts with the palette, 1. It has 16 bits for the bytes of each tile's rows, and
    // 8 bits for each tile's count of rows.
    constexpr size_t kRowBytes = 16;
    constexpr size_t kRowCounts = 48;
    std::array<uint8_t, kCacheLine> record{1};
    for (size_t tile = 0; tile < loop::kTileRegisters; ++tile) {
      record[kRowBytes + (2 * tile)] = kCacheLine;
      record[kRowCounts + tile] = loop::kTileRows;
    }
    const llvm::StringRef bytes(reinterpret_cast<const char*>(record.data()), record.size());
    call("x86.ldtilecfg", {ir_.CreateGlobalString(bytes, "tiles", 0, nullptr, false)});
  }

  bool is_wasm() const { return code_.getParent()->getTargetTriple().isWasm(); }

  /// The runtime restores the mode after the call.
  void flush_denormals() {
    constexpr uint64_t kFlushingFpcr = 1 << 24;
    constexpr uint32_t kFlushingMxcsr = 0x9fc0;
    if (code_.getParent()->getTargetTriple().isAArch64()) {
      call("aarch64.set.fpcr", {ir_.getInt64(kFlushingFpcr)});
      return;
    }
    Value* mode = ir_.CreateAlloca(ir_.getInt32Ty());
    ir_.CreateStore(ir_.getInt32(kFlushingMxcsr), mode);
    call("x86.sse.ldmxcsr", {mode});
  }

  void allocate(int number) {
    const loop::Buffer& buffer = function_.buffers[number];
    const auto array = [&] {
      return llvm::ArrayType::get(memory_type(ir_.getContext(), buffer.dtype),
                                  buffer.size.bounds().high);
    };
    if (buffer.space == Space::Stack) {
      llvm::AllocaInst* memory = ir_.CreateAlloca(array(), nullptr, buffer.name);
      memory->setAlignment(llvm::Align(kCacheLine));
      expr_.bind_buffer(number, {.start = memory, .is_padded = true});
    } else if (buffer.space == Space::Scratch) {
      expr_.bind_buffer(
          number, {ir_.CreatePtrAdd(code_.getArg(3), expr_(function_.scratch_offset(number)))});
    } else if (buffer.space == Space::ThreadTag) {
      expr_.bind_buffer(number, {code_.getArg(3)});
    } else if (buffer.space == Space::Padding) {
      const std::vector elements(array()->getNumElements(),
                                 llvm::cast<llvm::Constant>(expr_(buffer.fill)));
      // The array is not marked constant, so that zeros take no room in the file.
      auto* memory = new llvm::GlobalVariable(
          *code_.getParent(), array(), false, llvm::GlobalValue::InternalLinkage,
          llvm::ConstantArray::get(array(), elements), buffer.name);
      expr_.bind_buffer(number, {memory, true});  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks)
    }
  }

  void emit(const loop::Body& body) {
    for (const loop::Statement& statement : body)
      std::visit([&](const auto& one) { emit(one); }, statement);
  }

  void emit(const loop::For& loop) {
    emit_loop(loop.counter, ir_.getInt64(0), expr_(loop.counter.extent()), loop.body);
  }
  void emit(const loop::Lanes& lanes) {
    expr_.in_lanes(lanes.lane, lanes.width, [&] { emit(lanes.body); });
  }
  void emit(const loop::Let& let) {
    Value* value = expr_(let.value);
    if (let.is_opaque && !is_wasm()) {
      auto* type = llvm::FunctionType::get(value->getType(), {value->getType()}, false);
      value = ir_.CreateCall(llvm::InlineAsm::get(type, "", "=r,0", false), {value});
    }
    expr_.bind(let.variable, value);
  }
  void emit(const loop::Store& store) { expr_.store(store.buffer, store.position, store.value); }

  void emit(const loop::Dot& dot) {
    const auto operands = map(Exprs{dot.lhs, dot.rhs, dot.accumulator}, std::ref(expr_));
    expr_.bind(dot.variable, emit_instruction(ir_, *dot.instruction, operands[0], operands[1],
                                              operands[2], dot.stage));
  }

  /// Each round halves the vectors, by combining neighbouring runs of lanes. The runs are single
  /// lanes for two rounds, and then groups of four, since x86 shuffles fastest within 128 bits.
  void emit(const loop::ReduceLanes& reduce) {
    constexpr int kLanesOf128Bits = 4;
    const int lanes = static_cast<int>(reduce.vectors.size());
    const DType type = reduce.variable.type();
    const Expr operation =
        binary(operation_of(reduce.reducer), variable("x", type), variable("y", type));
    auto vectors = map(reduce.vectors, std::ref(expr_));
    for (int done = 1; done < lanes; done *= 2) {
      const int run = done < kLanesOf128Bits ? 1 : kLanesOf128Bits;
      const int span = done < kLanesOf128Bits ? std::min(lanes, kLanesOf128Bits) : lanes;
      const auto pick = [&](size_t pair, int odd) {
        const auto source = [&](int64_t lane) {
          const int own = static_cast<int>(lane) % (span / 2);
          const int vector = static_cast<int>(lane) % span / (span / 2);
          return (vector * lanes) + (static_cast<int>(lane) / span * span) +
                 (((own / run * 2) + odd) * run) + (own % run);
        };
        return ir_.CreateShuffleVector(vectors[2 * pair], vectors[(2 * pair) + 1],
                                       map(iota(0, lanes), source));
      };
      vectors = map(iota(0, std::ssize(vectors) / 2), [&](int64_t pair) {
        return emit_operation(ir_, operation, {pick(pair, 0), pick(pair, 1)});
      });
    }
    expr_.bind(reduce.variable, vectors[0]);
  }

  /// Squares of four lanes are transposed by interleaving, within x86's 128 bits. Further rounds
  /// swap ever larger squares across the diagonal.
  void emit(const loop::TransposeLanes& transpose) {
    const int64_t lanes = std::ssize(transpose.vectors);
    const int64_t side = std::min<int64_t>(lanes, 4);
    auto vectors = map(transpose.vectors, [&](const Expr& one) { return expr_.widen(expr_(one)); });
    const auto shuffle = [&](int64_t first, int64_t second, const auto& source) {
      return ir_.CreateShuffleVector(
          vectors[first], vectors[second],
          map(iota(0, lanes), [&](int64_t lane) { return static_cast<int>(source(lane)); }));
    };
    for (int64_t done = 1; done < side; done *= 2) {
      vectors = map(iota(0, lanes), [&](int64_t i) {
        const int64_t first = (i / side * side) + (i % side / 2);
        return shuffle(first, first + (side / 2), [&](int64_t lane) {
          return (lane % 2 * lanes) + (lane / side * side) + (i % 2 * side / 2) + (lane % side / 2);
        });
      });
    }
    for (int64_t square = side; square < lanes; square *= 2) {
      vectors = map(iota(0, lanes), [&](int64_t i) {
        return shuffle(i & ~square, i | square, [&](int64_t lane) {
          return ((lane & square) != 0 ? lanes : 0) + (lane & ~square) + (i & square);
        });
      });
    }
    for (int64_t i = 0; i < lanes; ++i) expr_.bind(transpose.variables[i], vectors[i]);
  }

  void emit(const loop::TileZero& zero) { call("x86.tilezero", {ir_.getInt8(zero.tile)}); }

  void emit(const loop::TileCopy& copy) {
    constexpr auto kIntrinsics = std::to_array<std::string_view>(
        {"x86.tileloadd64", "x86.tileloaddt164", "x86.tilestored64"});
    call(kIntrinsics[static_cast<size_t>(copy.direction)],
         {ir_.getInt8(copy.tile), address(copy.buffer, copy.position),
          expr_(copy.stride * byte_size(function_.buffers[copy.buffer].dtype))});
    expr_.forget_writable();
  }

  void emit(const loop::TileProduct& product) {
    call(product.instruction->intrinsics[0],
         {ir_.getInt8(product.sums), ir_.getInt8(product.lhs), ir_.getInt8(product.rhs)});
  }

  void emit(const loop::If& branch) {
    expr_.branch(
        expr_(branch.condition), [&] { emit(branch.then); }, [&] { emit(branch.otherwise); });
  }

  void emit(const loop::SetView& set) {
    Value* start = address(set.base, set.position);
    if (!set.condition.is_true())
      start = ir_.CreateSelect(expr_(set.condition), start, address(set.fallback, 0));
    expr_.bind_buffer(set.view, {start, expr_.is_read_only(set.base)});
  }

  void emit(const loop::Prefetch& prefetch) {
    constexpr int kRead = 0;
    const int locality = 4 - prefetch.level;
    constexpr int kData = 1;
    ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
                        {address(prefetch.buffer, prefetch.position), ir_.getInt32(kRead),
                         ir_.getInt32(locality), ir_.getInt32(kData)});
  }

  static void emit(const auto& /*unused*/) { internal_error("a statement is for a GPU"); }

  void emit(const loop::ClobberRegisters& /*unused*/) {
    if (is_wasm()) return;
    std::string clobbers =
        join(iota(0, target_.processor.vector_registers), ",", [&](int64_t number) {
          return text("~{{{}{}}}", target_.processor.vector_register_name, number);
        });
    // AArch64 has so many general registers that LLVM would keep the outer loops' values in them,
    // and spill the inner loop's.
    if (code_.getParent()->getTargetTriple().isAArch64())
      clobbers += join(iota(0, 18), "", [](int64_t number) { return text(",~{{x{}}}", number); });
    auto* type = llvm::FunctionType::get(ir_.getVoidTy(), false);
    llvm::CallInst* call = ir_.CreateCall(llvm::InlineAsm::get(type, "", clobbers, true));
    // Without these attributes, LLVM would hoist nothing that might trap past the call.
    call->addFnAttr(llvm::Attribute::NoUnwind);
    call->addFnAttr(llvm::Attribute::WillReturn);
  }

  Value* address(int buffer, const Expr& position) {
    return expr_.address(buffer, function_.buffers[buffer].dtype, expr_(position));
  }

  /// Emits a loop with its test at the end, so that LLVM can hoist the body's invariants.
  void emit_loop(const Expr& counter, Value* begin, Value* end, const loop::Body& body) {
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    auto* top = llvm::BasicBlock::Create(ir_.getContext(), counter.name(), &code_);
    auto* after = llvm::BasicBlock::Create(ir_.getContext(), "after", &code_);
    ir_.CreateCondBr(ir_.CreateICmpSLT(begin, end), top, after);
    ir_.SetInsertPoint(top);
    llvm::PHINode* value = ir_.CreatePHI(ir_.getInt64Ty(), 2, counter.name());
    value->addIncoming(begin, before);
    expr_.forget_writable();
    expr_.scoped([&] {
      expr_.bind(counter, value);
      emit(body);
    });
    if (poller_) poller_->count_iteration();
    Value* next = ir_.CreateNSWAdd(value, ir_.getInt64(1));
    value->addIncoming(next, ir_.GetInsertBlock());
    ir_.CreateCondBr(ir_.CreateICmpNE(next, end), top, after);
    ir_.SetInsertPoint(after);
  }

  llvm::Function& code_;
  const Target& target_;
  const loop::Function& function_;
  llvm::IRBuilder<> ir_;
  ExprEmitter expr_;
  std::optional<Poller> poller_;
};

}  // namespace

void emit_kernel(llvm::Module& module, const std::string& symbol, const loop::Function& function,
                 const Target& target) {
  llvm::IRBuilder<> ir(module.getContext());
  auto* type = llvm::FunctionType::get(
      ir.getVoidTy(),
      {ir.getPtrTy(), ir.getInt64Ty(), ir.getInt64Ty(), ir.getPtrTy(), ir.getPtrTy()}, false);
  auto* code = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, symbol, module);
  code->setVisibility(llvm::GlobalValue::HiddenVisibility);
  code->addFnAttr(llvm::Attribute::NoUnwind);
  code->addFnAttr("target-cpu", target.processor.cpu);
  code->addFnAttr("target-features", join(target.processor.cpu_extensions, ","));
  // Without both attributes, LLVM splits 512-bit vectors in two.
  const std::string bits = std::to_string(target.processor.vector_bytes * 8);
  code->addFnAttr("prefer-vector-width", bits);
  code->addFnAttr("min-legal-vector-width", bits);
  KernelEmitter(*code, function, target).run();
}

}  // namespace tenon::codegen
