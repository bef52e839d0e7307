# find_package(reelgrad) defines reelgrad::core, reelgrad::reelgrad, and reelgrad::<name> for each component that is asked
# for. Asking for the component `core` alone leaves out the whole library and its dependencies.

include(CMakeFindDependencyMacro)

# A function, so that what the dependencies set stays out of the caller's variables.
function(_reelgrad_load component)
  set(reelgrad_${component}_FOUND FALSE PARENT_SCOPE)
  set(reelgrad_NOT_FOUND_MESSAGE "this installation was built without the component \"${component}\"")
  set(reelgrad_FIND_REQUIRED FALSE)
  set(reelgrad_FIND_QUIETLY TRUE)
  include("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${component}-component.cmake" OPTIONAL)
  if(TARGET reelgrad::${component})
    set(reelgrad_${component}_FOUND TRUE PARENT_SCOPE)
  elseif(component MATCHES "^(core|reelgrad)$" OR reelgrad_FIND_REQUIRED_${component})
    set(reelgrad_FOUND FALSE PARENT_SCOPE)
    set(reelgrad_NOT_FOUND_MESSAGE "${reelgrad_NOT_FOUND_MESSAGE}" PARENT_SCOPE)
  endif()
endfunction()

# Like find_dependency, for the target PkgConfig::<prefix>.
macro(reelgrad_find_module prefix)
  find_dependency(PkgConfig)
  pkg_check_modules(${prefix} QUIET IMPORTED_TARGET ${ARGN})
  if(NOT TARGET PkgConfig::${prefix})
    set(reelgrad_NOT_FOUND_MESSAGE "pkg-config does not find its dependency ${ARGN}")
    return()
  endif()
endmacro()

_reelgrad_load(core)
if(NOT reelgrad_core_FOUND OR "${reelgrad_FIND_COMPONENTS}" STREQUAL "core")
  return()
endif()
_reelgrad_load(reelgrad)
if(NOT reelgrad_reelgrad_FOUND)
  string(APPEND reelgrad_NOT_FOUND_MESSAGE " (for reelgrad::core alone, ask for COMPONENTS core)")
  return()
endif()
foreach(_reelgrad_component IN LISTS reelgrad_FIND_COMPONENTS)
  _reelgrad_load(${_reelgrad_component})
endforeach()
