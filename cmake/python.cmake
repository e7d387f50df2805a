# The wheel's two native modules.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind REQUIRED CONFIG)

if(TENON_DEVELOPMENT)
  set(keep_symbols NOSTRIP)
endif()
foreach(module compiler loader)
  nanobind_add_module(_${module} ${keep_symbols} STABLE_ABI BACKEND_MODULE nanobind_backend NB_DOMAIN tenon NB_SUPPRESS_WARNINGS
    python/bindings/${module}.cpp)
  install(TARGETS _${module} LIBRARY DESTINATION tenon)
endforeach()
target_link_libraries(_compiler PRIVATE tenon_compiler)

# With TENON_SYSROOT, the same objects are linked against the older C library in that folder.
add_library(tenon_old_glibc OBJECT EXCLUDE_FROM_ALL python/bindings/old_glibc.cpp)
if(TENON_SYSROOT)
  foreach(module _compiler _loader)
    target_link_libraries(${module} PRIVATE tenon_old_glibc)
    target_link_options(${module} PRIVATE LINKER:--sysroot=${TENON_SYSROOT} -L${TENON_SYSROOT}/usr/lib64
      -static-libstdc++ -l:libzstd.a -l:libz.a -lpthread -ldl -lrt)
  endforeach()
endif()

foreach(part compilation expressions offload tensors)
  target_sources(_compiler PRIVATE python/bindings/${part}.cpp)
endforeach()
target_sources(_loader PRIVATE python/bindings/encoder.cpp python/bindings/files.cpp python/bindings/sequences.cpp)
target_link_libraries(_loader PRIVATE tenon_base)
install(FILES include/tenon/offload.h DESTINATION tenon/_include)
# CMake finds a package there if the environment's bin is on the PATH.
install(FILES cmake/tenon-config.cmake DESTINATION ${SKBUILD_DATA_DIR}/share/cmake/tenon)
