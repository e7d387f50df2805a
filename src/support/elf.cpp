#include "support/elf.h"

#include <elf.h>

#include <cstring>

#include "support/error.h"
#include "support/ranges.h"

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

uint64_t find_section_header(std::string_view file, std::string_view name) {
  if (!file.starts_with(ELFMAG) || read<uint8_t>(file, EI_CLASS) != ELFCLASS64) {
    general_error("not a Tenon artefact");
  }
  const auto header = read<Elf64_Ehdr>(file, 0);
  const auto table = read<Elf64_Shdr>(file, section_header(header, header.e_shstrndx));
  const std::string_view names = part(file, table.sh_offset, table.sh_size);
  for (int number = 0; number < header.e_shnum; ++number) {
    const auto section = read<Elf64_Shdr>(file, section_header(header, number));
    const std::string_view rest = names.substr(std::min<size_t>(section.sh_name, names.size()));
    if (rest.substr(0, rest.find('\0')) == name) return section_header(header, number);
  }
  general_error("not a Tenon artefact");
}

}  // namespace

std::string_view read_section(std::string_view file, std::string_view name) {
  const auto section = read<Elf64_Shdr>(file, find_section_header(file, name));
  const auto header = read<Elf64_Ehdr>(file, 0);
  for (int number = 0; number < header.e_phnum; ++number) {
    const auto segment = read<Elf64_Phdr>(file, segment_header(header, number));
    part(file, segment.p_offset, segment.p_filesz);
  }
  return part(file, section.sh_offset, section.sh_size);
}

void move_section_to_end(std::string& file, std::string_view name, int64_t size) {
  file.resize(round_up(std::ssize(file), kLargestPage));
  const uint64_t place = find_section_header(file, name);
  auto section = read<Elf64_Shdr>(file, place);
  section.sh_offset = file.size();
  section.sh_size = size;
  write(file, place, section);

  const auto header = read<Elf64_Ehdr>(file, 0);
  bool moved = false;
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

}  // namespace tenon
