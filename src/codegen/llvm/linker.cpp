#include "codegen/llvm/linker.h"

#include <llvm/Object/COFF.h>
#include <llvm/Object/Wasm.h>

#include "codegen/llvm/lld.h"
#include "codegen/web/module.h"
#include "loader/symbols.h"
#include "support/elf.h"
#include "support/embedded.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::codegen {
namespace {

std::vector<std::string> symbols_with(const std::string& prefix, const Objects& objects) {
  return map(objects.functions, [&](const std::string& one) { return prefix + "_" + one; });
}

struct Export {
  std::string symbol;
  std::string hidden;
};

std::vector<Export> exports_of(const Objects& objects, uint64_t fingerprint) {
  std::vector prefixes{unique_prefix(objects.name, fingerprint)};
  if (!system_header_for(objects.name)) prefixes.push_back(objects.name);
  std::vector<Export> exports;
  for (const std::string& prefix : prefixes) {
    for (const std::string& function : objects.functions)
      exports.push_back({text("{}_{}", prefix, function), hidden_symbol(function)});
  }
  return exports;
}

void add_code(Lld& linker, const Objects& objects) {
  for (const std::string& file : objects.files) linker.add_file({file});
  for (const offload::Linkage& linkage : objects.linkages) {
    if (!linkage.embedded.empty())
      linker.add_file({embedded_file(objects.runtime_folder, linkage.embedded)});
    for (const std::string& file : linkage.objects) linker.add_file({file});
    if (!linkage.objects.empty()) linker.expect_foreign_code();
  }
  linker.add_file({embedded_file(objects.runtime_folder, "runtime.a")});
}

void add_stubs(Lld& linker, const Objects& objects, const std::string& flag = "") {
  for (const std::string_view stub : embedded_files(objects.runtime_folder + "/stubs"))
    linker.add_file({stub}, flag);
}

void prepare_elf(Lld& linker, const Objects& objects, uint64_t fingerprint) {
  linker.add_words({"--threads=1", "--no-mmap-output-file"});
  add_code(linker, objects);
  for (const auto& [symbol, hidden] : exports_of(objects, fingerprint))
    linker.add_words({text("--defsym={}={}", symbol, hidden)});
}

/// The start of a COFF object that has one section, whose `bytes` follow, and one symbol.
std::string coff_head(std::string_view symbol, size_t bytes) {
  using namespace llvm::COFF;  // NOLINT(*-using-namespace)
  struct {
    llvm::object::coff_file_header file;
    llvm::object::coff_section section;
    llvm::object::coff_symbol16 symbol;
    llvm::support::ulittle32_t string_bytes;
  } head{};
  head.file.Machine = IMAGE_FILE_MACHINE_AMD64;
  head.file.NumberOfSections = 1;
  head.file.NumberOfSymbols = 1;
  head.file.PointerToSymbolTable = sizeof head.file + sizeof head.section;
  std::ranges::copy(std::string_view(".weights"), head.section.Name);
  head.section.SizeOfRawData = bytes;
  head.section.PointerToRawData = sizeof head + symbol.size() + 1;
  head.section.Characteristics =
      IMAGE_SCN_CNT_INITIALIZED_DATA | IMAGE_SCN_MEM_READ | IMAGE_SCN_ALIGN_64BYTES;
  head.symbol.Name.Offset.Offset = sizeof head.string_bytes;
  head.symbol.SectionNumber = 1;
  head.symbol.StorageClass = IMAGE_SYM_CLASS_EXTERNAL;
  head.string_bytes = sizeof head.string_bytes + symbol.size() + 1;
  return std::string(reinterpret_cast<const char*>(&head), sizeof head) + std::string(symbol) +
         '\0';
}

int64_t imported_pages(const std::string& module) {
  const auto file = llvm::cantFail(llvm::object::ObjectFile::createWasmObjectFile({module, ""}));
  for (const llvm::wasm::WasmImport& import : file->imports()) {
    if (import.Kind == llvm::wasm::WASM_EXTERNAL_MEMORY)
      return static_cast<int64_t>(import.Memory.Minimum);
  }
  internal_error("the module imports no memory");
}

}  // namespace

std::string link_shared_library(const Objects& objects, uint64_t fingerprint,
                                const std::string& soname) {
  Lld linker(
      {"ld.lld", "-shared", "-z", "defs", "-z", "noexecstack", "--as-needed", "--gc-sections"});
  // Android finds a library by its soname, and may have pages of 16 KiB.
  if (!soname.empty()) linker.add_words({"--soname=" + soname, "-z", "common-page-size=16384"});
  prepare_elf(linker, objects, fingerprint);
  // A back end's real libc comes first, and so takes the place of the stub.
  for (const offload::Linkage& linkage : objects.linkages) {
    for (const std::string& word : linkage.arguments) linker.add_once(word);
  }
  add_stubs(linker, objects);
  linker.add_file({text("SECTIONS {{ {0} ALIGN({1}) : {{ *({0}) }} }} INSERT AFTER .bss;",
                        kWeightsSection, kLargestPage)},
                  "--script=");
  return linker.run_to_memory();
}

std::string link_relocatable(const Objects& objects, uint64_t fingerprint) {
  Lld linker({"ld.lld", "-r", "--force-group-allocation"});
  prepare_elf(linker, objects, fingerprint);
  std::string file = linker.run_to_memory();
  prefix_symbols(file, unique_prefix(objects.name, fingerprint),
                 map(exports_of(objects, fingerprint), &Export::symbol));
  // With weak symbols, two models of one name can be linked into one program.
  weaken_symbols(file, symbols_with(objects.name, objects));
  return file;
}

void link_dll(const Objects& objects, uint64_t fingerprint, int weights, const std::string& path) {
  Lld linker({"lld-link", "/dll", "/noentry", "/nodefaultlib", "/lldignoreenv", "/machine:x64",
              "/threads:1", "/timestamp:0", "/out:" + path});
  add_code(linker, objects);
  add_stubs(linker, objects);
  const Bytes mapped = map_private_file(weights);
  linker.add_file({coff_head(kWeightsSymbol, mapped.view.size()), mapped.view});
  for (const auto& [symbol, hidden] : exports_of(objects, fingerprint))
    linker.add_words({text("/export:{}={}", symbol, hidden)});
  linker.run();
}

void link_dylib(const Objects& objects, uint64_t fingerprint, int weights,
                const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  const std::string_view triple = objects.platform.triple_suffix;
  const std::string version(triple.substr(triple.find_first_of("123456789")));
  Lld linker({"ld64.lld", "-dylib", "-arch", "arm64", "-platform_version", "macos", version,
              version, "-fixup_chains", "-adhoc_codesign", "-dead_strip", "--threads=1",
              "-install_name", "@rpath/" + name, "-headerpad_max_install_names", "-o", path});
  linker.add_words({"-sectcreate", "__TENON", "__weights", text("/proc/self/fd/{}", weights),
                    "-sectalign", "__TENON", "__weights", "0x40", "-segprot", "__TENON", "r", "r"});
  add_code(linker, objects);
  add_stubs(linker, objects);
  for (const auto& [symbol, hidden] : exports_of(objects, fingerprint))
    linker.add_words({"-alias", "_" + hidden, "_" + symbol, "-exported_symbol", "_" + symbol});
  linker.run();
}

WasmCode link_wasm(const Objects& objects, int64_t weight_bytes) {
  // The stack comes first, so that an overflow traps. The weights lie between it and the globals.
  // `--compress-relocations` would write invalid constants for addresses from 2 GiB on.
  Lld linker({"wasm-ld", "--no-entry", "--threads=1", "--strip-all", "--import-memory",
              "--stack-first", "-z", text("stack-size={}", web::kWeightsAddress),
              text("--global-base={}", web::kWeightsAddress + weight_bytes), "--export=malloc",
              "--export=free"});
  if (objects.platform.has_shared_memory) {
    linker.add_words({"--shared-memory", text("--max-memory={}", web::kMemoryBytes),
                      "--export=__stack_pointer"});
  }
  add_code(linker, objects);
  add_stubs(linker, objects, "--allow-undefined-file=");
  for (const std::string& function : objects.functions)
    linker.add_words({"--export=" + hidden_symbol(function)});
  std::string module = linker.run_to_memory();
  const int64_t pages = imported_pages(module);
  return {std::move(module), pages};
}

}  // namespace tenon::codegen
