# Script mode: writes OUTPUT, a C++ source whose FUNCTION gives the files under ROOT that end in one
# of TYPES, which is like yml|tsv.
file(GLOB_RECURSE names RELATIVE ${ROOT} ${ROOT}/*)
list(FILTER names INCLUDE REGEX "[.](${TYPES})$")
set(source "#include \"weft/io/embedded.h\"\n\nnamespace weft {\n")
string(APPEND source "std::span<const EmbeddedFile> ${FUNCTION}() {\n")
string(APPEND source "  static const EmbeddedFile kFiles[] = {\n")
foreach(name IN LISTS names)
  file(READ ${ROOT}/${name} text)
  string(APPEND source "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
string(APPEND source "  };\n  return kFiles;\n}\n}  // namespace weft\n")
file(WRITE ${OUTPUT} "${source}")
