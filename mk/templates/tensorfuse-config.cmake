# Defines tensorfuse::tensorfuse, the shared library, and tensorfuse::static.
function(_tensorfuse_import name kind file)
  get_filename_component(libdir "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
  get_filename_component(includedir "${libdir}/../include" ABSOLUTE)
  add_library(tensorfuse::${name} ${kind} IMPORTED)
  set_target_properties(tensorfuse::${name} PROPERTIES
    IMPORTED_LOCATION "${libdir}/${file}" INTERFACE_INCLUDE_DIRECTORIES "${includedir}")
  if(kind STREQUAL "STATIC")
    set_property(TARGET tensorfuse::${name} PROPERTY INTERFACE_LINK_LIBRARIES @LIBS@)
  endif()
endfunction()

if(NOT TARGET tensorfuse::tensorfuse)
  _tensorfuse_import(tensorfuse SHARED libtensorfuse.so.@VERSION@)
  _tensorfuse_import(static STATIC libtensorfuse.a)
endif()
