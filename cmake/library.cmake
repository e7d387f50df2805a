# libtenon.so, which has the compiler behind include/tenon/compiler.h, and its CMake package.

file(GLOB api_sources CONFIGURE_DEPENDS src/api/*.cpp)
add_library(tenon SHARED ${api_sources})
target_link_libraries(tenon PRIVATE tenon_compiler)
target_include_directories(tenon INTERFACE $<INSTALL_INTERFACE:include>)
target_compile_features(tenon INTERFACE cxx_std_17)
set_target_properties(tenon PROPERTIES EXPORT_NAME compiler)

# It stays out of wheels, which have the same code in a module of their own.
set(part COMPONENT library)
if(SKBUILD)
  list(APPEND part EXCLUDE_FROM_ALL)
endif()
install(TARGETS tenon EXPORT tenon LIBRARY DESTINATION lib ${part})
install(FILES include/tenon/compiler.h DESTINATION include/tenon ${part})
install(EXPORT tenon NAMESPACE tenon:: FILE tenon-targets.cmake DESTINATION lib/cmake/tenon ${part})
install(FILES cmake/tenon-config.cmake DESTINATION lib/cmake/tenon ${part})
