# libFuzzer targets for the two readers, which scripts/fuzz builds and runs.

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
set(reader_sources ${base_sources} ${core_sources})
list(FILTER reader_sources INCLUDE REGEX "/src/(support|expr|graph|ops|interpreter|import|lang)/[^;]*$")
list(FILTER reader_sources EXCLUDE REGEX "/embedded.cpp$")
add_library(tenon_readers STATIC EXCLUDE_FROM_ALL ${reader_sources})
target_include_directories(tenon_readers PUBLIC $<TARGET_PROPERTY:tenon_base,INCLUDE_DIRECTORIES>)
target_compile_options(tenon_readers PUBLIC -O1 -gline-tables-only -fsanitize=fuzzer-no-link ${sanitizers})
target_compile_definitions(tenon_readers PUBLIC _GLIBCXX_ASSERTIONS)
# The linter takes these files' commands from the ordinary build.
set_target_properties(tenon_readers PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

foreach(reader onnx text)
  add_executable(fuzz_${reader} EXCLUDE_FROM_ALL tests/parsers/${reader}.cpp)
  target_link_libraries(fuzz_${reader} PRIVATE tenon_readers)
  # In place of the project's options, which would hide the sanitizers' own malloc from libc.
  set_property(TARGET fuzz_${reader} PROPERTY LINK_OPTIONS --ld-path=${TENON_LLD} -fsanitize=fuzzer ${sanitizers})
endforeach()
