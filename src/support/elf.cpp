#include "support/elf.h"

#include <elf.h>

#include <cstring>
#include <functional>
#include <optional>

#include "support/error.h"
#include "support/ranges.h"
#include "support/tensor.h"

namespace tenon {
namespace {

std::string_view part(std::string_view file, uint64_t offset, uint64_t size) {
  if (offset > file.size() || size > file.size() - offset) general_error("the file is cut short");
  return file.substr(offset, size);
}

template <typename Record>
Record read(std::string_view file, uint64_t offset) {
  Record record{};
  std::memcpy(&record, part(file, offset, sizeof record).data(), sizeof record);
  return record;
}

template <typename Record>
void write(std::string& file, uint64_t offset, const Record& record) {
  std::memcpy(file.data() + offset, &record, sizeof record);
}

uint64_t section_header(const Elf64_Ehdr& header, uint64_t number) {
  return header.e_shoff + (number * sizeof(Elf64_Shdr));
}

uint64_t segment_header(const Elf64_Ehdr& header, uint64_t number) {
  return header.e_phoff + (number * sizeof(Elf64_Phdr));
}

std::optional<uint64_t> search_section_header(std::string_view file, std::string_view name) {
  if (!file.starts_with(ELFMAG) || read<uint8_t>(file, EI_CLASS) != ELFCLASS64) return std::nullopt;
  const auto header = read<Elf64_Ehdr>(file, 0);
  const auto table = read<Elf64_Shdr>(file, section_header(header, header.e_shstrndx));
  const std::string_view names = part(file, table.sh_offset, table.sh_size);
  for (int number = 0; number < header.e_shnum; ++number) {
    const auto section = read<Elf64_Shdr>(file, section_header(header, number));
    const std::string_view rest = names.substr(std::min<size_t>(section.sh_name, names.size()));
    if (rest.substr(0, rest.find('\0')) == name) return section_header(header, number);
  }
  return std::nullopt;
}

uint64_t find_section_header(std::string_view file, std::string_view name) {
  if (const auto place = search_section_header(file, name)) return *place;
  general_error("not a Tenon artefact");
}

/// Visits each global symbol that an object file defines, with its place and its name.
void for_each_definition(
    std::string_view file,
    const std::function<void(uint64_t, Elf64_Sym, const std::string&)>& visit) {
  const auto table = read<Elf64_Shdr>(file, find_section_header(file, ".symtab"));
  const std::string_view names = read_section(file, ".strtab");
  for (uint64_t i = table.sh_info; i < table.sh_size / sizeof(Elf64_Sym); ++i) {
    const uint64_t place = table.sh_offset + (i * sizeof(Elf64_Sym));
    const auto symbol = read<Elf64_Sym>(file, place);
    if (symbol.st_shndx != SHN_UNDEF) visit(place, symbol, &names[symbol.st_name]);
  }
}

}  // namespace

bool has_section(std::string_view file, std::string_view name) {
  return search_section_header(file, name).has_value();
}

std::string_view read_section(std::string_view file, std::string_view name) {
  const auto section = read<Elf64_Shdr>(file, find_section_header(file, name));
  const auto header = read<Elf64_Ehdr>(file, 0);
  for (int number = 0; number < header.e_phnum; ++number) {
    const auto segment = read<Elf64_Phdr>(file, segment_header(header, number));
    part(file, segment.p_offset, segment.p_filesz);
  }
  return part(file, section.sh_offset, section.sh_size);
}

Placement find_segment(std::string_view file, std::string_view name) {
  const auto section = read<Elf64_Shdr>(file, find_section_header(file, name));
  const auto header = read<Elf64_Ehdr>(file, 0);
  for (int number = 0; number < header.e_phnum; ++number) {
    const auto segment = read<Elf64_Phdr>(file, segment_header(header, number));
    if (segment.p_type == PT_LOAD && segment.p_vaddr == section.sh_addr &&
        segment.p_offset == section.sh_offset && segment.p_filesz >= section.sh_size) {
      return {static_cast<int64_t>(section.sh_offset), static_cast<int64_t>(section.sh_addr),
              std::ssize(part(file, section.sh_offset, section.sh_size))};
    }
  }
  general_error("the artefact's headers are damaged");
}

std::vector<std::string_view> code_sections(std::string_view file) {
  const uint64_t weights = find_section_header(file, kWeightsSection);
  const auto header = read<Elf64_Ehdr>(file, 0);
  std::vector<std::string_view> sections;
  for (int number = 0; number < header.e_shnum; ++number) {
    const auto section = read<Elf64_Shdr>(file, section_header(header, number));
    if ((section.sh_flags & SHF_ALLOC) != 0 && section_header(header, number) != weights &&
        (section.sh_type == SHT_PROGBITS || section.sh_type == SHT_RELA))
      sections.push_back(part(file, section.sh_offset, section.sh_size));
  }
  return sections;
}

void move_section_to_end(std::string& file, std::string_view name, int64_t size) {
  const auto header = read<Elf64_Ehdr>(file, 0);
  const bool is_object = header.e_type == ET_REL;
  file.resize(round_up(std::ssize(file), is_object ? kCacheLine : kLargestPage));
  const uint64_t place = find_section_header(file, name);
  auto section = read<Elf64_Shdr>(file, place);
  section.sh_offset = file.size();
  section.sh_size = size;
  section.sh_addralign = kCacheLine;
  write(file, place, section);

  bool moved = is_object;
  for (int number = 0; number < header.e_phnum; ++number) {
    auto segment = read<Elf64_Phdr>(file, segment_header(header, number));
    if (segment.p_type != PT_LOAD) continue;
    moved = segment.p_vaddr == section.sh_addr;
    if (!moved) continue;
    segment.p_offset = section.sh_offset;
    segment.p_filesz = segment.p_memsz = size;
    write(file, segment_header(header, number), segment);
  }
  ensure(moved, "the moved section starts the last segment");
}

void prefix_symbols(std::string& file, const std::string& prefix,
                    const std::vector<std::string>& exported) {
  std::string names(read_section(file, ".strtab"));
  for_each_definition(file, [&](uint64_t place, Elf64_Sym symbol, const std::string& name) {
    if (contains(exported, name)) return;
    symbol.st_name = names.size();
    symbol.st_other = STV_HIDDEN;
    names += prefix + "." + name + '\0';
    write(file, place, symbol);
  });
  const uint64_t place = find_section_header(file, ".strtab");
  auto section = read<Elf64_Shdr>(file, place);
  section.sh_offset = file.size();
  section.sh_size = names.size();
  write(file, place, section);
  file += names;
}

void weaken_symbols(std::string& file, const std::vector<std::string>& names) {
  for_each_definition(file, [&](uint64_t place, Elf64_Sym symbol, const std::string& name) {
    if (!contains(names, name)) return;
    symbol.st_info = ELF64_ST_INFO(STB_WEAK, ELF64_ST_TYPE(symbol.st_info));
    write(file, place, symbol);
  });
}

std::vector<std::string> exported_symbols(std::string_view file) {
  std::vector<std::string> names;
  for_each_definition(file, [&](uint64_t, Elf64_Sym symbol, const std::string& name) {
    if (ELF64_ST_VISIBILITY(symbol.st_other) == STV_DEFAULT) names.push_back(name);
  });
  return names;
}

}  // namespace tenon
