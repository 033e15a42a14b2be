file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(vis4d_ops_tests ${test_sources})
target_compile_options(vis4d_ops_tests PRIVATE ${warnings} -O0)
target_link_libraries(vis4d_ops_tests PRIVATE vis4d_ops GTest::gtest Threads::Threads)

# A process picks its instruction set once, so each gets a run of its own.
foreach(isa IN LISTS instruction_sets)
  add_test(NAME c_api_${isa} COMMAND vis4d_ops_tests)
  set_tests_properties(c_api_${isa} PROPERTIES ENVIRONMENT VIS4D_OPS_ISA=${isa} SKIP_RETURN_CODE 77)
endforeach()
