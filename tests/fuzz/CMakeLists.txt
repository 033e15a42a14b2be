file(GLOB fuzz_sources CONFIGURE_DEPENDS *.c)
add_executable(vis4d_ops_fuzz ${fuzz_sources})
target_include_directories(vis4d_ops_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/csrc)
# Only the library's coverage counts.
target_compile_options(vis4d_ops_fuzz PRIVATE ${warnings} -O1 -fno-sanitize=fuzzer-no-link)
target_link_options(vis4d_ops_fuzz PRIVATE -fsanitize=fuzzer)
target_link_libraries(vis4d_ops_fuzz PRIVATE vis4d_ops m)
