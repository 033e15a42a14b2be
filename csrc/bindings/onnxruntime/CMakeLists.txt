# A MODULE, because ONNX Runtime loads the library by its path and no program links to it.
file(GLOB onnxruntime_sources CONFIGURE_DEPENDS *.c)
add_library(vis4d_ops_onnxruntime MODULE ${onnxruntime_sources})
set_target_properties(vis4d_ops_onnxruntime PROPERTIES EXPORT_NAME onnxruntime INSTALL_RPATH $ORIGIN)
target_include_directories(vis4d_ops_onnxruntime PRIVATE ../..)
target_compile_options(vis4d_ops_onnxruntime PRIVATE ${warnings})
target_link_libraries(vis4d_ops_onnxruntime PRIVATE vis4d_ops)
install(TARGETS vis4d_ops_onnxruntime EXPORT vis4d_ops LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
